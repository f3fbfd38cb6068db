"""Training views resampled from labeled real frames, with the same interface as the synthetic views."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from rscs6d_runtime.geometry.intrinsics import Intrinsics
from rscs6d_runtime.object_info import ObjectInfo

from ..meshes.mesh import Mesh
from ..meshes.target_object import TargetObject
from ..rendering.rasterizer import PackedMeshes, back_project, rasterize
from ..rendering.scene import DISTRACTOR_INDEX, Subject
from ..rendering.scene_sampler import sample_hard_negative_scale
from ..rendering.sensor_noise import simulate_color_sensor
from ..rendering.view import (
    VGA_INTRINSICS,
    View,
    ViewSource,
    compute_visible_fractions,
    create_crop_intrinsics,
    sample_frame_rotation,
    sample_tile_camera,
)
from .bop import LabeledImage

OCCLUSION_TOLERANCE = 0.015
"""In meters. As in BOP, an object is visible unless the measured depth is this much closer to the camera."""
IMAGE_CACHE_SIZE = 256
BACKGROUND_SAMPLE_COUNT = 40
"""The number of random pixels among which the subject of a distractor view is selected."""
MISSING_BACKGROUND_DEPTH = np.float32(9)
"""In meters: the ground-truth depth of a background pixel that has no measurement."""
INVALID_PIXEL_COORDINATE = -9
"""A coordinate outside every image, for rays that do not project into the source camera."""
MIN_RAY_Z = 0.1
"""Lower bound of the divisor that converts source depth to the depth of the rotated camera."""
PIXEL_PITCH_FACTOR = 2
"""Multiplies the pixel pitch passed to the color sensor simulation, as a real image already has sensor artifacts."""
ROLL_PROBABILITY = 0.5
"""Of a random rotation about the optical axis, for a `PartiallyLabeledImage`: a recording has few viewpoints."""
TILE_ROLL_STD = 0.35
"""In radians, of every detector tile's rotation about the ray to its subject. A crop is rotated by its loss."""

_EXTENT_POINTS = (np.indices((2, 2, 2)).reshape(3, -1).T - 0.5) * 0.35
"""(8, 3) cube corners in the unit frame that approximate an object's extent."""


@dataclass(frozen=True, eq=False)
class PartiallyLabeledImage(LabeledImage):
    """An image that may show more instances than are labeled.

    Attributes:
        read_background_mask: Loads the (height, width) mask of the pixels that certainly show no target object.
    """

    read_background_mask: Callable[[], np.ndarray] = field(kw_only=True, repr=False)


class _SourceImage(NamedTuple):
    """A decoded image. `depth` is in meters, and all zero for a color-only frame."""

    rgb: np.ndarray
    depth: np.ndarray
    intrinsics: Intrinsics
    instance_map: np.ndarray | None
    undecided_mask: np.ndarray | None


class _Instances(NamedTuple):
    """The instances of the target objects in one image, with the subject first.

    Attributes:
        label_indices: (n,) indices into `LabeledImage.instances`.
        object_indices: (n,) indices into the target objects.
        T_camera_unit: (n, 4, 4), from each object's unit frame.
    """

    label_indices: np.ndarray
    object_indices: np.ndarray
    T_camera_unit: np.ndarray


