"""The hypotheses of one frame: their refinement, their near-symmetric competitors, and the best of each surface."""

import math
from collections.abc import Sequence

import numpy as np

from ..pose import Pose
from .competitors import SAME_CROP_DISTANCE, contains_equivalent_pose, generate_near_symmetric_poses
from .convergence import may_be_unconverged
from .flat_faces import generate_face_symmetric_poses
from .hypotheses import InitialHypothesis, RefinedHypothesis
from .nms import CompetitionCache, suppress_overlapping_hypotheses
from .partial_fits import MAX_LOGIT, generate_partial_fit_poses
from .rgbd_offset import estimate_rgbd_offset
from .stage_runner import StageRunner

_MIN_POSES_FOR_RGBD_OFFSET = 2
_MAX_COMPETITOR_ROUNDS = 3
"""A competitor that wins gets competitors of its own in the next round."""


class HypothesisPool:
    """Accumulates the refined hypotheses of a frame.

    Attributes:
        hypotheses: All hypotheses. A competitor follows the other hypotheses of its candidate.
        best_hypotheses: Those that survive non-maximum suppression.
        refined_candidates: The indices of the candidates of which a hypothesis was refined.
    """

    def __init__(self, runner: StageRunner, plausible_logit: float) -> None:
        self._runner = runner
        self._plausible_logit = plausible_logit
        self._initial_hypotheses: list[InitialHypothesis] = []
        self._competitor_poses: list[Pose] = []
        self._checked_poses: set[Pose] = set()
        self._continued_poses: set[Pose] = set()
        self._competition_cache: CompetitionCache = {}
        self._rgbd_offset: np.ndarray | float = 0
        self.hypotheses: list[RefinedHypothesis] = []
        self.best_hypotheses: list[RefinedHypothesis] = []
        self.refined_candidates: set[int] = set()

    def list_plausible(self) -> list[RefinedHypothesis]:
        """List the best hypotheses whose logits are high enough to justify further work."""
        return [hypothesis for hypothesis in self.best_hypotheses if hypothesis.logit > self._plausible_logit]

    def add_hypotheses(self, hypotheses: Sequence[RefinedHypothesis]) -> None:
        """Add `hypotheses` as they are, and update `best_hypotheses`."""
        if not hypotheses:
            return
        for hypothesis in hypotheses:
            self.hypotheses.insert(self._find_insertion_index(hypothesis), hypothesis)
        self.best_hypotheses = suppress_overlapping_hypotheses(self.hypotheses, self._competition_cache)

    def refine_hypotheses(self, hypotheses: Sequence[InitialHypothesis]) -> None:
        """Refine `hypotheses` in one batch, and add the results."""
        self.add_hypotheses(self._runner.refine_hypotheses(hypotheses, self._rgbd_offset))
        self._initial_hypotheses += hypotheses
        self.refined_candidates.update(hypothesis.candidate_index for hypothesis in hypotheses)

    def refine_competitors(self) -> None:
        """Refine the competitors of each plausible hypothesis, unless an equivalent one has been refined."""
        for _ in range(_MAX_COMPETITOR_ROUNDS):
            competitors = [
                each for hypothesis in self.list_plausible() for each in self._create_competitors(hypothesis)
            ]
            competitors += self._continue_unconverged_hypotheses()
            if not competitors:
                return
            self.refine_hypotheses(competitors)

    def find_rgbd_offset(self) -> np.ndarray | None:
        """Return the (2,) color-depth misregistration on which several poses agree, or None."""
        plausible = [hypothesis for hypothesis in self.list_plausible() if hypothesis.pose.verified]
        if len(plausible) < _MIN_POSES_FOR_RGBD_OFFSET:
            return None
        offset_logits = np.array([hypothesis.rgbd_offset_logits for hypothesis in plausible])
        distance_diameters = max(hypothesis.center[2] / hypothesis.pose.object.diameter for hypothesis in plausible)
        return estimate_rgbd_offset(offset_logits, distance_diameters)

    def apply_rgbd_offset(self, rgbd_offset: np.ndarray) -> None:
        """Replace all hypotheses by refining their initial poses again with `rgbd_offset`."""
        hypotheses = self._runner.refine_hypotheses(self._initial_hypotheses, rgbd_offset)
        self._rgbd_offset = rgbd_offset
        self.hypotheses = []
        self.best_hypotheses = []
        self.add_hypotheses(hypotheses)

    def _create_competitors(self, hypothesis: RefinedHypothesis) -> list[InitialHypothesis]:
        source = hypothesis.pose
        if source in self._checked_poses:
            return []
        self._checked_poses.add(source)
        poses = [
            *generate_near_symmetric_poses(source),
            *generate_face_symmetric_poses(source),
            *generate_partial_fit_poses(hypothesis),
        ]
        if not poses:
            return []
        known_poses = [*(other.pose for other in self.hypotheses), *self._competitor_poses]
        poses = [pose for pose in poses if not contains_equivalent_pose(known_poses, pose)]
        self._competitor_poses += poses
        object_index = self._runner.get_object_index(source.object_id)
        return [InitialHypothesis.from_competitor(pose, hypothesis.candidate_index, object_index) for pose in poses]

    def _continue_unconverged_hypotheses(self) -> list[InitialHypothesis]:
        """Restart each plausible hypothesis that may be unconverged, unless a decisive pose explains its surface.

        A correct pose that stops short of convergence can rank below a partial fit.
        """
        decisive = [hypothesis for hypothesis in self.best_hypotheses if hypothesis.logit >= MAX_LOGIT]
        continued = []
        for hypothesis in self.hypotheses:
            pose = hypothesis.pose
            if not self._plausible_logit < hypothesis.logit < MAX_LOGIT or pose in self._continued_poses:
                continue
            self._continued_poses.add(pose)
            distance = min((math.dist(each.center, hypothesis.center) for each in decisive), default=math.inf)
            if distance > SAME_CROP_DISTANCE * pose.object.diameter and may_be_unconverged(pose):
                object_index = self._runner.get_object_index(pose.object_id)
                continued.append(InitialHypothesis.from_pose(pose, hypothesis.candidate_index, object_index))
        return continued

    def _find_insertion_index(self, hypothesis: RefinedHypothesis) -> int:
        """Keep a competitor adjacent to its source, because score fitting compares consecutive hypotheses."""
        if hypothesis.inherits_features:
            for index in range(len(self.hypotheses), 0, -1):
                if self.hypotheses[index - 1].candidate_index == hypothesis.candidate_index:
                    return index
        return len(self.hypotheses)
