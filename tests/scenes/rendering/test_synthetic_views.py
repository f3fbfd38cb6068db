import numpy as np
import pytest
import trimesh

from rscs6d_runtime.geometry.symmetry import Symmetry
from rscs6d_scenes.meshes.demo_mesh import create_demo_mesh
from rscs6d_scenes.meshes.mesh import Mesh
from rscs6d_scenes.meshes.target_object import TargetObject
from rscs6d_scenes.rendering.rasterizer import render_depth
from rscs6d_scenes.rendering.scene import DISTRACTOR_INDEX
from rscs6d_scenes.rendering.synthetic_views import SyntheticViewSource
from tests.support.meshes import convert_to_mesh

BOX_MESH = convert_to_mesh(trimesh.creation.box((0.05, 0.06, 0.07)))


@pytest.fixture(scope="module")
def view_source():
    """A source of the demo bracket, whose origin is far from its center."""
    mesh = create_demo_mesh()
    offset_mesh = Mesh(mesh.vertices + np.array([3, -2, 1]), mesh.faces)
    return SyntheticViewSource([TargetObject.from_mesh(offset_mesh, 1, "bracket", Symmetry())])


def sample_visible_crop(view_source, rng):
    while True:
        view = view_source.sample_object_crop(rng, 0, 96, "target")
        if view.visible_fractions[0] > 0.25:
            return view


def test_view_is_determined_by_seed(view_source):
    first, repeated, other = (
        view_source.sample_object_crop(np.random.default_rng(seed), 0, 64, "target") for seed in (1, 1, 2)
    )
    np.testing.assert_array_equal(first.rgb, repeated.rgb)
    np.testing.assert_array_equal(first.depth, repeated.depth)
    assert not np.array_equal(first.rgb, other.rgb)


def test_ground_truth_is_in_object_frame_and_sensor_error_is_bounded(view_source):
    depth_errors = []
    invalid_fractions = []
    for seed in range(20):
        view = sample_visible_crop(view_source, np.random.default_rng(seed))
        target, T_camera_object, visible_fraction = view.get_ground_truth(view_source.objects)[0]
        expected_depth = render_depth(target.mesh, T_camera_object, view.intrinsics)
        mask = view.instance_map == 0
        np.testing.assert_allclose(view.ground_truth_depth[mask], expected_depth[mask], atol=1e-4)
        assert visible_fraction == pytest.approx(mask.sum() / (expected_depth > 0).sum(), abs=0.01)
        depth_errors += np.abs(view.depth - expected_depth)[mask & (view.depth > 0)].tolist()
        invalid_fractions.append((view.depth[mask] == 0).mean())
    assert 0.0005 < np.median(depth_errors) < 0.008
    assert 0.01 < np.mean(invalid_fractions) < 0.4


def test_negative_scene_contains_no_target(view_source):
    for seed, subject in enumerate(["distractor", "rescaled"] * 5):
        view = view_source.sample_object_crop(np.random.default_rng(seed), 0, 32, subject)
        assert not view.get_ground_truth(view_source.objects)


def test_reject_mesh_is_labeled_as_distractor_and_keeps_its_diameter(view_source):
    source_with_reject = SyntheticViewSource(view_source.objects, [BOX_MESH])
    view = source_with_reject.sample_object_crop(np.random.default_rng(0), 0, 32, "reject")
    assert view.object_indices[0] == DISTRACTOR_INDEX
    assert np.linalg.norm(view.T_camera_unit[0, :3, 0]) == pytest.approx(BOX_MESH.diameter)


def test_mirrored_subject_contradicts_chiral_object_only(view_source):
    box_source = SyntheticViewSource([TargetObject.from_mesh(BOX_MESH, 1, "box", Symmetry())])

    def is_contradicted(source, seed):
        (target,) = source.objects
        view = source.sample_object_crop(np.random.default_rng(seed), 0, 96, "mirrored")
        T_camera_object = view.T_camera_unit[0] @ np.diag([-1, 1, 1, 1]) @ np.linalg.inv(target.T_object_unit)
        T_camera_object[0, 3] += 0.04 * target.info.diameter
        return view.contradicts_pose(target.mesh, T_camera_object)

    seeds = range(6)  # In each of these the subject is visible.
    assert sum(is_contradicted(view_source, seed) for seed in seeds) >= 4
    assert not any(is_contradicted(box_source, seed) for seed in seeds)


def test_pile_has_requested_instance_count_and_occlusion(view_source):
    view = view_source.sample_pile(np.random.default_rng(0), 0, 20)
    visible_fractions = view.visible_fractions[view.object_indices == 0]
    assert len(visible_fractions) == 20
    assert visible_fractions.max() > 0.95
    assert 0.4 < visible_fractions.mean() < 0.9
