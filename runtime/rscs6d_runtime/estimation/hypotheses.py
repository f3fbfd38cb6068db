"""The intermediate results of the pipeline: detected candidates, and pose hypotheses before and after refinement."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from ..pose import InstanceMask, Pose, convert_to_graph_pose, get_camera_center, get_pose_context


@dataclass(frozen=True, eq=False)
class Detections:
    """The detect stage's candidates for one frame. A candidate index is a row of these arrays."""

    centers: np.ndarray
    """(candidate_count, 3) float32 object centers in the camera frame, in meters."""
    object_indices: np.ndarray
    """(candidate_count,) int32 indices into the model's objects."""
    scores: np.ndarray
    """(candidate_count,) float32 detection scores."""
    feature_maps: Mapping[str, np.ndarray] = field(default_factory=dict)
    """Those of `tensor_names.DETECTOR_MAPS` that the model's locate stage takes."""
    cell_votes: np.ndarray | None = None
    """(8, cell_count) rows of `tensor_names.CELL_VOTES`, if the model has them."""

    def append_candidate(self, center: ArrayLike, object_index: int, score: float) -> "Detections":
        """Return a copy with one more candidate."""
        return replace(
            self,
            centers=np.vstack([self.centers, np.array(center, np.float32)]),
            object_indices=np.append(self.object_indices, np.int32(object_index)),
            scores=np.append(self.scores, np.float32(score)),
        )


@dataclass(frozen=True, eq=False)
class InitialHypothesis:
    """One row of the refine stage's inputs."""

    T_camera_center: np.ndarray
    """(3, 4) transform from the center of the object's bounding box to the camera."""
    candidate_index: int
    object_index: int
    features: np.ndarray
    """(feature_count,) the locate stage's evidence."""
    instance_mask: InstanceMask | None = None
    track_id: int | None = None
    inherits_features: bool = False
    """Whether `features` were computed for another pose, as those of a competitor or a prior are."""
    competitor_features: np.ndarray | None = None
    """See `PoseContext`."""

    @classmethod
    def from_pose(cls, pose: Pose, candidate_index: int, object_index: int) -> "InitialHypothesis":
        """Create a hypothesis at `pose` that inherits its features."""
        context = get_pose_context(pose)
        return cls(
            T_camera_center=convert_to_graph_pose(pose),
            candidate_index=candidate_index,
            object_index=object_index,
            features=context.hypothesis_features,
            instance_mask=context.instance_mask,
            track_id=pose.track_id,
            inherits_features=True,
            competitor_features=context.competitor_features,
        )

    @classmethod
    def from_competitor(cls, pose: Pose, candidate_index: int, object_index: int) -> "InitialHypothesis":
        """Create a hypothesis at a near-symmetric `pose`, which the network has not supported as it has its source."""
        hypothesis = cls.from_pose(pose, candidate_index, object_index)
        features = hypothesis.competitor_features
        return hypothesis if features is None else replace(hypothesis, features=features)


@dataclass(frozen=True, eq=False)
class LocatedBatch:
    """The locate stage's outputs, with one row per candidate."""

    candidate_indices: np.ndarray
    object_indices: np.ndarray
    poses: np.ndarray
    """(row_count, hypothesis_count, 3, 4)."""
    logits: np.ndarray
    """(row_count, hypothesis_count)."""
    features: np.ndarray
    """(row_count, hypothesis_count, feature_count)."""
    instance_masks: Sequence[InstanceMask | None]

    def get_hypothesis(self, row: int, column: int) -> InitialHypothesis:
        """Return one hypothesis of one candidate."""
        return InitialHypothesis(
            T_camera_center=self.poses[row, column],
            candidate_index=int(self.candidate_indices[row]),
            object_index=int(self.object_indices[row]),
            features=self.features[row, column],
            instance_mask=self.instance_masks[row],
            # RANSAC returns its best distinct poses, so any other pose has at most the evidence of the last.
            competitor_features=self.features[row, self.logits[row].argmin()],
        )


@dataclass(eq=False)
class RefinedHypothesis:
    """A pose with the refine stage's outputs that non-maximum suppression needs."""

    pose: Pose
    logit: float
    """The logit that the object is here, at this pose or at a competing one."""
    ranking_score: float
    """Orders the hypotheses that explain the same surface."""
    inlier_points: np.ndarray
    """(3, point_count) camera-frame surface points that the depth confirms."""
    inscribed_spheres: np.ndarray
    """(4, sphere_count) camera-frame centers and radii of spheres inside the object."""
    candidate_index: int
    rgbd_offset_logits: np.ndarray | None = None
    """One logit for each of `rgbd_offset.RGBD_OFFSETS`."""
    log_scale: float | None = None
    """The refiner's estimate of the log of the object's size relative to its mesh; None if the graph has none."""
    inherits_features: bool = False
    """Whether the hypothesis features were computed for another pose, as those of a competitor or a prior are."""
    margin: float = math.inf
    """The logit that this pose is correct rather than its best competitor. Non-maximum suppression sets it."""
    extra_outputs: Mapping[str, np.ndarray] = field(default_factory=dict)
    """This hypothesis's row of each output that the backend returned beyond the refine stage's signature."""

    @property
    def center(self) -> list[float]:
        """The center of the object's bounding box in the camera frame."""
        return get_camera_center(self.pose)

    @cached_property
    def inlier_bounds(self) -> list[tuple[float, float]]:
        """The minimum and maximum of `inlier_points`, which must not be empty, along x, y and z."""
        return list(zip(self.inlier_points.min(axis=1).tolist(), self.inlier_points.max(axis=1).tolist(), strict=True))

    @cached_property
    def max_sphere_radius(self) -> float:
        """The largest radius of `inscribed_spheres`."""
        return max(self.inscribed_spheres[3].tolist())

    @classmethod
    def from_unrefined_pose(cls, pose: Pose, logit: float, candidate_index: int) -> "RefinedHypothesis":
        """Wrap a pose of the locate stage, which has no inlier points and no volume."""
        return cls(
            pose=pose,
            logit=float(logit),
            ranking_score=float(logit),
            inlier_points=np.zeros((3, 0)),
            inscribed_spheres=np.zeros((4, 1)),
            candidate_index=candidate_index,
        )


def logit_to_probability(logit: float) -> float:
    """Apply the logistic function, in a form that cannot overflow."""
    return 0.5 + 0.5 * math.tanh(logit / 2)
