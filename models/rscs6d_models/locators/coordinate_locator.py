"""Pose hypotheses from predicted object coordinates and guided RANSAC."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..geometry.crop import CROP_SPAN, Crop, CropFrame
from ..geometry.image_sampling import FrameBatch
from ..geometry.object_geometry import ANCHOR_COUNT, ObjectGeometry, gather_per_object
from ..networks.coordinate_net import CROP_SIZE, EMBEDDING_SIZE, CropFeatures, KeypointNet
from ..scoring.confidence import Scorer
from ..scoring.feature_layout import HYPOTHESIS_FEATURE_COUNT, HYPOTHESIS_FEATURE_NAMES, split_signed_deviation
from ..solvers.ransac import HYPOTHESIS_COUNT, KEYPOINT_COUNT, OUTLIER_LIKELIHOOD, Correspondences, Ransac
from ..tensor_ops import gather_pixels
from .hypotheses import MAX_MASK_AREA_RATIO, Hypotheses, compute_mask_sharpness
from .keypoints import KeypointSampling, generate_pixel_priorities, rank_keypoint_pixels

MASK_PIXEL_COUNT = (CROP_SIZE // 2) ** 2
MAX_POINT_COORDINATE = 2
"""Keypoints are clamped to this range around the crop's origin, in diameters."""
MIN_SAMPLING_WEIGHT = 1e-8
MAX_OBJECTNESS_LOGIT = 4
EMBEDDING_FREQUENCY_STD = 7
"""Of the initial anchor embeddings, in radians per diameter."""
EMBEDDING_PHASE_RANGE = 7
EMBEDDING_AMPLITUDE = 0.4


