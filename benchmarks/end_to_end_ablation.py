"""Measure what the DSAC and NG-RANSAC losses add to a converged pose network, on real frames.

    python benchmarks/end_to_end_ablation.py RUN DATASET [--steps 300] [--seed-count 3] [--no-real-training]

RUN is a `fast` run, or a `deep6dpose` run with the `pnp` head, of the one object in DATASET. For each seed, its pose
network is fine-tuned twice on the same batches from DATASET's `train` split: without and with the end-to-end losses.
Each prints one line of JSON, which counts the test frames whose unrefined pose is within each threshold.
"""

import copy
import time
from dataclasses import replace
from itertools import product
from pathlib import Path

import cyclopts
import msgspec
from locator_trials import detect_targets, measure_accuracy, render_training_crops, train_locator

from rscs6d.console import print_json
from rscs6d_training.budget import Budget
from rscs6d_training.data.real_dataset import RealDatasetConfig
from rscs6d_training.runs.storage import load_run

FINE_TUNING_LEARNING_RATE = 0.001


def main(
    run_directory: Path,
    dataset: Path,
    /,
    *,
    steps: int = 300,
    seed_count: int = 3,
    real_training: bool = True,
    frame_count: int | None = None,
) -> None:
    """Fine-tune and test both variants for each seed. `--no-real-training` fine-tunes on renders."""
    run = load_run(run_directory)
    config = msgspec.structs.replace(
        run.config.training,
        budget=Budget(None, steps),
        learning_rate=FINE_TUNING_LEARNING_RATE,
        real_dataset=RealDatasetConfig(str(dataset), "train", 1) if real_training else None,
    )
    run = replace(run, config=msgspec.structs.replace(run.config, training=config))
    targets = detect_targets(run, dataset, frame_count)
    crops = render_training_crops(run, steps)
    print_json({"steps": 0, "of": len(targets), **measure_accuracy(run, run.model, targets)})
    for seed, end_to_end in product(range(seed_count), (0, 1)):
        model = copy.deepcopy(run.model)
        start_time = time.process_time()
        *_, step_count = train_locator(model, msgspec.structs.replace(config, seed=seed, end_to_end=end_to_end), crops)
        seconds = round(time.process_time() - start_time)
        trial = {"seed": seed, "end_to_end": bool(end_to_end), "steps": step_count, "seconds": seconds}
        print_json(trial | measure_accuracy(run, model, targets))


if __name__ == "__main__":
    cyclopts.run(main)
