"""Conversion of older runs to the current format version, in memory.

Version 2 renamed module attributes, training tasks and optimizer state. No tensor or parameter order changed.
Version 3 added the inner edge templates and their scorer features.
"""

import re
from collections.abc import Mapping
from typing import TypeVar

import msgspec
import torch
from torch import Tensor

from rscs6d_models.architectures.config import ArchitectureName
from rscs6d_models.geometry.object_geometry import EDGE_POINT_COUNT

from .checkpoint import TrainingState
from .config import FORMAT_VERSION, RunConfig

Value = TypeVar("Value")

_ANY_MODEL = ("fast", "paper", "deep6dpose")

V1_ATTRIBUTE_RENAMES: tuple[tuple[tuple[str, ...], str, dict[str, str]], ...] = (
    # Each row: the models, a pattern for the version-1 path of a module, and the new names of its attributes.
    (
        _ANY_MODEL,
        "",
        {
            "atlas": "object_geometry",
            "refiner": "depth_refiner",
            "aligner": "contour_refiner",
            "heads": "roi_heads",
        },
    ),
    (
        _ANY_MODEL,
        "atlas",
        {
            "area": "silhouette_area",
            "colored": "has_color",
            "spacing": "anchor_spacing",
            "distance": "distance_range",
            "axis": "revolution_axis",
            "core": "inscribed_spheres",
            "grid": "distance_grid",
            "surface": "surface_templates",
            "outline": "contour_templates",
        },
    ),
    (_ANY_MODEL, "refiner|aligner", {"outline": "contour_net"}),
    (
        _ANY_MODEL,
        r"\w+\.(scorer|ranker)",
        {
            "rising": "monotonic_weight",
            "free": "context_weight",
            "ceiling": "max_logit",
            "output": "output_weight",
            "spread": "std",
        },
    ),
    (_ANY_MODEL, "locator", {"order": "pixel_priorities", "corners": "box_corners"}),
    (_ANY_MODEL, r"locator\.ransac", {"point_luck": "keypoint_noise", "anchor_luck": "anchor_noise"}),
    (
        ("fast", "deep6dpose"),
        r"locator\.net",
        {
            "which": "object_embedding",
            "keys": "anchor_embeddings",
            "point_whole": "point_global",
            "point_place": "point_position",
            "point": "point_mlp",
            "embed": "embedding_head",
            "guide": "sampling_head",
            "genuine": "objectness_head",
            "mask": "mask_head",
        },
    ),
    (("fast",), "detector", {"screen": "proposal_classifier"}),
    (("fast",), r"detector\.screen", {"which": "object_embedding"}),
    (
        ("paper",),
        r"locator\.net",
        {
            "shift_points": "translation_encoder",
            "shift_join": "translation_fusion",
            "shift": "translation_head",
            "near": "encoder1",
            "middle": "encoder2",
            "far": "encoder3",
            "vector_join": "vector_fusion",
            "vector": "vector_head",
            "corner_join": "corner_fusion",
            "corner_points": "corner_encoder",
            "corner": "corner_head",
            "correction_join": "correction_fusion",
            "correction_points": "correction_encoder",
            "correction": "correction_head",
        },
    ),
    (("paper",), r"locator\.net\.\w+_join", {"shares": "projections"}),
    (("deep6dpose",), "heads", {"mask": "mask_head", "pose": "pose_head"}),
    (("deep6dpose",), "detector", {"box": "box_head"}),
    (
        ("deep6dpose",),
        r"detector\.net",
        {
            "entries": "level_projections",
            "at32": "block32",
            "at16": "block16",
            "at8": "block8",
            "propose": "proposal_head",
        },
    ),
    (
        ("deep6dpose",),
        r"locator\.net",
        {
            "entries": "level_projections",
            "at6": "encoder6",
            "at3": "encoder3",
            "down1": "global_pool",
            "from1": "global_projection",
            "from3": "projection3",
            "up6": "decoder6",
            "from6": "projection6",
        },
    ),
)

