from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch

from rscs6d import InputError, PoseTracker, train
from rscs6d_models.architectures.deep6dpose import LAYER_SIZES
from rscs6d_models.architectures.factory import build_model
from rscs6d_models.detection import region_detector
from rscs6d_models.locators.roi_heads import RoiHeads
from rscs6d_models.networks.backbones import Backbone
from rscs6d_runtime.bundle.archive import read_bundle
from rscs6d_scenes.meshes.demo_mesh import create_demo_mesh
from rscs6d_training.pretrained import load_backbone_weights
from rscs6d_training.runs.storage import load_run


@pytest.mark.slow
@pytest.mark.parametrize("head", ["pnp", "lie"])
def test_only_frame_with_depth_yields_verified_poses(deep6dpose_run, deep6dpose_bundle, head):
    run = load_run(deep6dpose_run)
    model = build_model(replace(run.model.config, head=head))
    model.load_state_dict(run.model.state_dict())
    # The hypothesis scorer was fitted to one head. This makes it pass the hypotheses of both.
    model.locator.scorer.max_logit.data.fill_(30)
    model.locator.scorer.object_bias.data.fill_(30)
    estimator = replace(run, model=model).create_estimator(min_score=0)
    depth_frame = read_bundle(deep6dpose_bundle).reference_frames[0]
    color_frame = replace(depth_frame, depth=None, depth_scale=None)

    color_poses = estimator(color_frame)
    assert color_poses
    assert not any(pose.verified or np.isfinite(pose.residual) for pose in color_poses)
    assert color_poses.valid_depth_share == 0
    assert color_poses.timings_ms.keys() & {"align", "refine"} == {"align"}

    depth_poses = estimator(depth_frame, objects=[1])
    assert depth_poses and all(pose.verified for pose in depth_poses)
    assert "refine" in depth_poses.timings_ms

    assert not estimator(color_frame, mask=np.zeros(color_frame.rgb.shape[:2]))
    tracked_poses = PoseTracker(estimator)(color_frame)
    assert tracked_poses and all(pose.track_id for pose in tracked_poses)


@pytest.mark.slow
def test_smoke_training_with_pretrained_backbone_and_end_to_end_loss(tmp_path, monkeypatch):
    create_demo_mesh().as_trimesh().export(tmp_path / "bracket.stl")
    torch.manual_seed(0)
    backbone = Backbone(LAYER_SIZES["reduced"].backbone)
    safetensors.torch.save_file(backbone.net.state_dict(), tmp_path / "model.safetensors")
    monkeypatch.setattr(region_detector, "PROPOSAL_COUNT", 1)  # An untrained detector passes every proposal.
    options = {"model": "deep6dpose", "pretrained": tmp_path, "end_to_end": 0.5, "device": "cpu"}
    train(tmp_path / "bracket.stl", units="m", symmetry="none", steps=2, output=tmp_path / "run", **options)
    run = load_run(tmp_path / "run")
    assert run.config.size == "reduced"
    assert run.settings.min_color_score is not None


def test_proposals_without_a_local_maximum_are_in_index_order_as_in_onnx():
    anchor_count = 500
    is_local_maximum = torch.zeros(1, anchor_count)
    is_local_maximum[0, 300] = 1
    boxes = torch.arange(anchor_count).float().expand(1, 3, -1)
    logits = torch.zeros(1, anchor_count)
    anchors = region_detector.AnchorPredictions(logits, torch.zeros_like(boxes), boxes, is_local_maximum)
    assert anchors.select_proposals(32)[0, 0].tolist() == [300, *range(31)]


def test_full_size_pose_head_has_parameter_count_of_paper():
    sizes = LAYER_SIZES["full"]
    with torch.device("meta"):
        heads = RoiHeads(1, sizes.feature_width, sizes.mask_head_widths, sizes.pose_head_widths)
    assert round(sum(parameter.numel() for parameter in heads.pose_head.parameters()) / 1e6) == 121


def test_backbone_rejects_weights_of_another_network(tmp_path):
    safetensors.torch.save_file({"conv1.weight": torch.zeros(3)}, tmp_path / "other.safetensors")
    with pytest.raises(InputError, match="does not match the backbone"):
        load_backbone_weights(Backbone(LAYER_SIZES["reduced"].backbone), tmp_path / "other.safetensors")
