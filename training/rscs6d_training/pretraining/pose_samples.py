"""Labeled inputs of the verifier, from refined poses of procedural parts."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rscs6d_models.geometry.image_sampling import FrameBatch
from rscs6d_models.refinement.depth_refiner import DepthRefiner
from rscs6d_models.refinement.verifier import VerifierInputs
from rscs6d_models.scoring.feature_layout import HYPOTHESIS_FEATURE_COUNT
from rscs6d_runtime.bundle.graph_inputs import build_frame_inputs
from rscs6d_scenes.meshes.target_object import TargetObject
from rscs6d_scenes.rendering.synthetic_views import SyntheticViewSource
from rscs6d_scenes.rendering.view import View

from .disturbed_views import render_disturbed_view, truncate_view
from .initial_poses import sample_initial_poses
from .parts import LazyGeometry, SelfSimilarity, generate_target_objects

VIEWS_PER_PART = 10
MIN_SUBJECT_VISIBILITY = 0.2
ERROR_POINT_COUNT = 32
MAX_ERROR = 1.0


class PoseSamples(NamedTuple):
    """The h refined poses of each of v views. Errors are ADD in diameters, up to MAX_ERROR.

    Attributes:
        inputs: Each field is float16, with the leading dimensions (v, h).
        errors: (v, h) to the nearest instance, minimized over the symmetries.
        near_symmetry_errors: (v, h) the same, minimized over the near-symmetries too.
    """

    inputs: VerifierInputs
    errors: Tensor
    near_symmetry_errors: Tensor


def concatenate_samples(samples: list[PoseSamples]) -> PoseSamples:
    """Concatenate samples along the dimension of the views."""
    inputs, *labels = zip(*samples, strict=True)
    return PoseSamples(VerifierInputs(*map(torch.cat, zip(*inputs, strict=True))), *map(torch.cat, labels))


def collect_pose_samples(
    base_refiner: DepthRefiner, part_count: int, rng: np.random.Generator, smooths_depth: bool
) -> PoseSamples:
    """Generate `part_count` parts, and refine and label poses in VIEWS_PER_PART views of each."""
    objects = generate_target_objects(rng, part_count)
    source = SyntheticViewSource(objects)
    geometry = LazyGeometry(objects)
    refiner = DepthRefiner(part_count, has_verifier=True).eval()
    refiner.contour_net = base_refiner.contour_net
    refiner.registration = base_refiner.registration
    samples: list[PoseSamples] = []
    previous_view = None
    for object_index, target in enumerate(objects):
        similarity = SelfSimilarity.from_object(target)
        while len(samples) < (object_index + 1) * VIEWS_PER_PART:
            disturbed = render_disturbed_view(rng, source, object_index, previous_view, smooths_depth)
            view = disturbed.view
            if view.visible_fractions[0] < MIN_SUBJECT_VISIBILITY:
                continue
            previous_view = view
            initial_poses = sample_initial_poses(rng, view, target, similarity, disturbed.fitting_scale)
            initial_poses[..., 3] *= target.info.diameter
            inputs, poses = _refine_poses(refiner, geometry, truncate_view(rng, view), object_index, initial_poses)
            errors = _compute_errors(poses, view, target, object_index, similarity)
            samples.append(PoseSamples(inputs, *errors))
    return concatenate_samples(samples)


@torch.no_grad()
def _refine_poses(
    refiner: DepthRefiner, geometry: LazyGeometry, view: View, object_index: int, initial_poses: np.ndarray
) -> tuple[VerifierInputs, np.ndarray]:
    """Return the verifier's inputs and the (h, 3, 4) refined poses in meters."""
    assert refiner.verifier is not None
    frame_inputs = build_frame_inputs(view.rgb, view.depth, view.intrinsics)
    frames = FrameBatch(*(torch.from_numpy(array)[None] for array in frame_inputs.values()))
    pose_count = len(initial_poses)
    recorded_inputs: list[VerifierInputs] = []
    with refiner.verifier.register_forward_pre_hook(lambda _, arguments: recorded_inputs.extend(arguments)):
        output = refiner(
            geometry=geometry,
            frames=frames,
            initial_poses=torch.from_numpy(initial_poses).float(),
            object_indices=torch.full((pose_count,), object_index),
            hypothesis_features=torch.zeros(pose_count, HYPOTHESIS_FEATURE_COUNT),
            expected_rgbd_offset=torch.zeros(pose_count, 2),
        )
    inputs = VerifierInputs(*(tensor[None].nan_to_num().half().contiguous() for tensor in recorded_inputs[0]))
    return inputs, output.poses.numpy()


def _compute_errors(
    poses: np.ndarray, view: View, target: TargetObject, object_index: int, similarity: SelfSimilarity
) -> tuple[Tensor, Tensor]:
    """Compute the (1, h) `errors` and `near_symmetry_errors` of (h, 3, 4) `poses`."""
    diameter = target.info.diameter
    points = target.mesh.object_to_unit(target.mesh.surface_tree.data[:ERROR_POINT_COUNT]).T
    estimated_points = poses[..., :3] @ points + poses[..., 3:] / diameter
    is_near = similarity.is_near_symmetry
    T_camera_unit = view.T_camera_unit[view.object_indices == object_index, None] @ similarity.transforms[is_near]
    true_points = (T_camera_unit[..., :3, :3] @ points + T_camera_unit[..., :3, 3:]) / diameter
    distances = np.linalg.norm(estimated_points[:, None, None] - true_points, axis=3).mean(axis=3)
    distances = np.where(np.linalg.det(T_camera_unit) > 0, np.nan_to_num(distances, nan=MAX_ERROR), MAX_ERROR)
    errors = distances.min(axis=(1, 2), initial=MAX_ERROR, where=similarity.is_symmetry[is_near])
    return torch.from_numpy(errors)[None].float(), torch.from_numpy(distances.min((1, 2), initial=MAX_ERROR))[None]
