"""The objects that a model is trained for."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from rscs6d_runtime.geometry.symmetry import Symmetry, Vector3
from rscs6d_runtime.object_info import ObjectInfo

from .mesh import Mesh


@dataclass(frozen=True, eq=False)
class TargetObject:
    """An object to detect.

    Attributes:
        info: The metadata that a bundle stores. Its center and diameter define the unit frame.
        mesh: In the object frame. It may have been decimated since `info` was computed from it.
        color: The RGB color in [0, 1] that the user specified, or None.
    """

    info: ObjectInfo
    mesh: Mesh
    color: Vector3 | None = None

    @classmethod
    def from_mesh(
        cls,
        mesh: Mesh,
        object_id: int,
        name: str,
        symmetry: Symmetry,
        color: Vector3 | None = None,
        distance_range: tuple[float, float] | None = None,
        near_symmetries: tuple[tuple[float, ...], ...] = (),
    ) -> "TargetObject":
        """Create an object from its mesh. `distance_range` is in meters, and its default depends on the diameter."""
        info = ObjectInfo(
            id=object_id,
            name=name,
            diameter=mesh.diameter,
            center=tuple(mesh.center.tolist()),
            size=tuple(mesh.size.tolist()),
            symmetry=symmetry,
            distance=distance_range or compute_default_distance_range(mesh.diameter),
            near_symmetries=near_symmetries,
        )
        return cls(info, mesh, color)

    def with_similar_objects(self, object_ids: Iterable[int]) -> "TargetObject":
        """Return a copy whose poses are also tested against the objects with `object_ids`."""
        return replace(self, info=msgspec.structs.replace(self.info, similar_object_ids=tuple(object_ids)))

    @property
    def T_object_unit(self) -> np.ndarray:
        """The (4, 4) similarity transform from the unit frame to the object frame."""
        T_object_unit = np.diag([*[self.info.diameter] * 3, 1.0])
        T_object_unit[:3, 3] = self.info.center
        return T_object_unit

    def unit_to_object(self, points: np.ndarray) -> np.ndarray:
        """Transform (..., 3) points from the unit frame to the object frame."""
        return points * self.info.diameter + self.info.center

    def create_unit_mesh(self, simplified: bool = True) -> Mesh:
        """Transform the colorless mesh, or its simplified version, to the unit frame."""
        mesh = self.mesh.simplified if simplified else self.mesh
        return Mesh((mesh.vertices - self.info.center) / self.info.diameter, mesh.faces)


def compute_default_distance_range(diameter: float) -> tuple[float, float]:
    """Compute the (near, far) camera distances in meters for an object of `diameter` meters.

    In a VGA image the object spans half the width at `near` and 50 pixels at `far`. Both are limited to the range of a
    depth camera.
    """
    near = max(2 * diameter, 0.1)
    far = max(min(12 * diameter, 2.5), 0.4, 2 * near)
    return near, far
