import numpy as np
import pytest
import white_bins
from cell_scene import BinScene

from rscs6d import Symmetry, find_symmetry
from rscs6d_scenes.meshes.target_object import TargetObject
from rscs6d_scenes.rendering.rasterizer import render_depth

pytestmark = pytest.mark.slow


def test_labels_of_a_white_bin_agree_with_its_depth():
    mesh = white_bins.create_housing_mesh()
    assert find_symmetry(mesh).symmetry == Symmetry()
    ((frame, instances),) = white_bins.render_bins(TargetObject.from_mesh(mesh, 1, "housing", Symmetry()), 1, seed=0)
    visible_instances = [instance for instance in instances if instance.visible_fraction >= 0.7]
    assert 3 <= len(visible_instances) < len(instances) <= white_bins.PART_COUNT
    depth = frame.depth_metres()
    for instance in visible_instances:
        expected_depth = render_depth(mesh, instance.T_camera_object, frame.intrinsics)
        assert np.median(np.abs(depth - expected_depth)[(depth > 0) & (expected_depth > 0)]) < 0.01


def test_cell_scene_rests_its_parts_on_the_floor(trained_bundle):
    scene = BinScene(trained_bundle)
    rng = np.random.default_rng(0)
    scene.fill_bin(rng, 3)
    heights = [(scene.surface_points @ T[2, :3] + T[2, 3]).min() for T in scene.T_world_objects]
    assert min(heights) == pytest.approx(0, abs=1e-6)
    assert scene.render_frame(rng, depth_noise=False).depth.min() < 0.52
