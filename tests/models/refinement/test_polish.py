from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
import trimesh

from rscs6d_models.geometry.image_sampling import FrameBatch
from rscs6d_models.refinement.polish import UNKNOWN_COUNT, Polisher
from rscs6d_runtime.bundle.graph_inputs import build_frame_inputs
from rscs6d_runtime.bundle.tensor_names import FRAME_INPUTS
from rscs6d_runtime.covariance import compute_polished_covariance, compute_pose_error
from rscs6d_runtime.geometry.intrinsics import Intrinsics
from rscs6d_runtime.geometry.symmetry import Symmetry
from rscs6d_scenes.meshes.demo_mesh import create_demo_mesh
from rscs6d_scenes.meshes.mesh import Mesh
from rscs6d_scenes.meshes.target_object import TargetObject
from rscs6d_scenes.rendering.rasterizer import PackedMeshes, rasterize_first_mesh
from rscs6d_training.model_init import create_model
from tests.support.box_poses import make_transform
from tests.support.model_inputs import get_bracket_geometry, to_tensor

pytestmark = pytest.mark.slow

INTRINSICS = Intrinsics(600, 560, 70, 130, 240, 220)
BRACKET = create_demo_mesh()
POSITION = (0.04, -0.015, 0.5)


def render_images(mesh, T_camera_center, rng):
    """Render a shaded part in front of a wall, with 1 mm of depth noise."""
    meshes = PackedMeshes.from_meshes([Mesh(mesh.vertices - mesh.center, mesh.faces)])
    buffers = rasterize_first_mesh(meshes, T_camera_center, INTRINSICS)
    is_part = buffers.depth > 0
    rgb = np.where(is_part[..., None], (150 - 80 * buffers.normals[..., 2:]) * (1, 0.7, 0.3), (40, 60, 90))
    rgb = cv2.GaussianBlur(rgb, (0, 0), 0.8) + rng.normal(0, 1.5, rgb.shape)
    depth = np.where(is_part, buffers.depth, 0.6) + rng.normal(0, 0.001, is_part.shape)
    return rgb.astype(np.uint8), depth


def sample_case(seed):
    """Return a pose of the bracket, a prior about 1 mm and 1° from it, and the images."""
    rng = np.random.default_rng(seed)
    T_true = make_transform(rng.normal(0, 2, 3), POSITION)
    T_prior = T_true @ make_transform(rng.normal(0, 0.012, 3), rng.normal(0, 0.0007, 3))
    return T_true, T_prior, *render_images(BRACKET, T_true, rng)


@torch.no_grad()
def polish_pose(T_prior, rgb, depth, rgbd_offset=(0, 0), intrinsics=INTRINSICS, geometry=None):
    geometry = geometry or get_bracket_geometry()
    inputs = build_frame_inputs(np.ascontiguousarray(rgb), np.float32(depth), intrinsics)
    frames = FrameBatch(*(torch.tensor(inputs[name])[None] for name in FRAME_INPUTS))
    output = Polisher()(geometry, frames, to_tensor([T_prior[:3]]), torch.tensor([0]), to_tensor([rgbd_offset]))
    T = np.vstack([output.poses[0], (0, 0, 0, 1)])
    return T, compute_polished_covariance(T[:3, 3], float(geometry.diameter), output.information[0].numpy())


def measure_error(T_a, T_b):
    """Return the difference in millimeters and degrees."""
    return np.linalg.norm(compute_pose_error(T_a, T_b).reshape(2, 3), axis=1) * (1000, 180 / np.pi)


@pytest.mark.parametrize(("pixel_shift", "known_shift"), [((0, 0), (0, 0)), ((2, -1), (0, 0)), ((-13, 9), (-12, 10))])
def test_median_error_with_respect_to_the_color_image(pixel_shift, known_shift):
    errors = []
    for seed in range(9):
        T_true, T_prior, rgb, depth = sample_case(seed)
        shifted_depth = np.roll(depth, np.negative(pixel_shift), (1, 0))
        rgbd_offset = np.divide(known_shift, (INTRINSICS.fx, INTRINSICS.fy))
        errors.append(measure_error(polish_pose(T_prior, rgb, shifted_depth, rgbd_offset)[0], T_true))
    assert (np.median(errors, axis=0) < (0.5, 0.3)).all()