V1_TASK_RENAMES = {"outline": "contour", "color outline": "color_contour", "registration": "rgbd_registration"}

V1_TRAINER_KEY_RENAMES = (
    (r"^heads/", "auxiliary_heads/"),
    (r"/inner\.", "/base."),
    (r"/muon\.(\d+)$", r"/muon.\1.momentum_buffer"),
)

V3_FEATURE_INDEX = 16
V3_FEATURE_COUNT = 2
V3_FEATURE_VALUES = {"mean": 0.0, "std": 1.0, "scale": 1.0, "monotonic_weight": -100.0}
"""The new features' rows in the refiners' scorers and rankers. The softplus of this weight is 0."""


def migrate_weights(tensors: Mapping[str, Tensor], model_name: ArchitectureName, version: int) -> dict[str, Tensor]:
    """Convert a state dict that was stored with format `version`. The model's outputs do not change."""
    weights = migrate_model_keys(tensors, model_name, version)
    if version > 2:
        return weights
    template_count = len(weights["object_geometry.contour_templates"])
    weights["object_geometry.edge_templates"] = torch.zeros(template_count, 6, 2 * EDGE_POINT_COUNT, dtype=torch.half)
    for key, tensor in weights.items():
        match = re.fullmatch(r"\w+_refiner\.(scorer|ranker)\.(\w+)", key)
        if match and match[2] in V3_FEATURE_VALUES:
            new_rows = tensor.new_full((V3_FEATURE_COUNT, *tensor.shape[1:]), V3_FEATURE_VALUES[match[2]])
            weights[key] = torch.cat([tensor[:V3_FEATURE_INDEX], new_rows, tensor[V3_FEATURE_INDEX:]])
    return weights


def migrate_config(config: RunConfig) -> RunConfig:
    """Return a run's configuration in the current format."""
    channel_widths = migrate_model_keys(config.channel_widths, config.model_name, config.format_version)
    return msgspec.structs.replace(config, format_version=FORMAT_VERSION, channel_widths=channel_widths)


def migrate_model_keys(values: Mapping[str, Value], model_name: ArchitectureName, version: int) -> dict[str, Value]:
    """Rename the keys of a state dict or of channel widths that were stored with format `version`."""
    if version > 1:
        return dict(values)
    return {_rename_model_key(key, model_name): value for key, value in values.items()}


def migrate_trainer_keys(tensors: Mapping[str, Tensor], version: int) -> dict[str, Tensor]:
    """Rename the keys of a `Trainer.state_dict` that was stored with format `version`."""
    if version > 1:
        return dict(tensors)
    return {_rename_trainer_key(key): tensor for key, tensor in tensors.items()}


def migrate_training_state(state: TrainingState, version: int) -> TrainingState:
    """Rename the tasks in the loss history of a checkpoint that was stored with format `version`."""
    if version > 1:
        return state
    history = []
    for entry in state.history:
        losses = {V1_TASK_RENAMES.get(task_name, task_name): loss for task_name, loss in entry.losses.items()}
        history.append(msgspec.structs.replace(entry, losses=losses))
    return msgspec.structs.replace(state, history=history)


def _rename_model_key(key: str, model_name: ArchitectureName) -> str:
    old_names = key.split(".")
    new_names = list(old_names)
    for depth, old_name in enumerate(old_names):
        parent_path = ".".join(old_names[:depth])
        for model_names, parent_pattern, renames in V1_ATTRIBUTE_RENAMES:
            if old_name in renames and model_name in model_names and re.fullmatch(parent_pattern, parent_path):
                new_names[depth] = renames[old_name]
    return ".".join(new_names)


def _rename_trainer_key(key: str) -> str:
    group, _, name = key.partition("/")
    key = f"{V1_TASK_RENAMES.get(group, group)}/{name}"
    for pattern, replacement in V1_TRAINER_KEY_RENAMES:
        key = re.sub(pattern, replacement, key)
    return key
