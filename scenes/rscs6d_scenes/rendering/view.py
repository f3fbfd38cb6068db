"""Labeled RGB-D images, the interface of their sources, and the camera sampling that all sources use."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.spatial.transform import Rotation
from trimesh.registration import icp

from rscs6d_runtime.frame import Frame
from rscs6d_runtime.geometry.intrinsics import Intrinsics

from ..meshes.mesh import Mesh
from ..meshes.target_object import TargetObject
from .distributions import Uniform
from .rasterizer import back_project, create_square_intrinsics
from .scene import DISTRACTOR_INDEX, Subject

VGA_INTRINSICS = Intrinsics(fx=600, fy=600, cx=319.5, cy=239.5, width=640, height=480)
SMALL_INTRINSICS = Intrinsics(fx=420, fy=420, cx=207.5, cy=159.5, width=416, height=320)
"""Nearly the field of view of VGA_INTRINSICS, with less than half the pixels."""
OBJECT_CROP_SPAN = 1.6
"""The width of an object crop, in diameters."""
MAX_FINE_DEPTH = 6.5
"""The range in meters of uint16 depth with a resolution of 0.1 mm."""

# Parameters of `View.contradicts_pose`.
_MIN_ICP_POINT_COUNT = 10
_MAX_ICP_POINT_COUNT = 200
_ICP_ITERATION_COUNT = 8
_OUTLIER_DISTANCE_DIAMETERS = 0.03
_MAX_OUTLIER_FRACTION = 0.1


@dataclass(frozen=True)
class FramingRandomization:
    """The distributions of the subject's position in the image."""

    frame_offset: Uniform = (-1 / 3, 1 / 3)
    """From the principal point, as a fraction of the image size."""
    tile_yaw: Uniform = (-0.4, 0.4)
    """From the optical axis, in radians. So is `tile_pitch`."""
    tile_pitch: Uniform = (-0.3, 0.3)
    tile_position: Uniform = (0.15, 0.85)
    """As a fraction of the tile size."""


_CONFIG = FramingRandomization()


