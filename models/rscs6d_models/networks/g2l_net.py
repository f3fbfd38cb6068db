"""The pose network of RSCS6D, which uses the layers of G2L-Net (Chen et al., 2020)."""

from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ..mixed_precision import use_mixed_precision
from ..tensor_ops import encode_one_hot

MIN_CLASS_COUNT = 16
"""The length of the one-hot class vector, unless there are more objects."""
MIN_WIDTH = 32
CORNER_COUNT = 8
HEAD_DROPOUT = 0.2
CORRECTION_DROPOUT = 0.3
TRANSLATION_OUTPUT_GAIN = 0.1
CORNER_OUTPUT_GAIN = 0.3
CORRECTION_OUTPUT_GAIN = 0.03


class G2LPredictions(NamedTuple):
    """The outputs of `G2LNet`. Lengths are in diameters."""

    center: Tensor
    """(b, 3, 1) center of the object."""
    vectors: Tensor
    """(b, 8, 3, n) direction from each point to each corner of the rotated bounding box."""
    corners: Tensor
    """(b, 3, 8) corners of the rotated bounding box."""
    corrections: Tensor
    """(b, 3, 8) residuals to add to the box's corners under the rotation that was fitted to `corners`."""


def build_point_mlp(*widths: int, final_relu: bool = True) -> nn.Sequential:
    """Build a shared per-point MLP: a 1×1 convolution, BatchNorm and ReLU between each two consecutive `widths`."""
    layers: list[nn.Module] = []
    for in_channels, out_channels in pairwise(widths):
        layers += [nn.Conv2d(in_channels, out_channels, 1), nn.BatchNorm2d(out_channels), nn.ReLU()]
    return nn.Sequential(*(layers if final_relu else layers[:-1]))


class ConcatConv(nn.Module):
    """A 1×1 convolution of concatenated inputs, with BatchNorm and ReLU, computed as one convolution for each input.

    The sum of the convolutions is exact, and an input that is common to all points is multiplied only once.
    """

    def __init__(self, input_widths: list[int], out_channels: int) -> None:
        super().__init__()
        self.projections = nn.ModuleList(
            nn.Conv2d(width, out_channels, 1, bias=index == 0) for index, width in enumerate(input_widths)
        )
        self.norm = nn.BatchNorm2d(out_channels)

    def forward(self, *inputs: Tensor) -> Tensor:
        """Apply the layer. Pass the 1×1 `inputs` first, so that they are summed before they broadcast over points."""
        first, *others = (projection(x) for projection, x in zip(self.projections, inputs, strict=True))
        return self.norm(sum(others, first)).relu()


class G2LNet(nn.Module):
    """Regresses an object's center and bounding-box corners. Each width is the paper's divided by `width_divisor`."""

    def __init__(self, object_count: int, width_divisor: int = 1) -> None:
        super().__init__()
        self.class_count = max(object_count, MIN_CLASS_COUNT)
        w64, w128, w256, w512, w1024 = (max(width // width_divisor, MIN_WIDTH) for width in (64, 128, 256, 512, 1024))
        box_width = 3 * CORNER_COUNT

        self.translation_encoder = build_point_mlp(3, w128, w256, w512, final_relu=False)
        self.translation_fusion = ConcatConv([w512, self.class_count], w256)
        self.translation_head = _build_regression_head([w256, w128], 3, final_relu=False)

        self.encoder1 = build_point_mlp(3, w64, w64)
        self.encoder2 = build_point_mlp(w64, w64, w128)
        self.encoder3 = build_point_mlp(w128, w1024, final_relu=False)
        feature_widths = [w1024, self.class_count, w64 + w128 + w1024]
        self.vector_fusion = ConcatConv(feature_widths, w512)
        self.vector_head = _build_regression_head([w512, w256, w128, w128], box_width)

        self.corner_fusion = ConcatConv([*feature_widths, box_width], w1024)
        self.corner_encoder = build_point_mlp(w1024, w512, w256)
        self.corner_head = _build_regression_head([w256, w256, w128, w128], box_width)

        self.correction_dropout = nn.Dropout(CORRECTION_DROPOUT)
        self.correction_fusion = ConcatConv(feature_widths, w256)
        self.correction_encoder = build_point_mlp(w256, w128, final_relu=False)
        self.correction_head = nn.Conv2d(w128, box_width, 1)

    @use_mixed_precision
    def forward(self, points: Tensor, object_indices: Tensor) -> G2LPredictions:
        """Predict from (b, 3, n, 1) crop-frame `points`, in diameters."""
        one_hot = encode_one_hot(object_indices, self.class_count)
        centroid = points.mean(2, keepdim=True)
        hidden = self.translation_fusion(_max_pool_points(self.translation_encoder(points - centroid)), one_hot)
        center = centroid + TRANSLATION_OUTPUT_GAIN * self.translation_head(hidden)

        level1 = self.encoder1(points - center.detach())
        level2 = self.encoder2(level1)
        level3 = self.encoder3(level2)
        features = [_max_pool_points(level3), one_hot, torch.cat([level1, level2, level3], 1)]
        vectors = self.vector_head(self.vector_fusion(*features))

        # As in G2L-Net, the corner loss reaches the encoder only through the vectors. Evaluation mode does not detach,
        # so that pruning can trace the dependencies between layers.
        features = [x.detach() if self.training else x for x in features]
        hidden = self.corner_encoder(self.corner_fusion(*features, vectors))
        corners = self.corner_head(_max_pool_points(hidden))
        hidden = self.correction_encoder(self.correction_fusion(*map(self.correction_dropout, features)))
        corrections = self.correction_head(_max_pool_points(hidden))
        return G2LPredictions(
            center=center[..., 0],
            vectors=vectors[..., 0].unflatten(1, (CORNER_COUNT, 3)),
            corners=(corners * CORNER_OUTPUT_GAIN).flatten(1).unflatten(1, (3, CORNER_COUNT)),
            corrections=(corrections * CORRECTION_OUTPUT_GAIN).flatten(1).unflatten(1, (3, CORNER_COUNT)),
        )


def _build_regression_head(widths: list[int], out_channels: int, final_relu: bool = True) -> nn.Sequential:
    """Build a point MLP of `widths`, followed by dropout and a linear output layer."""
    mlp = build_point_mlp(*widths, final_relu=final_relu)
    return mlp.extend([nn.Dropout(HEAD_DROPOUT), nn.Conv2d(widths[-1], out_channels, 1)])


def _max_pool_points(features: Tensor) -> Tensor:
    return features.amax(2, keepdim=True)
