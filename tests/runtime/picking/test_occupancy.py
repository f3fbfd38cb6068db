"""The status of a frame without poses."""

from dataclasses import replace

import numpy as np
import pytest
from box_piles import (
    FLOOR,
    PART,
    SUCTION_GRASPS,
    SUCTION_GRIPPER,
    VGA_CAMERA,
    WALLS,
    add_depth_noise,
    make_solid,
    render_bin,
)
from msgspec import structs

from rscs6d_runtime.picking.planner import plan_picks
from rscs6d_runtime.pose import Rejection, RejectionReason


def render_noisy_bin(*obstacles, floor=FLOOR, **options):
    poses, frame = render_bin([], (floor, *WALLS, *obstacles), **options)
    return poses, replace(frame, depth=add_depth_noise(np.random.default_rng(0), frame.depth, 0.0005))


def get_status(poses, frame):
    picks = plan_picks(poses, frame, SUCTION_GRASPS, SUCTION_GRIPPER)
    assert not picks
    return picks.status


def test_empty_bin_is_empty_despite_calibration_error():
    assert get_status(*render_noisy_bin()) == "empty"
    assert get_status(*render_noisy_bin(floor=make_solid((0, 0, -0.007), FLOOR.size, (0.01, 0.01, 0)))) == "empty"


def test_empty_needs_a_workspace():
    poses, frame = render_noisy_bin()
    assert get_status(replace(poses, workspace=None), frame) == "not_recognized"


@pytest.mark.parametrize(
    "solid",
    [
        make_solid((0, 0, 0.01)),
        make_solid((0.12, 0.095, 0.01)),
        make_solid((-0.14, 0, 0.015), (0.02, 0.06, 0.03)),
        make_solid((0.05, 0, 0.002), (0.06, 0.03, 0.004)),
        make_solid((0, 0, 0.01), (0.3, 0.22, 0.02)),
    ],
    ids=["center", "corner", "against_wall", "sheet", "level_layer"],
)
def test_unrecognized_contents_are_not_empty(solid):
    assert get_status(*render_noisy_bin(solid)) == "not_recognized"


@pytest.mark.parametrize("center", [(0, 0, 0.01), (0.12, 0.095, 0.01)])
def test_part_without_depth_is_not_empty(center):
    poses, frame = render_noisy_bin()
    part_mask = render_bin([make_solid(center)])[0][0].mask
    assert get_status(poses, replace(frame, depth=np.where(part_mask, 0, frame.depth))) == "blind"


def test_unmeasured_floor_is_blind():
    poses, frame = render_noisy_bin()
    covered_frame = replace(frame, depth=np.zeros_like(frame.depth))
    assert get_status(poses, covered_frame) == "blind"
    assert get_status(replace(poses, workspace=None), covered_frame) == "blind"
    assert get_status(poses, replace(frame, depth=None)) == "blind"
    assert get_status(*render_noisy_bin(make_solid((0, 0, 0.3), (0.04, 0.5, 0.04)))) == "blind"
    assert get_status(*render_noisy_bin(intrinsics=replace(VGA_CAMERA, width=400))) == "blind"


def test_floor_behind_a_wall_is_blind():
    T_base_camera = make_solid((0, -0.3, 0.5), rotation_vector=(np.pi + 0.55, 0, 0)).T_base_solid
    hidden_part = make_solid((0, -0.095, 0.01))
    assert get_status(*render_noisy_bin(hidden_part, T_base_camera=T_base_camera)) == "blind"


def test_absent_bin_is_not_empty():
    assert get_status(*render_bin([], (make_solid((0, 0, -0.2), FLOOR.size),))) == "blind"


@pytest.mark.parametrize(("x", "expected_status"), [(0, "not_recognized"), (0.2, "empty")])
def test_probable_candidate_in_the_workspace_prevents_empty(x, expected_status):
    poses, frame = render_noisy_bin()
    pose = replace(render_bin([make_solid((x, 0, 0.001))])[0][0], score=0.7)
    poses = replace(poses, rejected=(Rejection(pose, RejectionReason.LOW_SCORE, 0.7, 0.9),))
    assert get_status(poses, frame) == expected_status


def test_upright_plate_behind_a_wall_is_not_empty():
    size = (0.08, 0.006, 0.06)
    T_base_camera = make_solid((0, -0.21, 0.5), rotation_vector=(np.pi + 0.4, 0, 0)).T_base_solid
    poses, frame = render_noisy_bin(make_solid((0, -0.107, 0.03), size), T_base_camera=T_base_camera)
    assert get_status(replace(poses, objects=(structs.replace(PART, size=size),)), frame) == "blind"
