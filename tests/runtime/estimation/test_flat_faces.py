"""Views in which a rectangular face hides the rotation of an asymmetric part."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from rscs6d_runtime.estimation.acceptance import accept_hypotheses
from rscs6d_runtime.estimation.flat_faces import generate_face_symmetric_poses, is_rotation_hidden
from rscs6d_runtime.estimation.hypotheses import RefinedHypothesis
from rscs6d_runtime.mask_rendering import render_depth_patch
from rscs6d_runtime.object_info import DisplayMesh
from tests.support.box_poses import CAMERA, make_box_pose, make_transform

PLATE = ((-0.05, 0.05), (-0.03, 0.03), (-0.02, -0.015))
FLANGE = ((-0.05, -0.045), (-0.03, 0.03), (-0.015, 0.02))
HALF_TURN = np.diag([-1.0, -1, 1, 1])


def make_mesh(*boxes):
    faces = make_box_pose(np.eye(4))._context.mesh.faces
    vertices = np.array([corner for box in boxes for corner in itertools.product(*box)], np.float32)
    return DisplayMesh(vertices, np.concatenate([faces + 8 * index for index in range(len(boxes))]))


def make_view(tilt_degrees, boxes=(PLATE, FLANGE), T_error=None, depth_stride=1):
    """Make a pose with the depth of its part, which is viewed from the plate's side. A tilt exposes the flange."""
    mesh = make_mesh(*boxes)
    T = make_transform((0, np.radians(tilt_degrees), 0), (0, 0, 0.4))
    region, patch = render_depth_patch(mesh, T, CAMERA)
    depth = np.full((CAMERA.height, CAMERA.width), 0.5, np.float32)
    np.copyto(depth[region], patch, where=patch > 0)
    pose = make_box_pose(T if T_error is None else T @ T_error)
    frame = replace(pose._context.frame, depth=depth[::depth_stride, ::depth_stride], depth_stride=depth_stride)
    return replace(pose, _context=replace(pose._context, mesh=mesh, frame=frame, rgbd_offset=np.zeros(2)))


def test_viewed_face_adds_its_half_turn():
    pose = make_view(10)
    (competitor,) = generate_face_symmetric_poses(pose)
    assert competitor.T_camera_object == pytest.approx(pose.T_camera_object @ HALF_TURN, abs=1e-6)
    assert not list(generate_face_symmetric_poses(make_view(130)))


def test_box_is_left_to_its_symmetries_and_its_colors():
    pose = make_view(0, boxes=[PLATE])
    assert not list(generate_face_symmetric_poses(pose))
    assert not is_rotation_hidden(pose)


@pytest.mark.parametrize("depth_stride", [1, 2])
@pytest.mark.parametrize("tilt_degrees", [-30, 30])
def test_depth_beside_the_face_determines_the_rotation(tilt_degrees, depth_stride):
    assert not is_rotation_hidden(make_view(tilt_degrees, depth_stride=depth_stride))
    assert is_rotation_hidden(make_view(tilt_degrees, T_error=HALF_TURN, depth_stride=depth_stride))


def test_notch_in_the_face_is_left_to_the_score():
    notched_plate = [((-0.05, 0.03), *PLATE[1:]), ((0.03, 0.05), (-0.03, 0.01), PLATE[2])]
    pose = make_view(0, boxes=(*notched_plate, FLANGE), T_error=HALF_TURN)
    assert len(list(generate_face_symmetric_poses(pose))) == 1
    assert not is_rotation_hidden(pose)


@pytest.mark.parametrize(("tilt_degrees", "expected_reasons"), [(0, ["ambiguous_pose"]), (30, [])])
def test_hidden_rotation_is_rejected_despite_a_high_logit(tilt_degrees, expected_reasons):
    hypothesis = RefinedHypothesis.from_unrefined_pose(make_view(tilt_degrees), logit=8, candidate_index=0)
    _, rejected = accept_hypotheses([hypothesis], min_score=0.7)
    assert [rejection.reason for rejection in rejected] == expected_reasons
