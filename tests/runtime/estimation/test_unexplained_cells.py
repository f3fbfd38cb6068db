import numpy as np
import pytest

from rscs6d_runtime.estimation.unexplained_cells import select_unexplained_cells
from tests.support.scripted_backend import FRAME, ScriptedBackend, create_estimator, make_pose

DIAMETERS = np.array([0.1])
PILE = [make_pose(x) for x in (-0.2, 0, 0.2)]


def make_cells(x_positions, probability=0.9):
    """Make cells whose votes equal their surface points."""
    return np.array([[probability, 0, x, 0, 0.5, x, 0, 0.5] for x in x_positions]).reshape(-1, 8).T


def select_x_positions(cells, crop_centers=(), max_count=6):
    return [
        candidate.center[0] for candidate in select_unexplained_cells(cells, DIAMETERS, [], crop_centers, max_count)
    ]


def test_each_cluster_gets_one_crop_by_descending_support():
    cells = make_cells([0.1] * 3 + [0.3] * 5 + [0.5])
    assert select_x_positions(cells) == pytest.approx([0.3, 0.1])
    assert select_x_positions(cells, max_count=1) == pytest.approx([0.3])
    assert select_x_positions(cells, crop_centers=[(0.31, 0, 0.5)]) == pytest.approx([0.1])


@pytest.mark.parametrize("cells", [make_cells([]), make_cells([0.1] * 20, probability=0.4)])
def test_background_gets_no_crop(cells):
    assert select_x_positions(cells) == []


def test_instance_of_a_pile_that_the_detector_does_not_propose_is_found():
    backend = ScriptedBackend(PILE, detected_count=2)
    assert len(create_estimator(backend)(FRAME)) == 3
    assert [count for stage, count in backend.calls if stage == "locate"] == [2, 1]


def test_frame_with_one_explained_candidate_gets_no_further_search():
    backend = ScriptedBackend(PILE, detected_count=1)
    assert len(create_estimator(backend)(FRAME)) == 1
    assert [stage for stage, _ in backend.calls] == ["detect", "locate", "refine"]
