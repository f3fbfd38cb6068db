"""Rendered views with the faults of real cells, some of which make the pose that fits the depth wrong."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from rscs6d_scenes.rendering.distributions import Normal, Uniform, UniformInt
from rscs6d_scenes.rendering.rasterizer import back_project, create_square_intrinsics
from rscs6d_scenes.rendering.scene import DISTRACTOR_INDEX, Subject
from rscs6d_scenes.rendering.sensor_noise import sample_rgbd_offsets
from rscs6d_scenes.rendering.synthetic_views import SyntheticViewSource
from rscs6d_scenes.rendering.view import View

VIEW_SIZE = 152
VIEW_SPAN = 2.1
"""In diameters. The search lines of a pose that is half a diameter off are still inside the view."""
SCENE_RADIUS = 0.9
SUBJECTS: tuple[Subject, ...] = ("target", "distractor", "mirrored")
MIN_PLANE_POINT_COUNT = 20


@dataclass(frozen=True)
class DisturbanceRandomization:
    """The distributions of the faults. Lengths are in diameters."""

    subject_probabilities: tuple[float, ...] = (0.8, 0.13, 0.07)
    sensor_focal_length: Uniform = (380, 950)
    coarse_depth_probability: float = 0.25
    coarse_depth_pitch_ratio: Uniform = (1, 2.5)
    large_rgbd_offset_probability: float = 0.04
    large_rgbd_offset: Normal = (0, 0.2)
    size_error: Normal = (1, 0.016)
    """Of the real part relative to its mesh, which leaves the pose correct."""
    warp_probability: float = 0.3
    warp_std: Uniform = (0.004, 0.022)
    warp_grid_size: UniformInt = (5, 16)
    """A smooth depth error, as from an inaccurate mesh or from reflections, on a grid of this many rows."""

    smoothing_std: Uniform = (0.025, 0.085)
    smoothing_depth_std: Uniform = (0.1, 0.35)
    """Of a bilateral filter, which removes as much relief as a RealSense does on a small or dark part."""

    color_fault_probability: float = 0.14
    dark_gain: Uniform = (0.1, 0.4)
    bright_gain: Uniform = (1.8, 4)

    truncation_probability: float = 0.07
    truncation_offset: Uniform = (-0.1, 0.35)
    """From the subject's center to the image border."""
    patch_probability: float = 0.1
    patch_offset: Uniform = (-0.15, 0.3)
    patch_clearance: Uniform = (0.05, 1)

    wrong_scale_probability: float = 0.045
    wrong_scale: Uniform = (1.08, 1.24)
    flat_picture_probability: float = 0.08
    cutout_probability: float = 0.6
    """That a picture ends at the subject's outline."""
    min_flat_picture_relief: float = 0.015
    flat_picture_noise_std: Uniform = (0, 0.008)
    foreign_color_probability: float = 0.015


_CONFIG = DisturbanceRandomization()


@dataclass(frozen=True)
class DisturbedView:
    """A view whose instance 0 is at `fitting_scale` times its true translation, judging by the depth alone.

    `view.object_indices` marks as distractors the instances for which no pose is correct.
    """

    view: View
    fitting_scale: float


def render_disturbed_view(
    rng: np.random.Generator,
    source: SyntheticViewSource,
    object_index: int,
    other_view: View | None,
    smooths_depth: bool,
) -> DisturbedView:
    """Render a view around one object.

    Args:
        rng: The random number generator.
        source: Renders the scene.
        object_index: The subject's object.
        other_view: The source of occluding patches and of foreign color images.
        smooths_depth: Whether to smooth the depth more than the sensor model does.
    """
    view = _render_view(rng, source, object_index)
    diameter = source.objects[object_index].info.diameter
    if smooths_depth:
        depth_std = rng.uniform(*_CONFIG.smoothing_depth_std) * diameter
        pixel_std = rng.uniform(*_CONFIG.smoothing_std) * VIEW_SIZE / VIEW_SPAN
        view = replace(view, depth=cv2.bilateralFilter(view.depth, -1, depth_std, pixel_std) * (view.depth > 0))
    view = _scale_scene(view, rng.normal(*_CONFIG.size_error))
    if rng.random() < _CONFIG.warp_probability:
        view = _add_depth_error(rng, view, rng.uniform(*_CONFIG.warp_std) * diameter)
    fitting_scale = 1.0
    choice = rng.random()
    if choice < _CONFIG.wrong_scale_probability:
        fitting_scale = rng.uniform(*_CONFIG.wrong_scale) ** rng.choice([-1, 1])
        scaled_view = _scale_scene(view, fitting_scale)
        view = _remove_targets(replace(scaled_view, T_camera_unit=view.T_camera_unit))
    elif choice < _CONFIG.wrong_scale_probability + _CONFIG.flat_picture_probability:
        view = _flatten_depth(rng, view, diameter)
    elif other_view and choice > 1 - _CONFIG.foreign_color_probability:
        view = _remove_targets(replace(view, rgb=other_view.rgb))

    if other_view and rng.random() < _CONFIG.patch_probability:
        view = _paste_patch(rng, view, other_view, diameter)
    if rng.random() < _CONFIG.color_fault_probability:
        view = replace(view, rgb=_disturb_color(rng, view.rgb))
    return DisturbedView(view, fitting_scale)


def truncate_view(rng: np.random.Generator, view: View) -> View:
    """With some probability, crop the measured images so that one border is close to the subject's center."""
    if rng.random() >= _CONFIG.truncation_probability:
        return view
    size = int(VIEW_SIZE * (0.5 + rng.uniform(*_CONFIG.truncation_offset) / VIEW_SPAN))
    height, width = rng.permutation([size, VIEW_SIZE]).tolist()
    return replace(
        view,
        rgb=np.ascontiguousarray(view.rgb[:height, :width]),
        depth=np.ascontiguousarray(view.depth[:height, :width]),
        intrinsics=replace(view.intrinsics, width=width, height=height),
    )


