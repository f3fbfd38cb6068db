import math
from dataclasses import replace

import numpy as np
import pytest

from rscs6d_runtime.bundle import tensor_names
from rscs6d_runtime.estimation.acceptance import accept_hypotheses
from rscs6d_runtime.estimation.depth_scale import estimate_depth_correction
from rscs6d_runtime.estimation.scale_check import REFINER_GAIN
from rscs6d_runtime.pose import RejectionReason
from tests.support.box_poses import make_box_hypothesis
from tests.support.scripted_backend import FRAME, ScriptedBackend, create_estimator, make_pose


class ScaleMeasuringBackend(ScriptedBackend):
    """Measures the scale of the loaded depth relative to that of `FRAME`, and saturates as the refiner does."""

    def load_frame(self, tensors):
        self.log_scale = math.log(tensors[tensor_names.DEPTH].mean() / FRAME.depth.mean())

    def run_refine(self, inputs):
        outputs = super().run_refine(inputs)
        outputs[tensor_names.POSE_LOGITS] = outputs[tensor_names.POSE_LOGITS] - 100 * abs(self.log_scale)
        measurement = np.clip(REFINER_GAIN * self.log_scale, -0.05, 0.05)
        return outputs | {tensor_names.LOG_SCALES: np.full(len(outputs[tensor_names.POSES]), measurement)}


def make_scaled_hypothesis(size_ratio, x=0.0, **fields):
    return make_box_hypothesis(x, log_scale=REFINER_GAIN * math.log(size_ratio), **fields)


@pytest.mark.parametrize("depth_scale", [0.85, 0.95, 1.05, 1.15])
def test_wrong_depth_scale_is_the_reason_of_the_rejection(depth_scale):
    poses = create_estimator(ScaleMeasuringBackend([make_pose(0)]))(replace(FRAME, depth_scale=depth_scale))
    (rejection,) = poses.rejected
    assert not poses
    assert rejection.reason is RejectionReason.SCALE_MISMATCH
    assert (rejection.value > rejection.threshold > 1) == (depth_scale > 1)


def test_one_outlier_among_several_poses_rejects_none():
    accepted, _ = accept_hypotheses([make_scaled_hypothesis(ratio) for ratio in (1.0, 0.99, 1.06)], 0.9)
    assert len(accepted) == 3


def test_limit_widens_for_an_occluded_pose():
    hypothesis = make_scaled_hypothesis(1.05)
    assert not accept_hypotheses([hypothesis], 0.9)[0]
    assert accept_hypotheses([replace(hypothesis, pose=replace(hypothesis.pose, visible_share=0.7))], 0.9)[0]


def test_clutter_beside_an_accepted_pose_keeps_its_reason():
    _, (rejection,) = accept_hypotheses([make_scaled_hypothesis(1), make_scaled_hypothesis(1.1, logit=-5)], 0.9)
    assert rejection.reason is RejectionReason.LOW_SCORE


@pytest.mark.parametrize("depth_scale", [0.85, 1, 1.03, 1.15])
def test_correction_is_the_inverse_of_the_error(depth_scale):
    estimator = create_estimator(ScaleMeasuringBackend([make_pose(0)]))
    correction = estimate_depth_correction(estimator, [replace(FRAME, depth_scale=depth_scale)])
    assert correction == pytest.approx(1 / depth_scale, abs=0.002)


@pytest.mark.parametrize(
    "backend",
    [ScriptedBackend([make_pose(0)]), ScaleMeasuringBackend([]), ScaleMeasuringBackend([make_pose(0)], true_logit=-5)],
)
def test_no_correction_without_a_measurement_of_a_probable_object(backend):
    assert estimate_depth_correction(create_estimator(backend), [replace(FRAME, depth_scale=1.05)]) is None
