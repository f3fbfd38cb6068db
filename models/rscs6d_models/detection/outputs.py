"""The outputs that every detector passes to its locator."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from rscs6d_runtime.bundle.graph_inputs import CELL_SIZE

from ..geometry.camera_tensor import get_focal_lengths
from ..geometry.image_sampling import FrameBatch


class Candidates(NamedTuple):
    """A fixed number k of detections in one frame.

    Attributes:
        centers: (k, 3) in the camera frame, in meters.
        object_indices: (k,).
        detection_scores: (k,) probability that the object is present and well visible; 0 for a padding row.
        feature_map: (1, c, h/8, w/8). A segmentation network's class logits, with the background first, or a region
            detector's features.
        cell_votes: (1, 8, h/8, w/8), as `tensor_names.CELL_VOTES`; None for a detector that does not vote.
    """

    centers: Tensor
    object_indices: Tensor
    detection_scores: Tensor
    feature_map: Tensor
    cell_votes: Tensor | None = None


class DetectorMap(NamedTuple):
    """Class logits or features that cover a frame, at any resolution.

    Attributes:
        values: (frame_count, c, h, w).
        extent: (1 or frame_count, 2) width and height, in pixels from the top-left corner, that `values` covers.
    """

    values: Tensor
    extent: Tensor

    @classmethod
    def from_feature_map(cls, values: Tensor) -> "DetectorMap":
        """Wrap a (b, c, h/8, w/8) map for sampling at pixels of the detector input."""
        return cls(values, _compute_input_size(values))

    @classmethod
    def from_detector_output(cls, values: Tensor, frames: FrameBatch, focal_length: float) -> "DetectorMap":
        """Wrap a (b, c, h/8, w/8) map for sampling at pixels of `frames`.

        Args:
            values: The detector's feature map.
            frames: The frames that the detector input was resampled from.
            focal_length: The focal length of the detector input, in pixels.
        """
        return cls(values, _compute_input_size(values) * get_focal_lengths(frames.camera) / focal_length)

    def sample_at(self, pixels: Tensor) -> Tensor:
        """Sample the map bilinearly.

        Args:
            pixels: (b, 2, n). The b rows are divided among the frames in equal consecutive groups.

        Returns:
            (b, c, n) values.
        """
        normalized_pixels = (pixels + 0.5) * (2 / self.extent[..., None]) - 1
        grid = normalized_pixels.mT.reshape(self.values.shape[0], -1, pixels.shape[2], 2)
        samples = F.grid_sample(self.values, grid, padding_mode="border", align_corners=False)
        return samples.transpose(1, 2).flatten(0, 1)


def _compute_input_size(feature_map: Tensor) -> Tensor:
    """Compute the (1, 2) width and height in pixels that a (b, c, h/8, w/8) map covers, as values in the graph."""
    column_count = torch.ones_like(feature_map[0, 0, 0]).sum()
    row_count = torch.ones_like(feature_map[0, 0, :, 0]).sum()
    return torch.stack([column_count, row_count])[None] * CELL_SIZE