class RealViewSource:
    """A `ViewSource` that reprojects real frames to a virtual camera, rotated toward the subject.

    Real frames contain no mirrored objects and no reject meshes, so the target object is used for those subjects.
    The last instance of a view is its background, except in a distractor view, where the background is the subject.
    The images need not show every object: `has_views` tells which views can be sampled.
    """

    reject_meshes: Sequence[Mesh] = ()

    def __init__(self, objects: Sequence[TargetObject], images: Sequence[LabeledImage]) -> None:
        self.objects = objects
        self.images = images
        self._object_index_by_id = {target.info.id: index for index, target in enumerate(objects)}
        self._meshes = PackedMeshes.from_meshes([target.create_unit_mesh() for target in objects])
        self._get_source_image = lru_cache(IMAGE_CACHE_SIZE)(self._read_source_image)
        self._target_instances = [find_target_instances(images, target.info.id) for target in objects]
        self._labeled_objects = [index for index, instances in enumerate(self._target_instances) if instances]
        self._complete_images = [
            index for index, image in enumerate(images) if not isinstance(image, PartiallyLabeledImage)
        ]

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """Pickle without the image cache: each process reads the images itself."""
        return RealViewSource, (self.objects, self.images)

    def has_views(self, subject: Subject, object_index: int | None = None) -> bool:
        """Return whether the images can provide `subject`, for the object at `object_index` or else for any object."""
        if subject == "distractor":
            return bool(self._complete_images)
        is_labeled = bool(self._labeled_objects) if object_index is None else object_index in self._labeled_objects
        return is_labeled and subject != "reject"

    def sample_object_index(self, rng: np.random.Generator) -> int:
        """Sample uniformly from the objects that have labels, or from all if none has."""
        return int(rng.choice(self._labeled_objects or len(self.objects)))

    def sample_frame(
        self, rng: np.random.Generator, intrinsics: Intrinsics = VGA_INTRINSICS, subject: Subject = "target"
    ) -> View:
        """Sample a full image. See `ViewSource.sample_frame`."""
        object_index = self.sample_object_index(rng)
        R_off_axis = sample_frame_rotation(rng, intrinsics)
        return self._sample_view(rng, object_index, subject, intrinsics, R_off_axis)

    def sample_detector_tile(self, rng: np.random.Generator, focal_length: float, size: int, subject: Subject) -> View:
        """Sample a square tile. See `ViewSource.sample_detector_tile`."""
        object_index = self.sample_object_index(rng)
        intrinsics, R_off_axis = sample_tile_camera(rng, focal_length, size)
        R_roll = Rotation.from_rotvec((0, 0, rng.normal(0, TILE_ROLL_STD))).as_matrix()
        return self._sample_view(rng, object_index, subject, intrinsics, R_off_axis @ R_roll)

    def sample_object_crop(self, rng: np.random.Generator, object_index: int, size: int, subject: Subject) -> View:
        """Sample a square crop centered on the subject. See `ViewSource.sample_object_crop`."""
        return self._sample_view(rng, object_index, subject, size, np.eye(3))

    def _sample_view(
        self,
        rng: np.random.Generator,
        object_index: int,
        subject: Subject,
        camera: Intrinsics | int,
        R_off_axis: np.ndarray,
    ) -> View:
        """Sample a labeled instance of an object, or a background point, and reproject its image.

        Args:
            rng: The only source of randomness.
            object_index: The index of the target object.
            subject: What the virtual camera is aimed at.
            camera: The virtual camera, or the size in pixels of an object crop, whose focal length follows from the
                subject's distance.
            R_off_axis: (3, 3) rotation that moves the subject away from the optical axis.
        """
        info = self.objects[object_index].info
        if subject == "distractor":
            image_index = int(rng.choice(self._complete_images))
            source = self._get_source_image(image_index)
            instances = self._collect_instances(image_index, subject_label_index=None)
            object_centers = instances.T_camera_unit[instances.object_indices == object_index, :3, 3]
            T_source_subject = np.diag([*[info.diameter] * 3, 1.0])
            T_source_subject[:3, 3] = _sample_background_point(rng, source, object_centers, info)
        else:
            candidates = self._target_instances[object_index]
            image_index, label_index = candidates[rng.integers(len(candidates))]
            source = self._get_source_image(image_index)
            instances = self._collect_instances(image_index, label_index)
            T_source_subject = instances.T_camera_unit[0]
        subject_position = T_source_subject[:3, 3]
        if isinstance(camera, int):
            camera = create_crop_intrinsics(camera, float(np.linalg.norm(subject_position)) / info.diameter)
        if source.undecided_mask is not None and rng.random() < ROLL_PROBABILITY:
            R_off_axis = R_off_axis @ Rotation.from_rotvec((0, 0, rng.uniform(-np.pi, np.pi))).as_matrix()
        T_view_source = np.eye(4)
        T_view_source[:3, :3] = R_off_axis @ Rotation.align_vectors([(0, 0, 1)], [subject_position])[0].as_matrix()

        view = self._reproject_image(source, instances, camera, T_view_source, T_source_subject)
        if subject == "distractor":
            view = _make_background_the_subject(view)
        if subject == "rescaled":
            view = _rescale_scene(view, np.float32(sample_hard_negative_scale(rng)))
        pixel_pitch = PIXEL_PITCH_FACTOR * source.intrinsics.fx / camera.fx
        return replace(view, rgb=simulate_color_sensor(rng, view.rgb.astype(np.float32) / 255, pixel_pitch))

    def _read_source_image(self, image_index: int) -> _SourceImage:
        image = self.images[image_index]
        frame = image.read_frame()
        depth = frame.depth_metres()
        if depth is None:
            depth = np.zeros(frame.rgb.shape[:2], np.float32)
        undecided_mask = None
        if isinstance(image, PartiallyLabeledImage):
            undecided_mask = (~image.read_background_mask()).astype(np.uint8)
        return _SourceImage(frame.rgb, depth, frame.intrinsics, image.read_instance_map(), undecided_mask)

    def _collect_instances(self, image_index: int, subject_label_index: int | None) -> _Instances:
        labels = self.images[image_index].instances or ()
        label_indices = [index for index, label in enumerate(labels) if label.object_id in self._object_index_by_id]
        label_indices.sort(key=lambda index: index != subject_label_index)
        object_indices = [self._object_index_by_id[labels[index].object_id] for index in label_indices]
        T_camera_unit = [
            labels[label_index].T_camera_object @ self.objects[object_index].T_object_unit
            for label_index, object_index in zip(label_indices, object_indices, strict=True)
        ]
        return _Instances(
            np.array(label_indices, int), np.array(object_indices, int), np.reshape(T_camera_unit, (-1, 4, 4))
        )

    def _reproject_image(
        self,
        source: _SourceImage,
        instances: _Instances,
        intrinsics: Intrinsics,
        T_view_source: np.ndarray,
        T_source_subject: np.ndarray,
    ) -> View:
        """Resample `source` for the rotated camera. The background is an extra instance at the subject's pose."""
        rays = back_project(np.ones((intrinsics.height, intrinsics.width)), intrinsics) @ T_view_source[:3, :3]
        pixels = np.nan_to_num(source.intrinsics.project(rays), nan=INVALID_PIXEL_COORDINATE).astype(np.float32)
        rgb = _remap_image(source.rgb, pixels, cv2.INTER_LINEAR)
        depth = (_remap_image(source.depth, pixels) / np.maximum(rays[..., 2], MIN_RAY_Z)).astype(np.float32)

        T_view_unit = T_view_source @ instances.T_camera_unit
        raster = rasterize(self._meshes, instances.object_indices, T_view_unit, intrinsics)
        if source.instance_map is None:
            in_source_image = _remap_image(np.ones(source.rgb.shape[:2], np.uint8), pixels) > 0
            visible = in_source_image & ((depth == 0) | (depth > raster.depth - OCCLUSION_TOLERANCE))
        else:
            visible = (
                _remap_image(source.instance_map, pixels)
                == np.append(instances.label_indices + 1, 0)[raster.instance_map]
            )
        background_index = len(T_view_unit)
        is_foreground = visible & (raster.instance_map >= 0)
        instance_map = np.where(is_foreground, raster.instance_map, background_index).astype(np.int16)
        background_depth = np.where(depth > 0, depth, MISSING_BACKGROUND_DEPTH)
        undecided_mask = None
        if source.undecided_mask is not None:
            undecided_mask = (_remap_image(source.undecided_mask, pixels) > 0) & ~is_foreground

        extent_points = _EXTENT_POINTS @ T_view_unit[:, :3, :3].transpose(0, 2, 1) + T_view_unit[:, None, :3, 3]
        visible_fractions = compute_visible_fractions(instance_map, raster.unoccluded_areas, extent_points, intrinsics)
        return View(
            rgb=rgb,
            depth=depth,
            intrinsics=intrinsics,
            ground_truth_depth=np.where(is_foreground, raster.depth, background_depth),
            instance_map=instance_map,
            object_indices=np.append(instances.object_indices, DISTRACTOR_INDEX),
            T_camera_unit=np.concatenate([T_view_unit, (T_view_source @ T_source_subject)[None]]),
            visible_fractions=np.append(visible_fractions, 1),
            undecided_mask=undecided_mask,
        )


