"""The shipped weights that were trained on procedural parts. `make base-weights` trains new ones."""

from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from rscs6d_models.architectures.base import Model
from rscs6d_models.refinement.depth_refiner import DepthRefiner

from .weight_growth import embed_tensor

BASE_WEIGHTS_PATH = Path(__file__).with_name("base_weights.safetensors")
REFINER_NETWORK_NAMES = ("contour_net", "registration", "verifier")
"""The refiner's networks, which do not depend on the object and are not trained further."""
POSE_NETWORK_NAMES = ("detector.", "locator.net.")
"""The `fast` model's networks, for which the base weights are the start of training."""

_CLASS_LAYER_NAME = "detector.net.head.1.2."
"""Its output channels are the background, the objects, and the votes."""


def get_refiner_tensors(refiner: DepthRefiner) -> dict[str, Tensor]:
    """Return the part of the refiner's state dict that the base weights hold."""
    return _select_tensors(refiner.state_dict(), REFINER_NETWORK_NAMES)


def get_pose_network_tensors(model: Model) -> dict[str, Tensor]:
    """Return the part of a one-object `fast` model's state dict that another object can start from."""
    tensors = _select_tensors(model.state_dict(), POSE_NETWORK_NAMES)
    del tensors["locator.net.anchor_embeddings"]
    return tensors


def load_base_weights(refiner: DepthRefiner) -> None:
    """Load the shipped weights into a refiner that has a verifier."""
    tensors = _select_tensors(safetensors.torch.load_file(BASE_WEIGHTS_PATH), REFINER_NETWORK_NAMES)
    refiner.load_state_dict(refiner.state_dict() | tensors)


def load_base_pose_networks(model: Model) -> None:
    """Start an unpruned `fast` model's detector and locator from the shipped weights, equally for all its objects."""
    state = model.state_dict()
    for key, tensor in _select_tensors(safetensors.torch.load_file(BASE_WEIGHTS_PATH), POSE_NETWORK_NAMES).items():
        repeated_tensor = _repeat_for_objects(key, tensor.to(state[key].dtype), model.object_count)
        state[key] = embed_tensor(key, repeated_tensor, state[key], model.config)
    model.load_state_dict(state)


def _select_tensors(tensors: Mapping[str, Tensor], prefixes: tuple[str, ...]) -> dict[str, Tensor]:
    return {key: tensor for key, tensor in tensors.items() if key.startswith(prefixes)}


def _repeat_for_objects(key: str, tensor: Tensor, object_count: int) -> Tensor:
    """Repeat the channel that belongs to the single object, if the tensor has one."""
    if key.endswith(".object_embedding.weight"):
        return tensor.repeat(1, object_count, 1, 1)
    if key.startswith(_CLASS_LAYER_NAME):
        return torch.cat([tensor[:1], *[tensor[1:2]] * object_count, tensor[2:]])
    return tensor
