"""Poses and hypotheses of a box, for tests that need no model."""

import itertools

import cv2
import numpy as np
from hypothesis import strategies as st

from rscs6d_runtime.estimation.hypotheses import RefinedHypothesis
from rscs6d_runtime.geometry.intrinsics import Intrinsics
from rscs6d_runtime.geometry.symmetry import Symmetry
from rscs6d_runtime.object_info import DisplayMesh, ObjectInfo
from rscs6d_runtime.pose import FrameContext, Pose, PoseContext

CAMERA = Intrinsics(300, 300, 159.5, 119.5, 320, 240)
BOX_SIZE = (0.1, 0.06, 0.04)
BOX_DIAMETER = float(np.linalg.norm(BOX_SIZE))
_BOX_QUADS = [(0, 1, 3, 2), (4, 6, 7, 5), (0, 4, 5, 1), (2, 3, 7, 6), (0, 2, 6, 4), (1, 5, 7, 3)]

rotation_vectors = st.tuples(*[st.floats(-3.2, 3.2)] * 3)


def make_transform(rotation_vector=(0, 0, 0), translation=(0, 0, 0)):
    T = np.eye(4)
    T[:3, :3] = cv2.Rodrigues(np.array(rotation_vector, float))[0]
    T[:3, 3] = translation
    return T


def make_box_pose(
    T,
    center=(0, 0, 0),
    symmetry=None,
    depth=None,
    T_base_camera=None,
    object_id=1,
    score=0.9,
    name="box",
    information=None,
):
    corners = np.array(list(itertools.product((-0.5, 0.5), repeat=3))) * BOX_SIZE + center
    faces = np.array([face for a, b, c, d in _BOX_QUADS for face in ((a, b, c), (a, c, d))], np.int32)
    mesh = DisplayMesh(corners.astype(np.float32), faces)
    return Pose(
        object=ObjectInfo(object_id, name, BOX_DIAMETER, center, BOX_SIZE, symmetry or Symmetry(), (0.2, 1)),
        T_camera_object=T,
        score=score,
        residual=0.001,
        visible_share=1.0,
        verified=True,
        _context=PoseContext(mesh, FrameContext(CAMERA, depth, 12.5, T_base_camera), information=information),
    )


def make_box_hypothesis(x=0.0, z=0.5, *, candidate_index=0, has_depth=True, **fields):
    """Make a hypothesis of an unrotated box at (x, 0, z). `fields` override those of `RefinedHypothesis`."""
    depth = np.zeros((CAMERA.height, CAMERA.width), np.float32) if has_depth else None
    defaults = {
        "pose": make_box_pose(make_transform(translation=(x, 0, z)), depth=depth),
        "logit": 5.0,
        "ranking_score": 20.0,
        "inlier_points": np.zeros((3, 0)),
        "inscribed_spheres": np.zeros((4, 1)),
    }
    return RefinedHypothesis(candidate_index=candidate_index, **(defaults | fields))