class MixedViewSource:
    """A `ViewSource` that samples a real view with probability `real_fraction`, and otherwise a synthetic one.

    A view that the real source cannot provide is always synthetic.
    """

    def __init__(self, synthetic_source: ViewSource, real_source: RealViewSource, real_fraction: float) -> None:
        self.objects = synthetic_source.objects
        self.reject_meshes = synthetic_source.reject_meshes
        self._synthetic_source = synthetic_source
        self._real_source = real_source
        self._real_fraction = real_fraction

    def sample_object_index(self, rng: np.random.Generator) -> int:
        """Sample with the synthetic source's probabilities."""
        return self._synthetic_source.sample_object_index(rng)

    def sample_frame(
        self, rng: np.random.Generator, intrinsics: Intrinsics = VGA_INTRINSICS, subject: Subject = "target"
    ) -> View:
        """Sample a full image. See `ViewSource.sample_frame`."""
        return self._select_source(rng, subject).sample_frame(rng, intrinsics, subject)

    def sample_detector_tile(self, rng: np.random.Generator, focal_length: float, size: int, subject: Subject) -> View:
        """Sample a square tile. See `ViewSource.sample_detector_tile`."""
        return self._select_source(rng, subject).sample_detector_tile(rng, focal_length, size, subject)

    def sample_object_crop(self, rng: np.random.Generator, object_index: int, size: int, subject: Subject) -> View:
        """Sample a square crop centered on the subject. See `ViewSource.sample_object_crop`."""
        return self._select_source(rng, subject, object_index).sample_object_crop(rng, object_index, size, subject)

    def _select_source(self, rng: np.random.Generator, subject: Subject, object_index: int | None = None) -> ViewSource:
        use_real_source = rng.random() < self._real_fraction and self._real_source.has_views(subject, object_index)
        return self._real_source if use_real_source else self._synthetic_source


