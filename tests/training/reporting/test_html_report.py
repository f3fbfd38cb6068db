import numpy as np
import pytest

from rscs6d import HistoryEntry, PoseEstimator, Tolerance, TrainingSummary
from rscs6d_scenes.datasets.bop import GroundTruthInstance
from rscs6d_training.reporting.html_report import render_html_report
from rscs6d_training.reporting.verdict import judge_quality
from rscs6d_training.runs.storage import load_run
from rscs6d_training.validation import validate_estimator
from tests.support.box_poses import make_transform
from tests.support.rendered_video import VideoRenderer, make_world_pose


@pytest.mark.slow
def test_report_states_the_criteria_the_bias_and_the_worst_case(trained_run, trained_bundle):
    run = load_run(trained_run)
    estimator = PoseEstimator(trained_bundle)
    frame, _ = VideoRenderer(run.config.objects[0]).render_frame(0, make_world_pose())
    (pose,) = estimator(frame)
    instance = GroundTruthInstance(pose.object_id, make_transform(translation=(0, 0, -0.006)) @ pose.T_camera_object, 1)
    result = validate_estimator(estimator, run.target_objects, [(frame, [instance])] * 2, tolerance=0.002)
    counts = result.count_accuracy()
    summary = TrainingSummary(
        run="run",
        steps=1,
        minutes=1,
        parameters=1,
        min_score=0.85,
        min_color_score=None,
        held_out=counts,
        before=None,
        tolerance=Tolerance(add_mm=2),
        errors=result.summarize_errors(),
        verdict=judge_quality(counts, run.config.training, ["<b>.stl is nearly symmetric."]),
        history=[HistoryEntry(step=1, seconds=1, losses={"detector": 1}, accuracy=1)],
    )
    report = render_html_report(run, summary, result, np.zeros((8, 8, 3), np.uint8))
    for text in ("Failed:", "2 of 2 accepted", "&lt;b&gt;.stl", "0.85", "ADD &lt; 2 mm", "<td>+6.00", "error 6.0 mm"):
        assert text in report
