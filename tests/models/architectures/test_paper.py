import pytest
import torch

from rscs6d_export.network_slimming import prune_channels
from rscs6d_models.architectures.config import ModelConfig
from rscs6d_models.architectures.factory import build_model
from rscs6d_models.channel_widths import get_channel_widths, set_channel_widths
from rscs6d_models.geometry.crop import Crop
from rscs6d_models.networks.g2l_net import ConcatConv, G2LNet
from rscs6d_models.networks.pidnet import TrainingHeads


def build_paper_model(size, keypoints="rscs"):
    return build_model(ModelConfig("paper", object_count=1, focal_length=573, keypoints=keypoints, size=size))


def randomize_batch_norm_scales(model, minimum):
    torch.manual_seed(0)
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            torch.nn.init.uniform_(layer.weight, minimum, 1)


def test_full_size_has_the_papers_parameter_count():
    model = build_paper_model("full")
    assert model.count_network_parameters() == 13_182_381
    assert sum(parameter.numel() for parameter in model.locator.net.parameters()) == 5_558_859


def test_concat_conv_equals_one_convolution_on_broadcast_inputs():
    layer = ConcatConv([5, 3], 4).eval()
    global_features = torch.randn(2, 5, 1, 1)
    point_features = torch.randn(2, 3, 7, 1)
    weight = torch.cat([projection.weight for projection in layer.projections], 1)
    concatenated = torch.cat([global_features.expand(-1, -1, 7, -1), point_features], 1)
    expected = layer.norm(torch.conv2d(concatenated, weight, layer.projections[0].bias)).relu()
    torch.testing.assert_close(layer(global_features, point_features), expected)


def test_pose_network_is_permutation_invariant_and_translation_equivariant():
    net = G2LNet(1, 8).eval()
    points = torch.randn(2, 3, 30, 1)
    object_indices = torch.zeros(2, dtype=torch.long)
    original = net(points, object_indices)
    translated = net(points[:, :, torch.randperm(30)] + 0.5, object_indices)
    torch.testing.assert_close(translated.center, original.center + 0.5, atol=1e-4, rtol=0)
    torch.testing.assert_close(translated.corners, original.corners, atol=1e-4, rtol=0)


def test_corner_loss_reaches_the_encoder_only_through_the_vectors():
    net = G2LNet(1, 8).train()
    points = torch.randn(4, 3, 30, 1)

    def compute_encoder_gradient():
        corners = net(points, torch.zeros(4, dtype=torch.long)).corners
        return torch.autograd.grad(corners.square().sum(), net.encoder1[0].weight)[0]

    assert compute_encoder_gradient().any()
    torch.nn.init.zeros_(net.vector_head[-1].weight)
    assert not compute_encoder_gradient().any()


@pytest.mark.parametrize(("keypoints", "expected_column_count"), [("rscs", 2), ("uniform", 40)])
def test_keypoint_option_selects_edge_pixels_or_the_whole_mask(keypoints, expected_column_count):
    locator = build_paper_model("reduced", keypoints).locator
    size = locator.crop_size
    color = torch.zeros(1, 3, size, size)
    color[..., size // 2 :] = 1
    mask = torch.zeros(1, 1, size, size)
    mask[..., 4:-4, 4:-4] = 1
    crop = Crop(color, points=torch.zeros(1, 3, size, size), valid=torch.ones_like(mask))
    keypoint_indices, _ = locator.select_keypoints(crop, mask, locator.pixel_priorities)
    assert mask.flatten()[keypoint_indices].all()
    assert len((keypoint_indices % size).unique()) == pytest.approx(expected_column_count, rel=0.1)


@pytest.mark.slow
def test_pruned_model_keeps_output_shapes_and_is_rebuilt_from_channel_widths():
    model = build_paper_model("reduced")
    randomize_batch_norm_scales(model, minimum=0.1)
    original_parameter_count = model.count_network_parameters()
    prune_channels(model, 0.5)
    rebuilt = build_paper_model("reduced")
    set_channel_widths(rebuilt, get_channel_widths(model))
    rebuilt.load_state_dict(model.state_dict())
    assert rebuilt.count_network_parameters() < 0.6 * original_parameter_count
    assert rebuilt.locator.net(torch.randn(2, 3, 9, 1), torch.zeros(2, dtype=torch.long)).vectors.shape == (2, 8, 3, 9)


@pytest.mark.slow
def test_pruning_narrows_the_full_size_detail_branch_and_auxiliary_heads_still_attach():
    model = build_paper_model("full")
    randomize_batch_norm_scales(model, minimum=0)
    prune_channels(model, 0.5)
    net = model.detector.net
    detail_logits, _ = TrainingHeads(2, detail_width=net.detail_width)(net(torch.rand(2, 3, 64, 64)))
    assert 16 <= net.detail_width < 64
    assert detail_logits.shape == (2, 2, 8, 8)