def find_target_instances(images: Sequence[LabeledImage], object_id: int) -> list[tuple[int, int]]:
    """Return (image index, label index) of each instance of an object that is visible enough to be a target."""
    return [
        (image_index, label_index)
        for image_index, image in enumerate(images)
        for label_index, label in enumerate(image.instances or ())
        if label.object_id == object_id and label.is_target
    ]


def _sample_background_point(
    rng: np.random.Generator, source: _SourceImage, object_centers: np.ndarray, info: ObjectInfo
) -> np.ndarray:
    """Sample a measured 3D point that is, if possible, more than a diameter from all (n, 3) `object_centers`."""
    height, width = source.depth.shape
    rows = rng.integers(height, size=BACKGROUND_SAMPLE_COUNT)
    columns = rng.integers(width, size=BACKGROUND_SAMPLE_COUNT)
    measured_depths = source.depth[rows, columns]
    depths = np.where(measured_depths > 0, measured_depths, np.mean(info.distance))
    points = source.intrinsics.rays(np.stack([columns, rows], 1)) * depths[:, None]
    distances = np.linalg.norm(points[:, None] - object_centers, axis=2).min(axis=1, initial=info.diameter)
    return points[distances.argmax()]


def _make_background_the_subject(view: View) -> View:
    """Rotate the instance indices so that the last instance, the background, has index 0."""
    return replace(
        view,
        instance_map=(view.instance_map + 1) % len(view.object_indices),
        object_indices=np.roll(view.object_indices, 1),
        T_camera_unit=np.roll(view.T_camera_unit, 1, axis=0),
        visible_fractions=np.roll(view.visible_fractions, 1),
    )


def _rescale_scene(view: View, scale: np.float32) -> View:
    """Scale the scene about the camera. The color image is unchanged, and every object becomes a hard negative."""
    T_camera_unit = view.T_camera_unit.copy()
    T_camera_unit[:, :3] *= scale
    return replace(
        view,
        depth=view.depth * scale,
        ground_truth_depth=view.ground_truth_depth * scale,
        object_indices=np.full(len(T_camera_unit), DISTRACTOR_INDEX),
        T_camera_unit=T_camera_unit,
    )


def _remap_image(image: np.ndarray, pixels: np.ndarray, interpolation: int = cv2.INTER_NEAREST) -> np.ndarray:
    return cv2.remap(image, pixels, None, interpolation)  # type: ignore[call-overload]
