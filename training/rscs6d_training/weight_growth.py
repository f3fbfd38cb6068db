"""Transfer of trained tensors into a model whose layers have more channels."""

import re

import torch
from torch import Tensor

from rscs6d_models.architectures.config import ModelConfig
from rscs6d_models.detection.center_voting import VOTING_CHANNEL_COUNT

_ATTENTION_SCALE_PATTERN = re.compile(r".*\.embed_detail\.1\.weight")
"""Attention sums over these channels with no further weight, so an added channel needs a scale of 0."""


def embed_tensor(key: str, initial_tensor: Tensor, default_tensor: Tensor, config: ModelConfig) -> Tensor:
    """Return a copy of `default_tensor` that contains `initial_tensor`, whose first two axes may be shorter."""
    if initial_tensor.shape == default_tensor.shape:
        return initial_tensor
    tensor = default_tensor.clone()
    if _ATTENTION_SCALE_PATTERN.fullmatch(key):
        tensor.zero_()
    rows = _map_rows(key, len(initial_tensor), len(tensor), config)
    if initial_tensor.shape[1:] == tensor.shape[1:]:
        tensor[rows] = initial_tensor
        return tensor
    block_count = 5 if ".pappm.compress." in key else 1
    tensor[rows] = 0
    tensor[rows[:, None], _map_blocks(initial_tensor.shape[1], tensor.shape[1], block_count)] = initial_tensor
    return tensor


def _map_rows(key: str, initial_count: int, count: int, config: ModelConfig) -> Tensor:
    """Return the new index of each output channel. It changes where a layer concatenates groups that have grown."""
    if key.startswith("detector.net.head.1.2.") and config.name == "fast":
        class_count = initial_count - VOTING_CHANNEL_COUNT
        return torch.cat([torch.arange(class_count), torch.arange(count - VOTING_CHANNEL_COUNT, count)])
    if key.startswith("detector.box_head.1."):
        # The background's logit, then the objects' logits and three box deltas.
        return torch.cat([torch.arange(1), 1 + _map_blocks(initial_count - 1, count - 1, block_count=4)])
    block_counts = {".pappm.process.": 4, ".pappm.compress.0.": 5, ".pose_head.": 6}
    block_count = next((block_counts[name] for name in block_counts if name in key), 1)
    return _map_blocks(initial_count, count, block_count)


def _map_blocks(initial_count: int, count: int, block_count: int) -> Tensor:
    """Return the new indices of `initial_count` channels in `block_count` equal blocks, each of which has grown."""
    return torch.arange(count).view(block_count, -1)[:, : initial_count // block_count].flatten()
