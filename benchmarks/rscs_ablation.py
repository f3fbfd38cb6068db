"""Compare RSCS keypoints with uniform points in the `paper` model, on real frames.

    python benchmarks/rscs_ablation.py RUN DATASET [--steps 800] [--seed-count 3]

RUN is a `paper` run of the one object in DATASET, such as that of `rscs6d linemod`. It provides the segmenter and the
training images. For each seed, a new pose network trains with each sampler, from the same weights and on the same
batches. Each prints one line of JSON, which counts the test frames whose unrefined pose is within each threshold.
"""

from itertools import product
from pathlib import Path

import cyclopts
import msgspec
from locator_trials import detect_targets, measure_accuracy, render_training_crops, train_locator

from rscs6d.console import print_json
from rscs6d_training.budget import Budget
from rscs6d_training.model_init import ModelOptions, create_model
from rscs6d_training.runs.storage import load_run

TEST_COUNT = 8
"""The number of evenly spaced steps at which a network is tested."""
CONVERGED_RECALL = 0.9
"""`steps_to_converge` is the first tested step at which this fraction of the poses is correct by ADD."""


def main(
    run_directory: Path, dataset: Path, /, *, steps: int = 800, seed_count: int = 3, frame_count: int | None = None
) -> None:
    """Train and test a pose network with each keypoint sampler for each seed."""
    run = load_run(run_directory)
    targets = detect_targets(run, dataset, frame_count)
    crops = render_training_crops(run, steps)
    test_steps = {steps * (index + 1) // TEST_COUNT for index in range(TEST_COUNT)}
    for seed, keypoints in product(range(seed_count), ("rscs", "uniform")):
        model = create_model(run.target_objects, seed, ModelOptions("paper", keypoints, run.config.size))
        config = msgspec.structs.replace(run.config.training, budget=Budget(None, steps), seed=seed)
        accuracies = {
            step: measure_accuracy(run, model, targets)
            for step in train_locator(model, config, crops)
            if step in test_steps
        }
        correct_counts = {step: accuracy["add_0.1d"] for step, accuracy in accuracies.items()}
        converged_steps = [step for step, count in correct_counts.items() if count >= CONVERGED_RECALL * len(targets)]
        convergence = {"steps_to_converge": min(converged_steps, default=None), "add_0.1d_by_step": correct_counts}
        print_json({"seed": seed, "keypoints": keypoints, "of": len(targets), **accuracies[steps], **convergence})


if __name__ == "__main__":
    cyclopts.run(main)
