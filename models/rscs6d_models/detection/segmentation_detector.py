"""The `fast` model's detector: segmentation, center voting and proposal classification."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rscs6d_runtime.bundle.graph_inputs import CELL_SIZE

from ..geometry.crop import CropFrame
from ..geometry.image_sampling import FrameBatch, unpack_color_image
from ..geometry.object_geometry import ObjectGeometry, gather_per_object
from ..networks.pidnet import PIDNet
from ..tensor_ops import compute_image_gradients, compute_safe_reciprocal
from .cell_grid import (
    compute_cell_rays,
    compute_class_probabilities,
    compute_quadrant_inverse_depths,
    undistort_centers,
)
from .center_voting import VOTING_CHANNEL_COUNT, CellPredictions, propose_centers
from .families import ObjectFamilies
from .nms import apply_center_nms
from .outputs import Candidates
from .proposal_classifier import THUMBNAIL_SIZE, ProposalClassifier

INPUT_CHANNELS = 8
HEAD_WIDTH = 32
NMS_RADIUS = 0.22
"""In diameters."""
REFERENCE_DISTANCE = 5
"""The distance, in diameters, at which the log-depth channel is 0."""
COLOR_GAIN = 4
COLOR_OFFSET = 2.4
"""With `COLOR_GAIN`, normalizes the square root of the color."""


class SegmentationDetector(nn.Module):
    """A PIDNet classifies each cell of the detector input and regresses the offset to its object's center.

    Cells whose votes agree form a proposal, and a `ProposalClassifier` scores a thumbnail of each proposal.
    """

    def __init__(self, object_count: int, focal_length: float, family_representatives: Sequence[int]) -> None:
        super().__init__()
        self.focal_length = focal_length
        self.families = ObjectFamilies(family_representatives or range(object_count))
        self.width = 8 if self.families.family_count <= 2 else 16
        output_channels = object_count + 1 + VOTING_CHANNEL_COUNT
        self.net = PIDNet(INPUT_CHANNELS, output_channels, self.width, block_counts=(1, 1), head_width=HEAD_WIDTH)
        self.proposal_classifier = ProposalClassifier(object_count)

    def forward(
        self,
        geometry: ObjectGeometry,
        frames: FrameBatch,
        rows: Tensor,
        columns: Tensor,
        search_region: Tensor,
        object_mask: Tensor,
    ) -> Candidates:
        """Detect candidates in one frame. See `Model.detect_objects` for the arguments."""
        color, depth = frames.sample_detector_input(rows, columns)
        input_features = self.compute_input_features(geometry, color, depth)
        cells = CellPredictions.from_output(self.net(input_features).output, depth)
        z = cells.select_depth()
        rays = compute_cell_rays(frames, rows, columns)
        class_mask = self.families.select_representatives(object_mask)
        probabilities = compute_class_probabilities(geometry, cells.class_logits, z, search_region, class_mask)
        proposals, object_indices, is_proposed, votes = propose_centers(geometry, probabilities, cells.offsets, rays, z)
        centers, scores = self._classify_proposals(geometry, frames, proposals, object_indices)
        scores = apply_center_nms(geometry, centers, object_indices, scores * is_proposed, NMS_RADIUS)
        centers, object_indices, scores = self.families.expand_candidates(centers, object_indices, scores)
        cell_votes = _stack_cell_votes(frames, probabilities, rays, z, votes)
        return Candidates(centers, object_indices.int(), scores, cells.class_logits, cell_votes)

    def compute_input_features(self, geometry: ObjectGeometry, color: Tensor, depth: Tensor) -> Tensor:
        """Compute the network's input from (b, h, w) packed color and depth.

        Returns:
            (b, INPUT_CHANNELS, h, w): color, depth validity, log-depth, its x and y gradients, and the depth relative
            to the local minimum.
        """
        mean_diameter = geometry.diameter.mean()
        color = unpack_color_image(color)
        depth = depth[:, None]
        valid = depth.sign()
        log_depth = (depth / (REFERENCE_DISTANCE * mean_diameter)).clamp(1e-2, 10.0).log()
        gradient_x, gradient_y = compute_image_gradients(log_depth * (self.focal_length / 2), valid)
        local_min_depth = compute_safe_reciprocal(F.max_pool2d(compute_quadrant_inverse_depths(depth[:, 0]), 6, 2, 2))
        local_min_depth = F.interpolate(local_min_depth, scale_factor=CELL_SIZE, mode="bilinear")
        relative_depth = (depth - local_min_depth) / mean_diameter * valid
        shape_features = torch.cat([gradient_x, gradient_y, relative_depth], 1).tanh()
        return torch.cat([color.sqrt() * COLOR_GAIN - COLOR_OFFSET, valid, log_depth * valid, shape_features * 2], 1)

    def _classify_proposals(
        self, geometry: ObjectGeometry, frames: FrameBatch, proposals: Tensor, object_indices: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Compute the corrected (k, 3) centers and the (k,) probabilities of (1, 3, k) proposals."""
        centers = undistort_centers(frames, proposals).permute(2, 1, 0)
        crop_frame = CropFrame.from_centers(centers, gather_per_object(geometry.diameter, object_indices))
        thumbnails = crop_frame.sample_crop(frames, THUMBNAIL_SIZE).compute_features()
        logits, center_offsets = self.proposal_classifier(thumbnails, object_indices)
        return crop_frame.to_camera_points(center_offsets)[..., 0], logits.sigmoid()


def _stack_cell_votes(frames: FrameBatch, probabilities: Tensor, rays: Tensor, z: Tensor, votes: Tensor) -> Tensor:
    """Stack the channels of `tensor_names.CELL_VOTES`. The arguments are those and a result of `propose_centers`."""
    max_probabilities, object_indices = probabilities.max(1, keepdim=True)
    surface_points = F.pad(rays, (0, 0, 0, 1), value=1) * z.flatten(2)
    points = undistort_centers(frames, torch.cat([surface_points, votes]))
    return torch.cat([max_probabilities, object_indices.float(), points.reshape(1, 6, *z.shape[2:])], 1)
