"""Initial poses that refine to correct poses, and to wrong ones that fit the depth well.

A pose is a (3, 4) array [R | t] from the unit frame to the camera frame, with t in diameters.
"""

import numpy as np
import trimesh
from scipy.spatial.transform import Rotation

from rscs6d_scenes.meshes.target_object import TargetObject
from rscs6d_scenes.rendering.rasterizer import back_project
from rscs6d_scenes.rendering.view import View

from .parts import SelfSimilarity

# The standard deviations of the rotation in radians and of the translation in diameters, for each perturbed pose.
PERTURBATION_STDS = ((0.03, 0.02), (0.08, 0.04), (0.3, 0.09))
FLIP_COUNT = 2
FLIP_OVERLAP_EXPONENT = 6
MIN_FLIP_ANGLE = 0.5
SUBJECT_ALIGNMENT_COUNT = 2
"""One more alignment fits any surface."""
ALIGNMENT_TRIAL_COUNT = 250
ALIGNMENT_POINT_COUNT = 96
SEED_PIXEL_STD = 0.1
"""From the image center, as a fraction of the image size."""
ALIGNMENT_INLIER_DISTANCE = 0.04


def sample_initial_poses(
    rng: np.random.Generator, view: View, target: TargetObject, similarity: SelfSimilarity, translation_scale: float
) -> np.ndarray:
    """Sample (n, 3, 4) perturbed and flipped poses of the subject, and poses that align any face with the scene."""
    subject_pose = view.T_camera_unit[0, :3].copy()
    subject_pose[:, :3] /= np.linalg.norm(subject_pose[:, :3], axis=0)
    subject_pose[:, 3] *= translation_scale / target.info.diameter
    is_proper = np.linalg.det(similarity.transforms) * np.linalg.det(subject_pose[:, :3]) > 0
    best_index = ((similarity.overlaps + similarity.is_symmetry) * is_proper).argmax()
    best_pose = subject_pose @ similarity.transforms[best_index]

    angles = np.linalg.norm(similarity.transforms - similarity.transforms[best_index], axis=(1, 2)) / np.sqrt(2)
    is_flip = is_proper & ~similarity.is_symmetry & (angles > MIN_FLIP_ANGLE)
    weights = is_flip * similarity.overlaps**FLIP_OVERLAP_EXPONENT + is_proper * 1e-6
    flip_indices = rng.choice(len(weights), FLIP_COUNT, replace=False, p=weights / weights.sum())

    poses = np.array([*[best_pose] * len(PERTURBATION_STDS), *(subject_pose @ similarity.transforms[flip_indices])])
    rotation_stds, translation_stds = np.array([*PERTURBATION_STDS, *[PERTURBATION_STDS[0]] * FLIP_COUNT]).T
    rotations = Rotation.from_rotvec(rng.normal(size=(len(poses), 3)) * rotation_stds[:, None]).as_matrix()
    poses[..., :3] = poses[..., :3] @ rotations
    poses[..., 3] += rng.normal(size=(len(poses), 3)) * translation_stds[:, None]
    return np.concatenate([poses, _align_with_scene(rng, view, target)])


def _align_with_scene(rng: np.random.Generator, view: View, target: TargetObject) -> np.ndarray:
    """Align random oriented points of the part with random ones of the scene, and keep the poses that fit best."""
    mesh = target.create_unit_mesh().as_trimesh()
    points, face_indices = trimesh.sample.sample_surface(mesh, ALIGNMENT_POINT_COUNT, seed=rng.integers(1 << 31))[:2]
    normals = mesh.face_normals[face_indices]

    scene_points = back_project(view.ground_truth_depth / target.info.diameter, view.intrinsics)
    size = len(scene_points)
    pixels = rng.normal(size / 2, size * SEED_PIXEL_STD, (2, ALIGNMENT_TRIAL_COUNT))
    rows, columns = pixels.astype(int).clip(1, size - 2)
    tangents_x = scene_points[rows, columns + 1] - scene_points[rows, columns - 1]
    tangents_y = scene_points[rows + 1, columns] - scene_points[rows - 1, columns]
    point_indices = rng.integers(len(points), size=ALIGNMENT_TRIAL_COUNT)
    R = _sample_frames(rng, np.cross(tangents_y, tangents_x)) @ _sample_frames(rng, normals[point_indices]).mT
    t = scene_points[rows, columns][:, :, None] - R @ points[point_indices][:, :, None]

    camera_points = (R @ points.T + t).mT
    camera_points[..., 2] = np.maximum(camera_points[..., 2], 0.1)
    columns, rows = view.intrinsics.project(camera_points).round().astype(int).clip(0, size - 1).transpose(2, 0, 1)
    residuals = (scene_points[rows, columns, 2] - camera_points[..., 2]) / ALIGNMENT_INLIER_DISTANCE
    is_facing = ((R @ normals.T).mT * camera_points).sum(axis=2) < 0
    is_inlier = (np.abs(residuals) < 1) & is_facing
    violation_counts = (residuals > 1).sum(axis=1)
    scene_scores = is_inlier.sum(axis=1) - violation_counts
    subject_scores = (is_inlier & (view.instance_map[rows, columns] == 0)).sum(axis=1) - violation_counts / 2
    best_indices = [*np.argsort(-subject_scores)[:SUBJECT_ALIGNMENT_COUNT], scene_scores.argmax()]
    return np.concatenate([R, t], axis=2)[best_indices]


def _sample_frames(rng: np.random.Generator, z_axes: np.ndarray) -> np.ndarray:
    """Sample (n, 3, 3) rotations whose last columns have the directions of the (n, 3) `z_axes`."""
    z_axes = z_axes + rng.normal(0, 1e-9, z_axes.shape)
    x_axes = np.cross(z_axes, rng.normal(size=z_axes.shape))
    frames = np.stack([x_axes, np.cross(z_axes, x_axes), z_axes], axis=2)
    return frames / np.linalg.norm(frames, axis=1, keepdims=True)
