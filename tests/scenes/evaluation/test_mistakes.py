import numpy as np
import pytest

from rscs6d import Frame
from rscs6d_scenes.datasets.bop import GroundTruthInstance
from rscs6d_scenes.evaluation.matching import match_poses
from rscs6d_scenes.evaluation.misses import DiscardedPose
from rscs6d_scenes.evaluation.mistakes import ESTIMATE_COLOR, GROUND_TRUTH_COLOR, draw_mistake_crop, list_mistakes
from rscs6d_scenes.rendering.rasterizer import render_depth
from tests.support.cylinder_poses import CYLINDER, CYLINDER_ID, INTRINSICS, make_estimate, make_pose

REFERENCES = {CYLINDER_ID: CYLINDER}


def find_mistakes(poses, instances, discarded_poses=()):
    matches = match_poses(poses, instances, REFERENCES)
    return list_mistakes(poses, matches, discarded_poses, instances, instances, REFERENCES)


def test_each_mistake_is_described_with_its_ground_truth_and_error():
    instances = [GroundTruthInstance(CYLINDER_ID, make_pose(x_mm), 0.8) for x_mm in (0, 200, 400, 600)]
    poses = [
        make_estimate(make_pose(20, rotation_vector=(np.radians(30), 0, 0)), 0.9),
        make_estimate(make_pose(200), 0.95),
        make_estimate(make_pose(201), 0.8),
        make_estimate(make_pose(-300), 0.7),
    ]
    discarded_poses = [DiscardedPose(make_estimate(make_pose(x_mm), 0.4), "low_score") for x_mm in (430, 402)]
    wrong, duplicate, absent, rejected, not_proposed = (
        mistake.description for mistake in find_mistakes(poses, instances, discarded_poses)
    )
    assert "wrong pose of object 4 (0.50 m away, 80% visible): score 0.90, error 20.0 mm and 30.0°" in wrong
    assert "second pose" in duplicate
    assert "absent" in absent
    assert "low_score, score 0.40, error 2.0 mm and 0.0°, ADD 2.0 mm" in rejected
    assert "no pose was proposed" in not_proposed


def test_crop_aligns_the_ground_truth_with_the_image():
    T_gt = make_pose(100)
    rgb = np.dstack([(render_depth(CYLINDER.mesh, T_gt, INTRINSICS) > 0).astype(np.uint8) * 200] * 3)
    (mistake,) = find_mistakes([make_estimate(make_pose(120))], [GroundTruthInstance(CYLINDER_ID, T_gt)])
    crop = draw_mistake_crop(Frame(rgb=rgb, intrinsics=INTRINSICS), mistake)
    object_columns, gt_columns, estimate_columns = (
        np.nonzero((crop == color).all(axis=2))[1] for color in (200, GROUND_TRUTH_COLOR, ESTIMATE_COLOR)
    )
    assert (gt_columns.min(), gt_columns.max()) == pytest.approx((object_columns.min(), object_columns.max()), abs=6)
    assert estimate_columns.min() > gt_columns.min() + 30
