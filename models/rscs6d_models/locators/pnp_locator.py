"""Pose hypotheses from color alone: object coordinates predicted from backbone features, then PnP."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional as F

from ..detection.region_detector import FeatureExtractor
from ..geometry.crop import Crop, CropFrame
from ..geometry.image_sampling import FrameBatch
from ..mixed_precision import use_mixed_precision
from ..networks.backbones import normalize_contrast
from ..networks.coordinate_net import CROP_SIZE, CropFeatures, KeypointNet
from ..networks.layers import build_basic_block, build_conv_bn, build_global_conv
from ..solvers.pnp import PerspectiveRansac
from ..tensor_ops import encode_one_hot, resize_like
from .coordinate_locator import CoordinateLocator

COLOR_CROP_SIZE = 96
MIDDLE_WIDTH = 128
"""The channel count at 6×6."""
GLOBAL_WIDTH = 160
"""The channel count at 3×3 and 1×1."""


class ColorCoordinateNet(KeypointNet):
    """The low-resolution half of a U-Net, on a backbone's four levels. A number in a name is a feature map's size."""

    def __init__(self, object_count: int, level_widths: Sequence[int]) -> None:
        super().__init__()
        self.object_count = object_count
        self.level_projections = nn.ModuleList(
            build_conv_bn(in_channels, out_channels, 1)
            for in_channels, out_channels in zip(level_widths, (16, 48, MIDDLE_WIDTH, GLOBAL_WIDTH), strict=True)
        )
        self.object_embedding = nn.Conv2d(object_count, MIDDLE_WIDTH, 1, bias=False)
        self.encoder6 = _build_activated_block(MIDDLE_WIDTH)
        self.down3 = build_conv_bn(MIDDLE_WIDTH, GLOBAL_WIDTH, 3, 2)
        self.encoder3 = _build_activated_block(GLOBAL_WIDTH)
        self.global_pool = build_global_conv(GLOBAL_WIDTH, COLOR_CROP_SIZE // 32)
        self.global_projection = build_conv_bn(GLOBAL_WIDTH, GLOBAL_WIDTH, 1)
        self.projection3 = build_conv_bn(GLOBAL_WIDTH, MIDDLE_WIDTH, 1)
        self.decoder6 = _build_activated_block(MIDDLE_WIDTH)
        self.projection6 = build_conv_bn(MIDDLE_WIDTH, 48, 1)
        self.add_heads(object_count, GLOBAL_WIDTH)

    @use_mixed_precision
    def forward(self, finest_level: Tensor, coarser_levels: Sequence[Tensor], object_indices: Tensor) -> CropFeatures:
        """Compute the crop features from the backbone's levels at 24×24, then 12×12, 6×6 and 3×3."""
        levels = (finest_level, *coarser_levels)
        x24, x12, x6, x3 = (project(level) for project, level in zip(self.level_projections, levels, strict=True))
        x6 = self.encoder6(x6 + self.object_embedding(encode_one_hot(object_indices, self.object_count)))
        x3 = self.encoder3(x3 + self.down3(x6))
        global_features = self.global_pool(x3)
        y3 = F.relu(x3 + self.global_projection(global_features))
        y6 = self.decoder6(x6 + resize_like(self.projection3(y3), x6))
        y6 = self.projection6(y6)
        x32 = F.interpolate(x24, CROP_SIZE // 2, mode="bilinear")
        x16 = F.interpolate(x12, CROP_SIZE // 4, mode="bilinear")
        y16 = F.interpolate(y6, CROP_SIZE // 4, mode="bilinear")
        return self.decode_features(x32, x16 + y16, global_features)


class PnpLocator(CoordinateLocator):
    """The coordinate head of `deep6dpose`. It crops the frame, whose resolution is higher than the detector input's."""

    requires_depth = False
    net: ColorCoordinateNet

    def __init__(
        self, object_count: int, backbone: FeatureExtractor, level_widths: Sequence[int], noise_by_pixel: bool
    ) -> None:
        net = ColorCoordinateNet(object_count, level_widths)
        super().__init__(object_count, "uniform", net, PerspectiveRansac(), noise_by_pixel)
        self.backbone = backbone

    def extract_features(
        self, crop_frame: CropFrame, frames: FrameBatch, object_indices: Tensor
    ) -> tuple[Crop, CropFeatures]:
        """Run the backbone and the network on each candidate's colors. The returned crop holds viewing rays."""
        colors = crop_frame.sample_colors(frames, COLOR_CROP_SIZE)
        finest_level, *coarser_levels = self.backbone(normalize_contrast(colors))
        ray_crop = crop_frame.create_ray_crop(CROP_SIZE).downsample_by_two()
        return ray_crop, self.net(finest_level, coarser_levels, object_indices)


def _build_activated_block(width: int) -> nn.Sequential:
    return nn.Sequential(nn.ReLU(), build_basic_block(width, width), nn.ReLU())
