import numpy as np
import pytest

from rscs6d_runtime.estimation.missing_depth import diagnose_missing_depth
from rscs6d_runtime.pose import Rejection, RejectionReason
from tests.support.box_poses import CAMERA, make_box_pose, make_transform

T_CAMERA_BOX = make_transform((0.4, 0.5, 0.1), (0.02, 0, 0.4))


def make_rejection(depth, T=T_CAMERA_BOX):
    return Rejection(make_box_pose(T, depth=depth), RejectionReason.LOW_SCORE, 0.2, 0.9)


@pytest.mark.parametrize(("missing_fraction", "expected_reason"), [(0.85, "missing_depth"), (0.3, "low_score")])
def test_reason_depends_on_the_fraction_of_the_silhouette_without_depth(missing_fraction, expected_reason):
    _, columns = np.nonzero(make_box_pose(T_CAMERA_BOX).mask)
    depth = np.ones((CAMERA.height, CAMERA.width), np.float32)
    depth[:, : int(np.quantile(columns, missing_fraction))] = 0
    (rejection,) = diagnose_missing_depth([make_rejection(depth)])
    assert rejection.reason == expected_reason
    assert rejection.value == pytest.approx(0.15 if expected_reason == "missing_depth" else 0.2, abs=0.05)


def test_color_only_frames_and_poses_outside_the_image_keep_their_reason():
    depth = np.zeros((CAMERA.height, CAMERA.width), np.float32)
    for rejection in (make_rejection(None), make_rejection(depth, make_transform(translation=(0, 0, -1)))):
        assert diagnose_missing_depth([rejection])[0] is rejection


def test_description_gives_the_missing_percentage():
    rejection = Rejection(make_box_pose(T_CAMERA_BOX), RejectionReason.MISSING_DEPTH, 0.15, 0.5)
    assert str(rejection) == "missing_depth: no depth on 85% of the part"


def test_every_reason_has_its_own_advice():
    assert len({reason.advice for reason in RejectionReason}) == len(RejectionReason)
