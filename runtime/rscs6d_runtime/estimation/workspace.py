"""The box within which poses are accepted."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import InputError
from ..geometry.symmetry import Vector3
from ..geometry.transforms import require_rigid_transform, transform_points

MAX_WORKSPACE_SIZE = 10.0
"""In meters. A larger size is in millimeters."""

_MAX_TRANSLATION_METERS = 100.0
_UNIT_CORNERS = np.array(list(itertools.product((-0.5, 0.5), repeat=3)))
_EDGE_INDICES = np.array([pair for pair in itertools.combinations(range(8), 2) if pair[0] ^ pair[1] in (1, 2, 4)])

UNIT_BOX_EDGES = _UNIT_CORNERS[_EDGE_INDICES]
"""The (12, 2, 3) end points of the edges of a centered cube of size 1."""


@dataclass(frozen=True, eq=False)
class WorkspaceBox:
    """The interior of a bin, or a region on a table. Its bottom face is the floor, and its top face is the rim."""

    T_base_box: np.ndarray
    """The 4×4 pose of the box's center in the robot's base frame, in meters, with +z from the floor to the rim."""
    size: Vector3
    """The extents along the box's x, y and z axes, in meters."""
    has_walls: bool = True
    """Whether the four sides are solid, so that below the rim the gripper must stay inside them."""
    has_exact_floor: bool = False
    """Whether the bottom face is within 0.5 mm of a bare, rigid floor, by which `plan_picks` corrects the depth."""

    def __post_init__(self) -> None:
        T_base_box = require_rigid_transform(self.T_base_box, "T_base_box", _MAX_TRANSLATION_METERS)
        size = np.asarray(self.size, float)
        if size.shape != (3,) or not ((size > 0) & (size <= MAX_WORKSPACE_SIZE)).all():
            raise InputError(
                f"size must be three lengths above 0 and at most {MAX_WORKSPACE_SIZE:g} m, got {size.tolist()}. "
                "Pass meters, not mm."
            )
        object.__setattr__(self, "T_base_box", T_base_box)
        object.__setattr__(self, "size", tuple(size.tolist()))

    @property
    def corners(self) -> np.ndarray:
        """The (8, 3) corners in the base frame."""
        return transform_points(self.T_base_box, _UNIT_CORNERS * self.size)

    @property
    def edges(self) -> np.ndarray:
        """The (12, 2, 3) end points of the edges in the base frame."""
        return transform_points(self.T_base_box, UNIT_BOX_EDGES * self.size)

    def contains_points(self, points_base: np.ndarray) -> np.ndarray:
        """Return whether each of the (..., 3) base-frame points is inside the box."""
        points_box = transform_points(np.linalg.inv(self.T_base_box), points_base)
        return (2 * np.abs(points_box) <= self.size).all(axis=-1)

    def as_dict(self) -> dict[str, Any]:
        """Convert the box to JSON-serializable values."""
        flags = {"has_walls": bool(self.has_walls), "has_exact_floor": bool(self.has_exact_floor)}
        return {"T_base_box": self.T_base_box.tolist(), "size": list(self.size), **flags}


def compute_box_pose(workspace: WorkspaceBox, T_base_camera: np.ndarray | None) -> np.ndarray:
    """Compute the 4×4 `T_camera_box`. Raise InputError if the camera's pose is unknown."""
    if not isinstance(workspace, WorkspaceBox):
        raise InputError(f"workspace is a {type(workspace).__name__}. Pass WorkspaceBox(T_base_box, size).")
    if T_base_camera is None:
        raise InputError(
            "workspace is in the base frame, but frame.T_base_camera is None. "
            "Set it from the hand-eye calibration, or to np.eye(4) for a box in the camera frame."
        )
    return np.linalg.inv(T_base_camera) @ workspace.T_base_box
