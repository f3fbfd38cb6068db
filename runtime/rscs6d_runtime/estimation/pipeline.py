"""The search in one frame: which candidates are located in each pass, and which of their hypotheses are refined."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from ..errors import InputError
from ..pose import Pose, Rejection, RejectionReason
from .candidate_selection import (
    RankedCandidates,
    group_neighboring_candidates,
    may_have_missed_instances,
    select_color_only_candidates,
    select_distinct_hypotheses,
    select_secondary_candidates,
    select_uncertain_hypotheses,
)
from .competitors import contains_equivalent_pose, generate_near_symmetric_poses, list_untested_similar_objects
from .hypotheses import Detections, InitialHypothesis, LocatedBatch, RefinedHypothesis, logit_to_probability
from .hypothesis_pool import HypothesisPool
from .nms import compute_relative_add
from .priors import PosePrior, find_detection_score
from .search_thresholds import SearchThresholds
from .stage_runner import DeadlineError, StageRunner
from .unexplained_cells import select_unexplained_cells

_PRIMARY_FEATURE_INDEX = 0
"""The hypothesis feature that measures the quality of the fit."""
_NO_CANDIDATES = np.zeros(0, int)


class FramePipeline:
    """The state of the search in one frame. Any method that runs a stage may raise `DeadlineError`.

    Attributes:
        runner: Runs the stages on the frame.
        pool: The hypotheses so far.
        detections: The candidates. Set it before a search, which appends to it.
        checked_hypotheses: The best hypotheses as of the last time at which all their competitors had been tested.
        truncated: Whether a limit on the candidate count or on the time ended the search early.
    """

    def __init__(self, runner: StageRunner, thresholds: SearchThresholds, refinement: bool, center_step: float) -> None:
        self._center_step = center_step
        self._thresholds = thresholds
        self._refinement = refinement
        # By candidate index: the best hypothesis of a pass that had none worth refining, and the logit that it missed.
        self._unrefined: dict[int, tuple[RefinedHypothesis, float]] = {}
        self._priors_by_candidate: dict[int, PosePrior] = {}
        self._max_residuals: dict[int, float] = {}  # By candidate index.
        self._crops: list[tuple[int, list[float]]] = []  # The object id and the center of each located row.
        self._diameters = np.array([info.diameter for info in runner.objects])
        self.runner = runner
        self.pool = HypothesisPool(runner, thresholds.plausible_logit)
        self.detections = Detections(np.zeros((0, 3), np.float32), np.zeros(0, np.int32), np.zeros(0, np.float32))
        self.checked_hypotheses: list[RefinedHypothesis] = []
        self.truncated = False

    @contextmanager
    def stop_at_deadline(self) -> Iterator[None]:
        """Exit the context and set `truncated` when the runner's deadline is reached."""
        try:
            yield
        except DeadlineError:
            self.truncated = True
            self.runner.deadline = -math.inf  # No later stage may complete the interrupted group's checks in part.

    def search_candidates(self, ranked: RankedCandidates) -> None:
        """Locate and refine the `ranked` candidates.

        Under a deadline, each group of neighbors is completed before the next starts, so that there are early results.
        """
        self.truncated = ranked.truncated
        primary, secondary = ranked.primary, ranked.secondary
        if not self.runner.has_depth:
            primary, secondary = select_color_only_candidates(self.detections, ranked), _NO_CANDIDATES
        if self.runner.deadline == math.inf:
            self._search_group(primary, secondary)
        else:
            for group in group_neighboring_candidates(self.detections, primary, self._diameters):
                self._search_group(group, _NO_CANDIDATES)
            for group in group_neighboring_candidates(self.detections, secondary, self._diameters):
                self._search_group(_NO_CANDIDATES, group)
        if self._refinement and may_have_missed_instances(self.detections, self.pool.best_hypotheses, self._thresholds):
            self._search_unexplained_cells()

    def search_priors(self, priors: Sequence[PosePrior], min_detection_score: float) -> None:
        """Make a candidate of each prior, and refine the prior together with that candidate's hypotheses.

        A prior that the search has already reached is skipped: a second attempt could only overturn a rejection.

        Args:
            priors: The expected poses.
            min_detection_score: The detection score of a prior, unless the detector gave a higher one there.
        """
        judged_poses = [hypothesis.pose for hypothesis in self.pool.best_hypotheses]
        first_index = len(self.detections.scores)
        for prior in priors:
            if prior.center[2] > 0 and not contains_equivalent_pose(judged_poses, self._wrap_prior(prior)):
                diameter = self.runner.objects[prior.object_index].diameter
                score = max(find_detection_score(self.detections, prior, diameter), min_detection_score)
                candidate_index = len(self.detections.scores)
                self._priors_by_candidate[candidate_index] = prior
                self._max_residuals[candidate_index] = prior.max_residual
                self.detections = self.detections.append_candidate(prior.center, prior.object_index, score)
        self._search_group(np.arange(first_index, len(self.detections.scores)), _NO_CANDIDATES)

    def refine_tracked_poses(self, poses: Sequence[Pose]) -> None:
        """Refine `poses` and their near-symmetric competitors in one batch, with their earlier hypothesis features."""
        if not all(np.isfinite(pose.T_camera_object).all() for pose in poses):
            raise InputError("A prior's T_camera_object contains NaN or infinity. Pass poses from the estimator.")
        hypotheses = []
        for index, pose in enumerate(poses):
            object_index = self.runner.get_object_index(pose.object_id)
            hypotheses.append(InitialHypothesis.from_pose(pose, index, object_index))
            competitors = generate_near_symmetric_poses(pose)
            hypotheses += [InitialHypothesis.from_competitor(each, index, object_index) for each in competitors]
        self.pool.refine_hypotheses([replace(hypothesis, instance_mask=None) for hypothesis in hypotheses])
        self._update_checked_hypotheses()

    def compensate_rgbd_offset(self) -> None:
        """If several poses agree on a color-depth misregistration, refine every hypothesis again with it."""
        rgbd_offset = self.pool.find_rgbd_offset()
        if rgbd_offset is None:
            return
        self.checked_hypotheses = []
        self.pool.apply_rgbd_offset(rgbd_offset)
        self.pool.refine_competitors()
        self._update_checked_hypotheses()

    def list_unrefined_rejections(self) -> list[Rejection]:
        """List the candidates that had no hypothesis worth refining in any pass."""
        return [
            Rejection(
                pose=hypothesis.pose,
                reason=RejectionReason.LOW_HYPOTHESIS_SCORE,
                value=hypothesis.pose.score,
                threshold=logit_to_probability(min_logit),
            )
            for candidate_index, (hypothesis, min_logit) in self._unrefined.items()
            if candidate_index not in self.pool.refined_candidates
        ]

    def _search_group(self, primary: np.ndarray, secondary: np.ndarray) -> None:
        """Run every pass on these candidates, and then update `checked_hypotheses`."""
        # Pass 1: the primary candidates.
        self._run_pass([], primary)
        # Pass 2: the uncertain primary candidates again, and the secondary candidates that may add an instance.
        best_hypotheses = self.pool.best_hypotheses
        selected = select_secondary_candidates(self.detections, best_hypotheses, secondary, self._thresholds)
        self._run_pass(self._select_uncertain(primary), selected)
        # Pass 3: the uncertain secondary candidates again.
        self._run_pass(self._select_uncertain(secondary), _NO_CANDIDATES)
        # Pass 4: similar objects at the plausible poses.
        self._run_pass([], self._append_similar_objects())
        self._update_checked_hypotheses()

    def _update_checked_hypotheses(self) -> None:
        self.checked_hypotheses = [
            hypothesis
            for hypothesis in self.pool.best_hypotheses
            if not hypothesis.pose.residual > self._max_residuals.get(hypothesis.candidate_index, math.inf)  # Or NaN.
        ]

    def _search_unexplained_cells(self) -> None:
        """Make candidates of the foreground that no pose explains, in rounds, for as long as they yield poses."""
        thresholds = self._thresholds
        cell_votes = self.detections.cell_votes
        pose_count = -1
        for _ in range(thresholds.max_cell_rounds):
            explaining = [each for each in self.pool.best_hypotheses if each.logit >= thresholds.explaining_logit]
            if cell_votes is None or len(explaining) <= pose_count:
                return
            pose_count = len(explaining)
            crop_centers = [center for _, center in self._crops]
            first_index = len(self.detections.scores)
            for center, object_index in select_unexplained_cells(
                cell_votes, self._diameters, explaining, crop_centers, thresholds.cells_per_round
            ):
                similar_ids = self.runner.objects[object_index].similar_object_ids
                for index in (object_index, *map(self.runner.get_object_index, similar_ids)):
                    self.detections = self.detections.append_candidate(center, index, thresholds.cell_detection_score)
            if len(self.detections.scores) == first_index:
                return
            self._search_group(np.arange(first_index, len(self.detections.scores)), _NO_CANDIDATES)

    def _select_uncertain(self, eligible_candidates: np.ndarray) -> list[RefinedHypothesis]:
        if not (self._refinement and self.runner.has_depth and len(eligible_candidates)):
            return []
        unrefined = [hypothesis for hypothesis, _ in self._unrefined.values()]
        eligible = set(eligible_candidates.tolist())
        best_hypotheses = self.pool.best_hypotheses
        return select_uncertain_hypotheses(self.detections, best_hypotheses, unrefined, eligible, self._thresholds)

    def _append_similar_objects(self) -> np.ndarray:
        """Append a candidate for each similar object that is untested at a plausible pose, and return their indices."""
        first_index = len(self.detections.scores)
        for hypothesis in self.pool.list_plausible() if self._refinement else ():
            score = self.detections.scores[hypothesis.candidate_index]
            for object_id in list_untested_similar_objects(hypothesis, self._crops):
                object_index = self.runner.get_object_index(object_id)
                self.detections = self.detections.append_candidate(hypothesis.center, object_index, score)
        return np.arange(first_index, len(self.detections.scores))

    def _run_pass(self, uncertain: Sequence[RefinedHypothesis], new_candidates: np.ndarray) -> None:
        """Locate `uncertain` from their own centers and `new_candidates` from the detector's, and refine them."""
        if not (len(uncertain) or len(new_candidates)):
            return
        candidate_indices = np.array([*(hypothesis.candidate_index for hypothesis in uncertain), *new_candidates], int)
        new_centers = self.detections.centers[new_candidates]
        centers = np.array([*(hypothesis.center for hypothesis in uncertain), *new_centers], np.float32)
        if self._refinement and not self.runner.has_depth:
            candidate_indices, centers = self._recenter_candidates(candidate_indices, centers)
        if not len(candidate_indices):
            return
        located = self._locate_candidates(candidate_indices, centers)
        if self._refinement:
            self.pool.refine_hypotheses(self._select_hypotheses(located))
            self.pool.refine_competitors()
        else:
            self.pool.add_hypotheses([self._wrap_best_hypothesis(located, row) for row in range(len(centers))])

    def _recenter_candidates(self, candidate_indices: np.ndarray, centers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Run a preliminary locate pass, and return the candidates that pass it with their corrected centers.

        Without depth the detector's distance is inaccurate, so the first crop often has the wrong scale.
        """
        located = self._locate_candidates(candidate_indices, centers)
        rows = np.flatnonzero(self._filter_hypotheses(located, self._thresholds.min_recentering_logit).any(axis=1))
        columns = located.features[rows, :, _PRIMARY_FEATURE_INDEX].argmax(axis=1)
        return candidate_indices[rows], located.poses[rows, columns, :, 3]

    def _locate_candidates(self, candidate_indices: np.ndarray, centers: np.ndarray) -> LocatedBatch:
        if self._center_step:
            steps = self._center_step * self._diameters[self.detections.object_indices[candidate_indices], None]
            centers = (np.round(centers / steps) * steps).astype(np.float32)
        located = self.runner.locate_candidates(self.detections, candidate_indices, centers)
        object_ids = [self.runner.objects[index].id for index in located.object_indices]
        self._crops += zip(object_ids, centers.tolist(), strict=True)
        return located

    def _filter_hypotheses(self, located: LocatedBatch, min_logit: float) -> np.ndarray:
        """Return the mask of the hypotheses above `min_logit`, and record each candidate that has none."""
        is_above = located.logits > min_logit
        for row in np.flatnonzero(~is_above.any(axis=1)).tolist():
            hypothesis = self._wrap_best_hypothesis(located, row)
            self._unrefined[hypothesis.candidate_index] = (hypothesis, min_logit)
        return is_above

    def _select_hypotheses(self, located: LocatedBatch) -> list[InitialHypothesis]:
        """Gather the distinct hypotheses that are worth refining, and the priors of the candidates that have any."""
        is_above = self._filter_hypotheses(located, self._thresholds.min_hypothesis_logit)
        rows, columns = np.nonzero(is_above)
        object_indices = located.object_indices[rows]
        diameters = self._diameters[object_indices]
        is_distinct = select_distinct_hypotheses(
            located.poses[rows, columns], object_indices, diameters, located.logits[rows, columns]
        )
        hypotheses = list(map(located.get_hypothesis, rows[is_distinct], columns[is_distinct]))
        for row in np.flatnonzero(is_above.any(axis=1)).tolist():
            prior = self._priors_by_candidate.pop(located.candidate_indices[row], None)
            if prior is not None:
                sources = [located.get_hypothesis(row, column) for column in np.flatnonzero(is_above[row]).tolist()]
                hypotheses.append(self._inherit_nearest_features(prior, sources))
        return hypotheses

    def _inherit_nearest_features(self, prior: PosePrior, sources: Sequence[InitialHypothesis]) -> InitialHypothesis:
        """Make a hypothesis of `prior`, with the network's evidence for the nearest of its candidate's hypotheses."""
        pose = self._wrap_prior(prior)
        nearest = min(sources, key=lambda source: compute_relative_add(pose, self.runner.create_unrefined_pose(source)))
        return replace(nearest, T_camera_center=prior.T_camera_center, inherits_features=True)

    def _wrap_prior(self, prior: PosePrior) -> Pose:
        initial = InitialHypothesis(prior.T_camera_center, -1, prior.object_index, features=np.empty(0))
        return self.runner.create_unrefined_pose(initial)

    def _wrap_best_hypothesis(self, located: LocatedBatch, row: int) -> RefinedHypothesis:
        """Wrap the highest-logit hypothesis of one candidate, unrefined."""
        column = located.logits[row].argmax()
        logit = float(located.logits[row, column])
        initial = located.get_hypothesis(row, column)
        pose = self.runner.create_unrefined_pose(initial, logit)
        return RefinedHypothesis.from_unrefined_pose(pose, logit, initial.candidate_index)
