"""The template model in torch, on rendered frames."""

from dataclasses import replace

import numpy as np
import pytest
import trimesh

from rscs6d_models.torch_backend import TorchBackend
from rscs6d_runtime.bundle.manifest import ModelSettings
from rscs6d_runtime.estimation.estimator import Estimator
from rscs6d_runtime.geometry.intrinsics import Intrinsics
from rscs6d_runtime.geometry.symmetry import Symmetry, SymmetryAxis
from rscs6d_runtime.geometry.transforms import generate_sphere_directions
from rscs6d_scenes.meshes.demo_mesh import create_demo_mesh
from rscs6d_scenes.meshes.mesh import Mesh
from rscs6d_scenes.meshes.target_object import TargetObject
from rscs6d_training.onboarding.anchored_views import render_anchored_views
from rscs6d_training.onboarding.match_filters import select_distinct_directions
from rscs6d_training.onboarding.template_model import MIN_SCORE, create_template_model
from tests.support.box_poses import make_transform
from tests.support.meshes import convert_to_mesh
from tests.support.rendered_video import VideoRenderer, is_correct, make_world_pose


@pytest.fixture(scope="module")
def estimator():
    """The bracket is the second object, after a planar one that some views do not show."""
    triangle = Mesh(np.array([[0, 0, 0], [0.2, 0, 0], [0, 0.05, 0]]), np.array([[0, 1, 2]]))
    targets = [
        TargetObject.from_mesh(triangle, 1, "sheet", Symmetry()),
        TargetObject.from_mesh(create_demo_mesh(), 2, "bracket", Symmetry()),
    ]
    model = create_template_model(targets)
    meshes = {target.info.id: target.mesh.as_display_mesh() for target in targets}
    settings = ModelSettings(model.focal_length, MIN_SCORE)
    return Estimator(TorchBackend(model), [target.info for target in targets], meshes, settings)


@pytest.fixture(scope="module")
def renderer(estimator):
    return VideoRenderer(estimator.objects[1])


@pytest.mark.slow
def test_finds_each_instance_at_its_own_rotation(estimator, renderer):
    tilted = make_world_pose(0.09, 200) @ make_transform((2.2, 0.4, 0))
    frame, true_poses = renderer.render_frame(0, make_world_pose(-0.09, 40), tilted)
    poses = sorted(estimator(frame), key=lambda pose: pose.T_camera_object[0, 3])
    assert [pose.name for pose in poses] == ["bracket", "bracket"]
    assert all(map(is_correct, poses, sorted(true_poses, key=lambda T: T[0, 3])))
    assert not estimator(frame, objects=["sheet"])


@pytest.mark.slow
def test_mask_restricts_the_seeds(estimator, renderer):
    frame, _ = renderer.render_frame(0, make_world_pose())
    mask = np.zeros(frame.rgb.shape[:2], bool)
    poses = estimator(frame, mask=mask)
    assert not poses
    assert not poses.rejected


@pytest.mark.slow
def test_accepts_no_pose_without_the_object(estimator, renderer):
    table, _ = renderer.render_frame(0, make_world_pose(x=5))
    no_depth = replace(table, depth=np.zeros_like(table.depth))
    intrinsics = Intrinsics(600, 600, 15.5, 11.5, 32, 24)
    fewer_cells_than_seeds = replace(table, rgb=table.rgb[:24, :32], depth=table.depth[:24, :32], intrinsics=intrinsics)
    assert [len(estimator(frame)) for frame in (table, no_depth, fewer_cells_than_seeds)] == [0, 0, 0]


def test_distinct_directions_of_a_solid_of_revolution_cover_every_latitude():
    directions = generate_sphere_directions(256)
    distinct = select_distinct_directions(directions, Symmetry(axes=(SymmetryAxis((0, 0, 1), (0, 0, 0)),)))
    latitude_steps = np.degrees(np.diff(np.sort(np.arcsin(distinct[:, 2]))))
    assert 12 <= len(distinct) <= 21
    assert latitude_steps.max() < 15
    assert len(select_distinct_directions(directions, Symmetry())) == 256


@pytest.mark.slow
def test_anchor_of_a_ring_is_on_its_surface():
    ring = convert_to_mesh(trimesh.creation.annulus(0.3, 0.5, 0.1))
    views = render_anchored_views(ring, np.array([[0, 0, 1.0]]), np.zeros((3, 1, 1)))
    x, y, z = views.poses[0, :, 3]
    assert 0.35 < np.hypot(x, y) < 0.45
    assert z == pytest.approx(0.05, abs=1e-3)
    assert views.contour_distances.item() < -0.05
