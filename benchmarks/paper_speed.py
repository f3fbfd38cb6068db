"""Time the full-size `paper` model at each pruning ratio, on one 640×480 frame with one candidate.

    python benchmarks/paper_speed.py

Training it takes a GPU, so weights and BatchNorm scales are random here. A trained model would lose other channels.
The ratios are timed in alternation. Each prints one line of JSON.
"""

import statistics
import tempfile
from collections import defaultdict
from itertools import product

import numpy as np
import torch
from baselines import PaperNetworks
from timing import measure_seconds

from rscs6d import Symmetry
from rscs6d.console import print_json
from rscs6d_export.exporter import create_fp32_bundle
from rscs6d_export.network_slimming import prune_channels
from rscs6d_export.pruning_sweep import DEFAULT_RATIOS
from rscs6d_models.architectures.base import Model
from rscs6d_runtime.backends.factory import create_backend
from rscs6d_runtime.backends.warmup import create_example_inputs
from rscs6d_runtime.bundle.archive import Bundle
from rscs6d_runtime.bundle.tensor_names import FRAME_INPUTS
from rscs6d_runtime.estimation.frame_loader import FrameLoader
from rscs6d_scenes.meshes.demo_mesh import create_demo_mesh
from rscs6d_scenes.meshes.target_object import TargetObject
from rscs6d_scenes.rendering.synthetic_views import SyntheticViewSource
from rscs6d_scenes.rendering.view import VGA_INTRINSICS
from rscs6d_training.budget import Budget
from rscs6d_training.model_init import ModelOptions, create_model
from rscs6d_training.runs.config import TrainingConfig
from rscs6d_training.runs.storage import create_run

ROUND_COUNT = 15


def main() -> None:
    """Print each ratio's parameter count and stage latencies, beside the latency of the paper's own networks."""
    objects = [TargetObject.from_mesh(create_demo_mesh(), 1, "bracket", Symmetry())]
    models = {ratio: create_random_model(objects, ratio) for ratio in (0, *DEFAULT_RATIOS)}
    bundles = {ratio: export_unchecked_bundle(model, objects) for ratio, model in models.items()}
    loaders = {ratio: FrameLoader(create_backend(bundle, "cpu")) for ratio, bundle in bundles.items()}
    frame = SyntheticViewSource(objects).sample_frame(np.random.default_rng(0)).as_frame()

    durations: dict[float, dict[str, list[float]]] = {ratio: defaultdict(list) for ratio in bundles}
    for _, (ratio, loader) in product(range(ROUND_COUNT), loaders.items()):
        durations[ratio]["prepare"].append(measure_seconds(loader.load_frame, frame))
        for stage, inputs in create_example_inputs(bundles[ratio].manifest, VGA_INTRINSICS, 1).items():
            stage_inputs = {name: array for name, array in inputs.items() if name not in FRAME_INPUTS}
            durations[ratio][stage].append(measure_seconds(loader.backend.run_stage, stage, stage_inputs))

    baseline_ms = PaperNetworks().measure_latency_ms()
    for ratio, model in models.items():
        latencies_ms = {stage: 1000 * statistics.median(seconds) for stage, seconds in durations[ratio].items()}
        latencies_ms |= {"total": sum(latencies_ms.values()), "paper_networks": baseline_ms}
        rounded = {name: round(value, 1) for name, value in latencies_ms.items()}
        print_json({"ratio": ratio, "parameters": model.count_network_parameters(), **rounded})


def create_random_model(objects: list[TargetObject], ratio: float) -> Model:
    """Create a full-size model with random BatchNorm scales, and prune it by `ratio`."""
    model = create_model(objects, 0, ModelOptions("paper", size="full"))
    torch.manual_seed(0)
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            torch.nn.init.uniform_(layer.weight)
    if ratio:
        prune_channels(model, ratio)
    return model


def export_unchecked_bundle(model: Model, objects: list[TargetObject]) -> Bundle:
    """Export without the parity gate, which an untrained model cannot pass."""
    with tempfile.TemporaryDirectory() as directory:
        training_config = TrainingConfig(budget=Budget(None, 1), seed=0, learning_rate=0)
        return create_fp32_bundle(create_run(f"{directory}/run", objects, (), model, training_config, 0))


if __name__ == "__main__":
    main()