@pytest.mark.parametrize("seed", range(4))
def test_small_input_changes_give_small_pose_changes(seed):
    _, T_prior, rgb, depth = sample_case(seed)
    rng = np.random.default_rng(seed)
    cropped_intrinsics = replace(INTRINSICS, cx=INTRINSICS.cx - 3, cy=INTRINSICS.cy - 2, width=237, height=218)
    expected, _ = polish_pose(T_prior, rgb, depth)
    for actual, _ in (
        polish_pose(T_prior, np.uint8(rgb + rng.integers(-1, 2, rgb.shape)), depth),
        polish_pose(T_prior, rgb, depth + rng.integers(-1, 2, depth.shape) / 1000),
        polish_pose(T_prior, rgb[2:, 3:], depth[2:, 3:], intrinsics=cropped_intrinsics),
    ):
        assert (measure_error(actual, expected) < (0.3, 0.25)).all()


@pytest.mark.parametrize("seed", range(6))
def test_no_point_moves_far_when_the_images_show_another_pose(seed):
    T_true, _, rgb, depth = sample_case(seed)
    rng = np.random.default_rng(seed)
    T_prior = T_true @ make_transform(rng.normal(0, 0.1, 3), rng.normal(0, 0.005, 3))
    T, _ = polish_pose(T_prior, rgb, depth)
    displacements = (BRACKET.vertices - BRACKET.center) @ (T - T_prior)[:3, :3].T + (T - T_prior)[:3, 3]
    assert np.linalg.norm(displacements, axis=1).max() < 0.052 * BRACKET.diameter


@pytest.mark.parametrize("position", [POSITION, (2, 0, 0.5), (0, 0, -0.5)])
def test_pose_without_measurements_is_unchanged_and_uncertain(position):
    T_prior = make_transform((0.3, 1, 0), position)
    T, covariance = polish_pose(T_prior, np.zeros((220, 240, 3), np.uint8), np.zeros((220, 240)))
    assert np.allclose(T, T_prior, atol=1e-6)
    assert np.sqrt(covariance.diagonal()).min() > 0.03


def test_plate_slide_is_uncertain_only_if_the_outline_is_hidden():
    box = trimesh.creation.box((0.08, 0.06, 0.004))
    plate = Mesh(np.array(box.vertices), np.array(box.faces))
    geometry = create_model([TargetObject.from_mesh(plate, 1, "plate", Symmetry())], 0).object_geometry
    rng = np.random.default_rng(0)
    T_true = make_transform((0.05, 0.1, 0), POSITION)
    rgb, depth = render_images(plate, T_true, rng)
    _, visible_covariance = polish_pose(T_true, rgb, depth, geometry=geometry)

    is_covered = cv2.erode(np.uint8(depth < 0.55), np.ones((17, 17))) == 0
    rgb[is_covered] = rng.integers(256, size=(is_covered.sum(), 3))
    depth[is_covered] = 0.47
    T, hidden_covariance = polish_pose(T_true, rgb, depth, geometry=geometry)

    R_plate_camera = np.kron(np.eye(2), T_true[:3, :3].T)
    visible_stds = np.sqrt(np.diag(R_plate_camera @ visible_covariance @ R_plate_camera.T))
    hidden_stds = np.sqrt(np.diag(R_plate_camera @ hidden_covariance @ R_plate_camera.T))
    assert (hidden_stds[[0, 1, 5]] > 20 * visible_stds[[0, 1, 5]]).all()
    assert (hidden_stds[[2, 3, 4]] < (0.003, 0.03, 0.03)).all()
    assert measure_error(T, T_true)[0] < 0.5


def test_solver_matches_elimination():
    rows = torch.randn(5, UNKNOWN_COUNT + 1, 30, generator=torch.Generator().manual_seed(0))
    rows = rows * torch.logspace(1, 3, UNKNOWN_COUNT + 1)[:, None]
    system = rows @ rows.mT
    expected = -torch.linalg.solve(system[:, :-1, :-1], system[:, :-1, -1:])
    torch.testing.assert_close(Polisher()._solve_system(system), expected, rtol=1e-3, atol=1e-3)