def _render_view(rng: np.random.Generator, source: SyntheticViewSource, object_index: int) -> View:
    subject = SUBJECTS[rng.choice(len(SUBJECTS), p=_CONFIG.subject_probabilities)]
    scene = source.sampler.sample_scene(rng, object_index, subject, SCENE_RADIUS)
    distance_diameters = scene.distance / scene.diameter
    intrinsics = create_square_intrinsics(VIEW_SIZE, VIEW_SIZE * distance_diameters / VIEW_SPAN)
    (rgbd_offset,) = sample_rgbd_offsets(rng, 1)
    if rng.random() < _CONFIG.large_rgbd_offset_probability:
        rgbd_offset = rng.normal(*_CONFIG.large_rgbd_offset, 2) / distance_diameters
    has_coarse_depth = rng.random() < _CONFIG.coarse_depth_probability
    pitch_ratio = rng.uniform(*_CONFIG.coarse_depth_pitch_ratio) if has_coarse_depth else 1
    sensor_focal_length = rng.uniform(*_CONFIG.sensor_focal_length)
    view = source.render_scene(rng, scene, intrinsics, sensor_focal_length, np.eye(3), rgbd_offset, pitch_ratio)
    if subject != "mirrored":
        return view
    # The mirror image of a part with a plane of symmetry is the part itself.
    return replace(view, object_indices=np.array([object_index, *view.object_indices[1:]]))


def _scale_scene(view: View, scale: float) -> View:
    """Scale the scene about the camera, which changes the depth and not the color image."""
    T_camera_unit = view.T_camera_unit.copy()
    T_camera_unit[:, :3, 3] *= scale
    return replace(
        view,
        depth=view.depth * np.float32(scale),
        ground_truth_depth=view.ground_truth_depth * np.float32(scale),
        T_camera_unit=T_camera_unit,
    )


def _remove_targets(view: View) -> View:
    return replace(view, object_indices=np.full_like(view.object_indices, DISTRACTOR_INDEX))


def _add_depth_error(rng: np.random.Generator, view: View, std: float) -> View:
    """Add smooth noise with a standard deviation of `std` meters to the measured depth."""
    grid = rng.standard_normal((rng.integers(*_CONFIG.warp_grid_size),) * 2, np.float32) * np.float32(std)
    noise = cv2.resize(grid, (VIEW_SIZE, VIEW_SIZE), interpolation=cv2.INTER_CUBIC)
    return replace(view, depth=view.depth + noise * (view.depth > 0))


def _flatten_depth(rng: np.random.Generator, view: View, diameter: float) -> View:
    """Replace the subject or the whole scene by a flat picture of it, unless the subject is nearly flat anyway."""
    is_subject = view.instance_map == 0
    if is_subject.sum() < MIN_PLANE_POINT_COUNT:
        return view
    rays = back_project(np.ones_like(view.depth), view.intrinsics)
    plane = np.linalg.lstsq(rays[is_subject], 1 / view.ground_truth_depth[is_subject])[0]
    plane_depth = (1 / np.maximum(rays @ plane, 0.1)).astype(np.float32)
    if np.abs(view.ground_truth_depth - plane_depth)[is_subject].mean() < _CONFIG.min_flat_picture_relief * diameter:
        return view
    noise_std = rng.uniform(*_CONFIG.flat_picture_noise_std) * diameter
    picture_depth = _add_depth_error(rng, replace(view, depth=plane_depth), noise_std).depth
    is_cutout = rng.random() < _CONFIG.cutout_probability
    is_picture = is_subject | (not is_cutout)
    object_indices = view.object_indices.copy()
    object_indices[: 1 if is_cutout else None] = DISTRACTOR_INDEX
    return replace(
        view,
        depth=np.where(is_picture, picture_depth, view.depth),
        ground_truth_depth=np.where(is_picture, plane_depth, view.ground_truth_depth),
        object_indices=object_indices,
    )


def _paste_patch(rng: np.random.Generator, view: View, other_view: View, diameter: float) -> View:
    """Cover a half-plane of the view with the same pixels of `other_view`, moved in front of the subject."""
    angle = rng.uniform(0, 2 * np.pi)
    y, x = (np.indices(view.depth.shape) / VIEW_SIZE - 0.5) * VIEW_SPAN
    is_covered = x * np.cos(angle) + y * np.sin(angle) > rng.uniform(*_CONFIG.patch_offset)
    patch_distance = view.T_camera_unit[0, 2, 3] - (0.3 + rng.uniform(*_CONFIG.patch_clearance)) * diameter
    patch_depth = other_view.depth * np.float32(patch_distance / other_view.T_camera_unit[0, 2, 3])
    is_covered &= patch_depth < view.ground_truth_depth
    return replace(
        view,
        rgb=np.where(is_covered[..., None], other_view.rgb, view.rgb),
        depth=np.where(is_covered, patch_depth, view.depth),
    )


def _disturb_color(rng: np.random.Generator, rgb: np.ndarray) -> np.ndarray:
    """Convert to gray, exchange red and blue, underexpose or overexpose."""
    matrices = (
        np.full((3, 3), 1 / 3),
        np.eye(3)[::-1],
        np.eye(3) * rng.uniform(*_CONFIG.dark_gain),
        np.eye(3) * rng.uniform(*_CONFIG.bright_gain),
    )
    return cv2.transform(rgb, matrices[rng.integers(len(matrices))])