class CoordinateLocator(nn.Module):
    """Segments each candidate's crop, predicts object coordinates at its keypoints, and solves for poses."""

    requires_depth = True
    pixel_priorities: Tensor

    def __init__(
        self,
        object_count: int,
        keypoint_sampling: KeypointSampling,
        net: KeypointNet,
        ransac: Ransac,
        noise_by_pixel: bool,
    ) -> None:
        super().__init__()
        self.keypoint_sampling = keypoint_sampling
        self.noise_by_pixel = noise_by_pixel
        self.net = net
        self.ransac = ransac
        self.scorer = Scorer(HYPOTHESIS_FEATURE_COUNT, object_count)
        self.register_buffer("pixel_priorities", generate_pixel_priorities(MASK_PIXEL_COUNT))

    def forward(
        self,
        geometry: ObjectGeometry,
        frames: FrameBatch,
        centers: Tensor,
        object_indices: Tensor,
        detection_scores: Tensor,
    ) -> Hypotheses:
        """Estimate `HYPOTHESIS_COUNT` poses per candidate. See `Model.locate_objects` for the arguments."""
        crop_frame = CropFrame.from_centers(centers[:, :, None], gather_per_object(geometry.diameter, object_indices))
        crop, crop_features = self.extract_features(crop_frame, frames, object_indices)
        mask = crop_features.mask.sigmoid()
        keypoint_indices = self.select_keypoints(crop, (mask > 0.5).float(), self.pixel_priorities)
        points = gather_pixels(crop.points, keypoint_indices)
        keypoints = self.net.predict_keypoints(crop_features, keypoint_indices, points)

        mask_weights = gather_pixels(mask.square() * crop.valid, keypoint_indices)[:, 0]
        weights = (mask_weights * keypoints.sampling_logits.sigmoid()).clamp(min=MIN_SAMPLING_WEIGHT)
        correspondences = Correspondences(
            points=points.clamp(-MAX_POINT_COORDINATE, MAX_POINT_COORDINATE),
            log_probabilities=self.net.compute_log_probabilities(keypoints.embeddings, object_indices),
            weights=weights,
            object_indices=object_indices,
            distance=crop_frame.compute_distance(),
        )
        noise_columns = self._find_noise_columns(keypoint_indices) if self.noise_by_pixel else None
        R, t = self.ransac(geometry, correspondences, noise_columns)

        log_scale = _average_over_keypoints(keypoints.log_scale, weights)
        features = _stack_features(
            self._compute_pose_features(geometry, correspondences, R, t)
            | _compute_mask_features(geometry, mask, object_indices)
            | _compute_candidate_features(detection_scores, crop_features.objectness_logit, log_scale)
        )
        logits = self.scorer(features, object_indices[:, None])
        return Hypotheses(crop_frame.to_camera_poses(R, t), features, logits, crop_features.mask, keypoint_indices)

    def initialize_anchor_embeddings(self, geometry: ObjectGeometry) -> None:
        """Set the embeddings to random Fourier features of the anchors' positions.

        Neighboring anchors then start with similar embeddings, so that training on one generalizes to the others.
        """
        frequencies = torch.randn(EMBEDDING_SIZE, 3) * EMBEDDING_FREQUENCY_STD
        phases = torch.rand(EMBEDDING_SIZE, 1) * EMBEDDING_PHASE_RANGE
        self.net.anchor_embeddings.data = EMBEDDING_AMPLITUDE * (frequencies @ geometry.anchors + phases).sin()

    def extract_features(
        self, crop_frame: CropFrame, frames: FrameBatch, object_indices: Tensor
    ) -> tuple[Crop, CropFeatures]:
        """Run the network on each candidate's crop.

        Returns:
            The crop at the resolution of the network's finest features, and the features.
        """
        crop = crop_frame.sample_crop(frames, CROP_SIZE)
        return crop.downsample_by_two(), self.net(crop.compute_features(), object_indices)

    def select_keypoints(self, crop: Crop, mask: Tensor, pixel_priorities: Tensor) -> Tensor:
        """Select (b, KEYPOINT_COUNT) flat pixel indices from `mask`, then from outside it if it has too few."""
        ranks = rank_keypoint_pixels(crop, mask, self.keypoint_sampling)
        return (ranks + pixel_priorities).topk(KEYPOINT_COUNT, dim=1).indices

    def _find_noise_columns(self, keypoint_indices: Tensor) -> Tensor:
        """Find (b, n) columns of RANSAC's keypoint noise that depend only on each keypoint's pixel."""
        pixel_ranks = (self.pixel_priorities * MASK_PIXEL_COUNT).round().long()
        return F.embedding(keypoint_indices, pixel_ranks[:, None] % KEYPOINT_COUNT)[..., 0]

    def _compute_pose_features(
        self, geometry: ObjectGeometry, correspondences: Correspondences, R: Tensor, t: Tensor
    ) -> dict[str, Tensor]:
        log_likelihood, inlier_fraction = self.ransac.score_hypotheses(geometry, correspondences, R, t)
        # The log-likelihood that the network expects of the true pose is lower for symmetric objects and for
        # featureless views.
        collision_probability = (2 * correspondences.log_probabilities).clamp(min=-30).exp().sum(2)
        expected_log_likelihood = _average_over_keypoints(
            (OUTLIER_LIKELIHOOD + ANCHOR_COUNT * collision_probability).log(), correspondences.weights
        )
        return {
            "log_likelihood": log_likelihood,
            "excess_log_likelihood": log_likelihood - expected_log_likelihood,
            "relative_log_likelihood": log_likelihood - log_likelihood.amax(1, keepdim=True),
            "inlier_fraction": inlier_fraction,
        }


def _compute_mask_features(geometry: ObjectGeometry, mask: Tensor, object_indices: Tensor) -> dict[str, Tensor]:
    mask = mask.flatten(1)
    mask_area = (mask.sum(1, keepdim=True) + 1e-3) * (2 * CROP_SPAN / CROP_SIZE) ** 2
    area_ratio = mask_area / gather_per_object(geometry.silhouette_area, object_indices)[:, 0]
    return {
        "mask_area_ratio": area_ratio.clamp(max=MAX_MASK_AREA_RATIO),
        "mask_sharpness": compute_mask_sharpness(mask)[:, None],
    }


def _compute_candidate_features(
    detection_scores: Tensor, objectness_logit: Tensor, log_scale: Tensor
) -> dict[str, Tensor]:
    negative_log_scale, positive_log_scale = split_signed_deviation(log_scale).split(1, dim=1)
    return {
        "detection_score": detection_scores[:, None],
        "objectness_logit": objectness_logit.flatten(1).clamp(-MAX_OBJECTNESS_LOGIT, MAX_OBJECTNESS_LOGIT),
        "negative_log_scale": negative_log_scale,
        "positive_log_scale": positive_log_scale,
    }


def _stack_features(features: dict[str, Tensor]) -> Tensor:
    """Stack named (b, 1 or HYPOTHESIS_COUNT) features in the scorer's order."""
    return torch.stack([features[name].expand(-1, HYPOTHESIS_COUNT) for name in HYPOTHESIS_FEATURE_NAMES], 2)


def _average_over_keypoints(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum(1, keepdim=True) / weights.sum(1, keepdim=True)
