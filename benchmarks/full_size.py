"""Check that a full-size model trains with a falling loss, exports, passes parity and builds.

    python benchmarks/full_size.py DATASET MODEL [--work runs/full_size] [--steps 160]

MODEL trains on DATASET's `train` split. Each phase prints one line of JSON. A later call reuses the run and the bundle
in --work. The export needs an accepted pose to compare, so increase --steps if it finds none.
"""

from pathlib import Path
from typing import Literal

import cyclopts
import msgspec

import rscs6d
from rscs6d.console import print_json
from rscs6d_training.reporting.summary import SUMMARY_FILENAME, TrainingSummary


def main(
    dataset: Path,
    model: Literal["paper", "deep6dpose"],
    /,
    *,
    work: Path = Path("runs/full_size"),
    steps: int = 160,
) -> None:
    """Train, export, validate and build `model` at its full size."""
    run_directory = work / model
    bundle = work / f"{model}.rscs6d"
    if not run_directory.exists():
        options = {"model": model, "size": "full", "split": "train", "real_share": 1}
        rscs6d.train(dataset=dataset, output=run_directory, steps=steps, **options)
    summary = msgspec.json.decode((run_directory / SUMMARY_FILENAME).read_bytes(), type=TrainingSummary)
    first_losses = summary.history[0].losses
    last_losses = summary.history[-1].losses
    falling = all(last_losses[task] < loss for task, loss in first_losses.items())
    losses = {"first_losses": first_losses, "last_losses": last_losses, "falling": falling}
    print_json({"steps": summary.steps, "parameters": summary.parameters, **losses})

    if not bundle.exists():
        rscs6d.export(run_directory, output=bundle, ignore_verdict=True)
    print_json({"bundle_bytes": bundle.stat().st_size, "parity_passed": rscs6d.validate(bundle).passed})
    for backend in ("compiled", "tensorrt"):
        print_json({"backend": backend, "build": rscs6d.build(bundle, backend=backend).status})


if __name__ == "__main__":
    cyclopts.run(main)