@dataclass(frozen=True, eq=False)
class View:
    """An RGB-D image with its ground truth. Instance 0 is the subject.

    Attributes:
        rgb: (h, w, 3) uint8.
        depth: (h, w) measured depth in meters; 0 where invalid.
        intrinsics: The pinhole camera.
        ground_truth_depth: (h, w) noise-free depth in meters.
        instance_map: (h, w) instance indices; -1 for the background.
        object_indices: (n,) the target object of each instance, or DISTRACTOR_INDEX.
        T_camera_unit: (n, 4, 4) transforms from each instance's unit frame, including scale.
        visible_fractions: (n,) the fraction of each instance that is neither occluded nor outside the image.
        undecided_mask: (h, w) the pixels that may show an unlabeled target object. None if all instances are labeled.
    """

    rgb: np.ndarray
    depth: np.ndarray
    intrinsics: Intrinsics
    ground_truth_depth: np.ndarray
    instance_map: np.ndarray
    object_indices: np.ndarray
    T_camera_unit: np.ndarray
    visible_fractions: np.ndarray
    undecided_mask: np.ndarray | None = None

    def as_frame(self) -> Frame:
        """Convert to a frame with uint16 depth, as a camera or an image file provides."""
        depth_scale = 0.0001 if self.depth.max() < MAX_FINE_DEPTH else 0.001
        depth = np.rint(self.depth / depth_scale).astype(np.uint16)
        return Frame(rgb=self.rgb, depth=depth, depth_scale=depth_scale, intrinsics=self.intrinsics)

    def get_ground_truth(self, objects: Sequence[TargetObject]) -> list[tuple[TargetObject, np.ndarray, float]]:
        """Return (object, T_camera_object, visible_fraction) for each visible instance of a target object."""
        instances = zip(self.object_indices, self.T_camera_unit, self.visible_fractions, strict=True)
        return [
            (objects[index], T_camera_unit @ np.linalg.inv(objects[index].T_object_unit), float(visible_fraction))
            for index, T_camera_unit, visible_fraction in instances
            if index != DISTRACTOR_INDEX and visible_fraction > 0
        ]

    def contradicts_pose(self, mesh: Mesh, T_camera_object: np.ndarray) -> bool:
        """Return whether noise-free depth shows that the subject is not `mesh` at or near `T_camera_object`."""
        points = back_project(self.ground_truth_depth, self.intrinsics)[self.instance_map == 0]
        points = points[:: len(points) // _MAX_ICP_POINT_COUNT + 1]
        if len(points) < _MIN_ICP_POINT_COUNT:
            return True
        _, aligned_points, _ = icp(
            points,
            mesh.surface_tree.data,
            initial=np.linalg.inv(T_camera_object),
            threshold=0,
            max_iterations=_ICP_ITERATION_COUNT,
            reflection=False,
            scale=False,
        )
        distances, _ = mesh.surface_tree.query(aligned_points)
        return bool((distances > _OUTLIER_DISTANCE_DIAMETERS * mesh.diameter).mean() > _MAX_OUTLIER_FRACTION)


class ViewSource(Protocol):
    """A source of training views. Each view is a pure function of the arguments, including the state of `rng`."""

    @property
    def objects(self) -> Sequence[TargetObject]:
        """The target objects, which `View.object_indices` refers to."""

    @property
    def reject_meshes(self) -> Sequence[Mesh]:
        """The hard negatives that the user specified."""

    def sample_object_index(self, rng: np.random.Generator) -> int:
        """Sample the index of the object that a view is centered on."""

    def sample_frame(
        self, rng: np.random.Generator, intrinsics: Intrinsics = VGA_INTRINSICS, subject: Subject = "target"
    ) -> View:
        """Sample a full image, with the subject in its central two thirds."""

    def sample_detector_tile(self, rng: np.random.Generator, focal_length: float, size: int, subject: Subject) -> View:
        """Sample a square tile of `size` pixels from a larger image that was resampled to `focal_length`."""

    def sample_object_crop(self, rng: np.random.Generator, object_index: int, size: int, subject: Subject) -> View:
        """Sample a square crop of `size` pixels and OBJECT_CROP_SPAN diameters, centered on the subject.

        The crop has no RGB-D offset.
        """


def sample_frame_rotation(rng: np.random.Generator, intrinsics: Intrinsics) -> np.ndarray:
    """Sample a (3, 3) rotation that maps the optical axis into the central two thirds of the image."""
    normalized_size = (intrinsics.width / intrinsics.fx, intrinsics.height / intrinsics.fy)
    x, y = rng.uniform(*_CONFIG.frame_offset, 2) * normalized_size
    return Rotation.from_rotvec((-np.arctan(y), np.arctan(x), 0)).as_matrix()


def sample_tile_camera(rng: np.random.Generator, focal_length: float, size: int) -> tuple[Intrinsics, np.ndarray]:
    """Sample a square tile of `size` pixels within a typical field of view.

    Returns:
        The tile's intrinsics, and a (3, 3) rotation that maps the optical axis into the tile.
    """
    yaw = rng.uniform(*_CONFIG.tile_yaw)
    pitch = rng.uniform(*_CONFIG.tile_pitch)
    R_off_axis = Rotation.from_rotvec((-pitch, yaw, 0)).as_matrix()
    subject_pixel = size * rng.uniform(*_CONFIG.tile_position, 2)
    cx, cy = subject_pixel - focal_length * R_off_axis[:2, 2] / R_off_axis[2, 2]
    return Intrinsics(focal_length, focal_length, cx, cy, size, size), R_off_axis


def create_crop_intrinsics(size: int, distance_diameters: float) -> Intrinsics:
    """Create the camera of an object crop of `size` pixels, for a subject `distance_diameters` away."""
    return create_square_intrinsics(size, size * distance_diameters / OBJECT_CROP_SPAN)


def compute_visible_fractions(
    instance_map: np.ndarray, unoccluded_areas: np.ndarray, points: np.ndarray, intrinsics: Intrinsics
) -> np.ndarray:
    """Compute the (n,) fraction of each instance that is neither occluded nor outside the image.

    Args:
        instance_map: (h, w) instance indices; -1 for the background.
        unoccluded_areas: (n,) the pixels that each instance would cover without occlusion.
        points: (n, m, 3) samples of each instance in the camera frame, which estimate the fraction inside the image.
        intrinsics: The camera.
    """
    instance_count = len(unoccluded_areas)
    pixels = intrinsics.project(points)
    in_image_fractions = ((pixels >= 0) & (pixels < (intrinsics.width, intrinsics.height))).all(axis=-1).mean(axis=-1)
    visible_areas = np.bincount(instance_map.ravel() + 1, minlength=instance_count + 1)[1 : instance_count + 1]
    return visible_areas / np.maximum(unoccluded_areas, 1) * in_image_fractions
