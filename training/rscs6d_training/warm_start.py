"""Initialization of a new run's model from a finished run, to which objects may have been added."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace

import msgspec
import torch

from rscs6d_models.architectures.base import Model
from rscs6d_models.architectures.config import ModelConfig
from rscs6d_models.architectures.factory import build_model
from rscs6d_models.channel_widths import ChannelWidths, get_channel_widths, set_channel_widths
from rscs6d_models.detection.segmentation_detector import SegmentationDetector
from rscs6d_runtime.errors import InputError
from rscs6d_scenes.meshes.target_object import TargetObject

from .base_weights import REFINER_NETWORK_NAMES
from .model_init import ModelOptions, create_model
from .runs.config import RunConfig, TrainingConfig
from .weight_growth import embed_tensor

LEARNING_RATE = 0.004
"""Half of a new run's peak rate. The optimizers' warm-up and decay apply as usual."""
MAX_REAL_FRACTION = 0.5
"""Of an inherited dataset once objects are added, since only renders show those."""

_RECOMPUTED_KEY_PATTERN = re.compile(
    r"object_geometry\.(?!anchor|distance_grid).*|.*\.(scorer|ranker)\..*|min_score|min_color_score"
    rf"|depth_refiner\.({'|'.join(REFINER_NETWORK_NAMES)})\..*"
)
"""The tensors that are not copied. The anchors are, because the coordinate network has learned their order."""
_VALIDITY_CHANNEL = 3
_LOG_DEPTH_CHANNEL = 4
"""Of `SegmentationDetector.compute_input_features`."""


def require_same_model(initial_model: Model, options: ModelOptions) -> None:
    """Raise InputError if `options` ask for other networks than those of `initial_model`."""
    for name in ("name", "keypoints", "size", "head", "pretrained"):
        value = getattr(options, name)
        if value is not None and value != getattr(initial_model.config, name, None):
            flag = "model" if name == "name" else name
            raise InputError(f"--{flag} {value} conflicts with --initial-run, which determines the model. Omit one.")


def merge_training_configs(initial_config: RunConfig, config: TrainingConfig, added_count: int) -> TrainingConfig:
    """Adapt a new run's `config` to a warm start, with the initial run's tolerance and dataset as defaults.

    Raises:
        InputError: The initial run's dataset is needed but cannot be read.
    """
    initial_training = initial_config.training
    real_dataset = config.real_dataset or initial_training.real_dataset
    if real_dataset and not config.real_dataset:
        real_dataset = msgspec.structs.replace(
            real_dataset,
            object_ids=real_dataset.object_ids or tuple(info.id for info in initial_config.objects),
            fraction=min(real_dataset.fraction, MAX_REAL_FRACTION) if added_count else real_dataset.fraction,
        )
        real_dataset.read_labeled_images()
    return msgspec.structs.replace(
        config,
        seed=config.seed + initial_training.seed + 1,  # The same seed would render the same views again.
        learning_rate=LEARNING_RATE,
        tolerance=config.tolerance or initial_training.tolerance,
        real_dataset=real_dataset,
        initial_object_count=len(initial_config.objects) if added_count else 0,
    )


def create_warm_model(initial_model: Model, target_objects: Sequence[TargetObject], seed: int) -> Model:
    """Create a model on the CPU with the weights of `initial_model`, and with scorers that must be fitted again.

    Each layer keeps its width, pruned or not, plus the channels that the architecture adds for the larger object count.
    Added channels have no effect on the existing ones until they are trained.

    Args:
        initial_model: A trained model, which is not modified.
        target_objects: Its objects in the same order, followed by any added ones.
        seed: Determines the added weights.
    """
    default_model = create_model(target_objects, seed, _get_model_options(initial_model))
    config = _merge_configs(initial_model.config, default_model.config)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        model = build_model(config)
        set_channel_widths(model, _compute_channel_widths(initial_model, get_channel_widths(model)))

    state = model.state_dict()
    state |= {key: tensor for key, tensor in default_model.state_dict().items() if tensor.shape == state[key].shape}
    for key, tensor in initial_model.state_dict().items():
        if not _RECOMPUTED_KEY_PATTERN.fullmatch(key):
            state[key] = embed_tensor(key, tensor, state[key], config)
    model.load_state_dict(state)
    _compensate_depth_normalization(initial_model, model)
    return model


def _get_model_options(model: Model) -> ModelOptions:
    names = model.supported_options & {"keypoints", "size", "head"}
    return ModelOptions(**{name: getattr(model.config, name) for name in ("name", *names)})


def _merge_configs(initial_config: ModelConfig, default_config: ModelConfig) -> ModelConfig:
    """Keep the detector's classes, and its focal length unless an added object is too small for it."""
    initial_count = initial_config.object_count
    focal_length = initial_config.focal_length
    if default_config.object_count > initial_count:
        focal_length = max(focal_length, default_config.focal_length)
    return replace(
        default_config,
        focal_length=focal_length,
        noise_by_pixel=initial_config.noise_by_pixel,
        family_representatives=(
            *(initial_config.family_representatives or range(initial_count)),
            *default_config.family_representatives[initial_count:],
        ),
    )


def _compute_channel_widths(initial_model: Model, default_widths: ChannelWidths) -> ChannelWidths:
    """Subtract from `default_widths` the channels that pruning has removed from `initial_model`."""
    unpruned_widths = get_channel_widths(build_model(initial_model.config))
    widths = dict(default_widths)
    for name, (in_channels, out_channels) in get_channel_widths(initial_model).items():
        widths[name] = (
            widths[name][0] - unpruned_widths[name][0] + in_channels,
            widths[name][1] - unpruned_widths[name][1] + out_channels,
        )
    return widths


@torch.no_grad()
def _compensate_depth_normalization(initial_model: Model, model: Model) -> None:
    """Cancel the shift of the detector's log-depth input that a new mean diameter and focal length cause."""
    if not isinstance(model.detector, SegmentationDetector):
        return
    diameter_ratio = float(model.object_geometry.diameter.mean() / initial_model.object_geometry.diameter.mean())
    shift = math.log(diameter_ratio * initial_model.focal_length / model.focal_length)
    weight = model.detector.get_parameter("net.stem.0.0.weight")
    weight[:, _VALIDITY_CHANNEL] += shift * weight[:, _LOG_DEPTH_CHANNEL]
