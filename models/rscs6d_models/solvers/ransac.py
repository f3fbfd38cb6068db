"""Neural-guided RANSAC on keypoints and their object coordinates, with a fixed amount of computation.

Poses are `R` (b, h, 3, 3) and `t` (b, h, 3, 1), from the unit frame to the crop frame, where h counts hypotheses.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..geometry.object_geometry import ANCHOR_COUNT, ObjectGeometry, gather_per_object
from ..tensor_ops import compute_squared_distances, gather_rows
from .dsac import compute_soft_inliers
from .rigid import RigidSolver

KEYPOINT_COUNT = 128
MINIMAL_SET_COUNT = 48
SCORED_KEYPOINT_COUNT = 64
HYPOTHESIS_COUNT = 3
INLIER_THRESHOLD = 0.06
"""The distance of an inlier from the surface, in diameters."""
REFIT_STD = 1.2
"""Of the distance between a keypoint and its anchor, in anchor spacings."""
OUTLIER_LIKELIHOOD = 0.3
"""The likelihood of a keypoint that matches no anchor, relative to 1 for a uniform prediction."""
ANCHOR_TEMPERATURE = 0.6
"""Below 1, so that probable anchors are sampled more often than their predicted probability."""
SUFFICIENT_SQUARED_SEPARATION = 0.25
"""In diameters². A keypoint's sampling weight grows with its squared distance from its minimal set, up to this."""
DUPLICATE_ROTATION_TRACE = 2.73
"""The trace of a rotation by 30°. Two hypotheses whose relative rotation has a larger trace are duplicates."""
DUPLICATE_PENALTY = 100
MIN_LOG_RESPONSIBILITY = -30


class Correspondences(NamedTuple):
    """Keypoints, each with a distribution over the anchors of its object."""

    points: Tensor
    """(b, 3, n) in the crop frame."""
    log_probabilities: Tensor
    """(b, n, ANCHOR_COUNT)."""
    weights: Tensor
    """(b, n) weight of each keypoint in sampling and fitting."""
    object_indices: Tensor
    """(b,)."""
    distance: Tensor
    """(b, 1, 1) from the camera to the origin of the crop frame, in diameters."""

    def truncate_keypoints(self, count: int) -> "Correspondences":
        """Keep the first `count` keypoints."""
        return self._replace(
            points=self.points[..., :count],
            log_probabilities=self.log_probabilities[:, :count],
            weights=self.weights[:, :count],
        )


class CorrespondenceSample(NamedTuple):
    """One of the three keypoint-anchor pairs of each minimal set, with the distribution of its keypoint."""

    sampling_weights: Tensor
    """(b, 1 or h, n) unnormalized keypoint probabilities."""
    keypoint_indices: Tensor
    """(b, h)."""
    anchor_indices: Tensor
    """(b, h)."""


class SampledHypotheses(NamedTuple):
    """One pose for each minimal set."""

    R: Tensor
    t: Tensor
    samples: list[CorrespondenceSample]
    """The three pairs of the minimal sets."""


