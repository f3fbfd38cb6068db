import numpy as np

from rscs6d_scenes.datasets.bop import GroundTruthInstance
from rscs6d_scenes.evaluation.matching import MatchCounts, assign_rows, count_matches, match_poses
from rscs6d_scenes.evaluation.tolerance import Tolerance
from tests.support.cylinder_poses import CYLINDER, CYLINDER_ID, make_estimate, make_pose

INSTANCES = [
    GroundTruthInstance(CYLINDER_ID, make_pose()),
    GroundTruthInstance(CYLINDER_ID, make_pose(x_mm=100)),
    GroundTruthInstance(CYLINDER_ID + 1, make_pose(x_mm=200)),
]
ESTIMATES = [
    make_estimate(make_pose(), 0.5),
    make_estimate(make_pose(9, rotation_vector=(0, 0, 1)), 0.9),
    make_estimate(make_pose(111)),
    make_estimate(make_pose(200)),
]


def test_highest_score_is_matched_and_duplicate_is_false():
    assert match_poses(ESTIMATES, INSTANCES, {CYLINDER_ID: CYLINDER}) == [None, INSTANCES[0], None, None]


def test_tolerance_replaces_default_threshold():
    matches = match_poses(ESTIMATES, INSTANCES, {CYLINDER_ID: CYLINDER}, Tolerance(add_mm=2))
    assert matches == [INSTANCES[0], None, None, None]


def test_match_of_non_target_is_neither_correct_nor_false():
    counts = count_matches([INSTANCES[0], None, INSTANCES[2]], targets=INSTANCES[:2])
    assert counts == MatchCounts(target_count=2, correct_count=1, pose_count=3, false_pose_count=1)
    assert (counts + counts).missed_count == 2


def test_rows_are_assigned_in_order_to_least_error_column():
    errors = np.array([[0.6, 0.5, 2], [0.7, 0.1, 2], [0.2, 0.2, 1]])
    assert assign_rows(errors, threshold=1) == {0: 1, 1: 0}
