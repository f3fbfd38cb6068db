"""Each architecture's torch stages, run through the estimator with trained weights."""

import numpy as np
import pytest

from rscs6d_scenes.rendering.synthetic_views import SyntheticViewSource
from rscs6d_training.runs.storage import load_run

FRAME_COUNT = 12


@pytest.mark.slow
@pytest.mark.parametrize(
    ("run_fixture", "min_recall", "max_instance_count"),
    # The `paper` model cannot separate touching copies, so it is not tested on full bins.
    [("trained_run", 0.7, np.inf), ("paper_run", 0.4, 4), ("deep6dpose_run", 0.3, np.inf)],
)
def test_trained_model_estimates_correct_poses(request, run_fixture, min_recall, max_instance_count):
    run = load_run(request.getfixturevalue(run_fixture))
    estimator = run.create_estimator(min_score=0)
    view_source = SyntheticViewSource(run.target_objects)
    (target,) = run.target_objects
    vertices = target.mesh.vertices
    is_correct = []
    for seed in range(FRAME_COUNT):
        view = view_source.sample_frame(np.random.default_rng(seed))
        ground_truth = view.get_ground_truth(run.target_objects)
        if len(ground_truth) > max_instance_count:
            continue
        poses = estimator(view.as_frame())
        for _, T_camera_object, visible_fraction in ground_truth:
            if visible_fraction > 0.8:
                differences = [pose.T_camera_object - T_camera_object for pose in poses]
                errors = [np.linalg.norm(vertices @ T[:3, :3].T + T[:3, 3], axis=1).mean() for T in differences]
                is_correct.append(min(errors, default=np.inf) < 0.1 * target.info.diameter)
    assert len(is_correct) >= FRAME_COUNT / 2
    assert np.mean(is_correct) >= min_recall