def generate_sampling_noise(hypothesis_count: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Generate noise for categorical sampling by argmax (the Gumbel-max trick), which exports to ONNX.

    Returns:
        keypoint_noise: (3, hypothesis_count, KEYPOINT_COUNT). `argmax(weights * keypoint_noise)` samples a keypoint.
        anchor_noise: (3, hypothesis_count, ANCHOR_COUNT). `argmax(logits + anchor_noise)` samples an anchor.
    """
    keypoint_variates = torch.empty(3, hypothesis_count, KEYPOINT_COUNT).exponential_(generator=generator)
    anchor_variates = torch.empty(3, hypothesis_count, ANCHOR_COUNT).exponential_(generator=generator)
    return 1 / keypoint_variates, -ANCHOR_TEMPERATURE * anchor_variates.log()


class Ransac(nn.Module):
    """RANSAC for keypoints that are measured in 3D. `pnp.PerspectiveRansac` adapts it to keypoints that are rays."""

    keypoint_noise: Tensor
    anchor_noise: Tensor

    def __init__(self, minimal_set_count: int = MINIMAL_SET_COUNT) -> None:
        super().__init__()
        self.solver = RigidSolver()
        # Stored noise makes the result a deterministic function of the frame.
        keypoint_noise, anchor_noise = generate_sampling_noise(minimal_set_count, torch.Generator().manual_seed(0))
        self.register_buffer("keypoint_noise", keypoint_noise)
        self.register_buffer("anchor_noise", anchor_noise)

    def forward(
        self, geometry: ObjectGeometry, correspondences: Correspondences, noise_columns: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return the HYPOTHESIS_COUNT best poses that differ by more than a symmetry, refitted to all keypoints.

        Args:
            geometry: Gives the anchors and the symmetries.
            correspondences: The n keypoints.
            noise_columns: (b, n) each keypoint's column of `keypoint_noise`; by default, its index.
        """
        keypoint_noise = self.keypoint_noise
        if noise_columns is not None:
            noise_table = keypoint_noise.flatten(0, 1).T
            keypoint_noise = F.embedding(noise_columns, noise_table).unflatten(2, (3, -1)).permute(2, 0, 3, 1)
        R, t, _ = self.sample_hypotheses(geometry, correspondences, keypoint_noise, self.anchor_noise)
        scores, _ = self.score_hypotheses(geometry, correspondences.truncate_keypoints(SCORED_KEYPOINT_COUNT), R, t)
        symmetries = geometry.symmetries.index_select(0, correspondences.object_indices)
        best_indices = _select_distinct_hypotheses(R, scores, symmetries)
        R = gather_rows(R.flatten(2), best_indices).unflatten(2, (3, 3))
        t = gather_rows(t.flatten(2), best_indices)[..., None]
        return self.refit_hypotheses(geometry, correspondences, R, t)

    def sample_hypotheses(
        self, geometry: ObjectGeometry, correspondences: Correspondences, keypoint_noise: Tensor, anchor_noise: Tensor
    ) -> SampledHypotheses:
        """Sample minimal sets with noise from `generate_sampling_noise`, and solve for the pose of each."""
        anchors = geometry.anchors.index_select(0, correspondences.object_indices)
        samples = self._sample_minimal_sets(geometry, correspondences, anchors, keypoint_noise, anchor_noise)
        source = _gather_minimal_sets(anchors, [sample.anchor_indices for sample in samples])
        target = _gather_minimal_sets(correspondences.points, [sample.keypoint_indices for sample in samples])
        target = self.lift_keypoints(source, target, correspondences.distance[:, None])
        R, t = self.solver.solve_kabsch(source, target, torch.ones(1, 3, device=source.device))
        return SampledHypotheses(R, t, samples)

    def score_hypotheses(
        self, geometry: ObjectGeometry, correspondences: Correspondences, R: Tensor, t: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Score poses by weighted means over the keypoints.

        Returns:
            log_likelihood: (b, h).
            inlier_fraction: (b, h).
        """
        likelihoods, inliers = self.compute_likelihoods(geometry, correspondences, R, t)
        weights = (correspondences.weights / correspondences.weights.sum(1, keepdim=True))[:, None]
        return ((OUTLIER_LIKELIHOOD + likelihoods).log() * weights).sum(2), (inliers * weights).sum(2)

    def refit_hypotheses(
        self, geometry: ObjectGeometry, correspondences: Correspondences, R: Tensor, t: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Run one expectation-maximization step, which assigns each keypoint to probable anchors close to it."""
        anchors = geometry.anchors.index_select(0, correspondences.object_indices)[:, None]
        points = correspondences.points[:, None]
        scale = 1 / (REFIT_STD * gather_per_object(geometry.anchor_spacing, correspondences.object_indices)[:, None])
        squared_distances = compute_squared_distances(R.mT @ (points - t) * scale, anchors * scale)
        coordinates, weights = compute_expected_coordinates(correspondences, anchors, squared_distances)
        return self.solver.solve_kabsch(coordinates, points, weights)

    def compute_likelihoods(
        self, geometry: ObjectGeometry, correspondences: Correspondences, R: Tensor, t: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Evaluate each keypoint under each pose.

        Returns:
            likelihoods: (b, h, n), relative to 1 for a uniform prediction.
            inliers: (b, h, n) soft inlier indicators.
        """
        object_points = R.mT @ (correspondences.points[:, None] - t)
        anchor_indices, surface_distances = geometry.find_nearest_anchors(correspondences.object_indices, object_points)
        inliers = compute_soft_inliers(surface_distances, INLIER_THRESHOLD)
        probabilities = correspondences.log_probabilities.gather(2, anchor_indices.mT).mT.exp()
        return ANCHOR_COUNT * probabilities * inliers, inliers

    def compute_distance_mismatch(self, anchor_distances: Tensor, keypoint_distances: Tensor) -> Tensor:
        """Compute the squared inconsistency between the distance of two anchors and that of two keypoints."""
        return (anchor_distances - keypoint_distances).square()

    def lift_keypoints(self, anchors: Tensor, points: Tensor, distance: Tensor) -> Tensor:
        """Return the 3D positions of (b, h, 3, 3) minimal sets of keypoints: `points`, since they are measured."""
        return points

    def _sample_minimal_sets(
        self,
        geometry: ObjectGeometry,
        correspondences: Correspondences,
        anchors: Tensor,
        keypoint_noise: Tensor,
        anchor_noise: Tensor,
    ) -> list[CorrespondenceSample]:
        """Sample three pairs in sequence, preferring widely separated keypoints and anchors of equal separation."""
        keypoint_squared_distances = compute_squared_distances(correspondences.points, correspondences.points)
        anchor_distances = compute_squared_distances(anchors, anchors).sqrt()
        mismatch_weight = 1 / gather_per_object(geometry.anchor_spacing, correspondences.object_indices).square()
        sampling_weights = correspondences.weights[:, None]
        samples = []
        distances_from_samples: list[tuple[Tensor, Tensor]] = []
        for pair_keypoint_noise, pair_anchor_noise in zip(keypoint_noise, anchor_noise, strict=True):
            keypoint_indices = (sampling_weights * pair_keypoint_noise).argmax(2)
            anchor_logits = gather_rows(correspondences.log_probabilities, keypoint_indices)
            for squared_to_keypoints, to_anchors in distances_from_samples:
                to_keypoint = squared_to_keypoints.gather(2, keypoint_indices[..., None]).sqrt()
                mismatch = self.compute_distance_mismatch(to_anchors, to_keypoint)
                anchor_logits = anchor_logits - mismatch * mismatch_weight
            anchor_indices = (anchor_logits + pair_anchor_noise).argmax(2)
            samples.append(CorrespondenceSample(sampling_weights, keypoint_indices, anchor_indices))

            squared_to_keypoints = gather_rows(keypoint_squared_distances, keypoint_indices)
            distances_from_samples.append((squared_to_keypoints, gather_rows(anchor_distances, anchor_indices)))
            sampling_weights = sampling_weights * squared_to_keypoints.clamp(max=SUFFICIENT_SQUARED_SEPARATION)
        return samples


def compute_expected_coordinates(
    correspondences: Correspondences, anchors: Tensor, squared_distances: Tensor
) -> tuple[Tensor, Tensor]:
    """Compute each keypoint's posterior mean object coordinate: the expectation step of a refit.

    Args:
        correspondences: The prior over the anchors, and the keypoint weights.
        anchors: (b, 1, 3, ANCHOR_COUNT).
        squared_distances: (b, h, n, ANCHOR_COUNT) from the keypoints to the anchors, in units of the variance.

    Returns:
        coordinates: (b, h, 3, n) in the unit frame.
        weights: (b, h, 1, n), small for a keypoint that is near no probable anchor.
    """
    log_responsibilities = correspondences.log_probabilities[:, None] - squared_distances * 0.5
    responsibilities = log_responsibilities.clamp(min=MIN_LOG_RESPONSIBILITY).exp()
    total = responsibilities.sum(3)[:, :, None]
    coordinates = anchors @ responsibilities.mT / total
    return coordinates, correspondences.weights[:, None, None] * total / (total + 3 / ANCHOR_COUNT)


def _gather_minimal_sets(points: Tensor, indices: list[Tensor]) -> Tensor:
    """Gather (b, h, 3, 3) minimal sets of (b, 3, n) `points` at three (b, h) tensors of `indices`."""
    return gather_rows(points.mT, torch.stack(indices, 2).flatten(1)).unflatten(1, (-1, 3)).mT


def _select_distinct_hypotheses(R: Tensor, scores: Tensor, symmetries: Tensor) -> Tensor:
    """Select (b, HYPOTHESIS_COUNT) indices greedily by score, penalizing duplicates of the earlier selections."""
    selected_indices = []
    for _ in range(HYPOTHESIS_COUNT):
        best_index = scores.argmax(1, keepdim=True)
        selected_indices.append(best_index)
        best_R = gather_rows(R.flatten(2), best_index).unflatten(2, (3, 3))
        traces = ((best_R.mT @ R).flatten(2) @ symmetries.mT).amax(2)
        scores = scores - DUPLICATE_PENALTY * (traces > DUPLICATE_ROTATION_TRACE)
    return torch.cat(selected_indices, 1)
