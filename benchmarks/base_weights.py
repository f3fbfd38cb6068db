"""Train the base weights on procedural parts: `python benchmarks/base_weights.py [OUTPUT]`."""

from pathlib import Path

import cyclopts

from rscs6d.console import show_progress_bar
from rscs6d_training.base_weights import BASE_WEIGHTS_PATH
from rscs6d_training.pretraining.pretrain import pretrain_base_weights


def main(output: Path = BASE_WEIGHTS_PATH, /, *, seed: int = 0) -> None:
    """Train the refiner's networks, and the start of the `fast` model's detector and locator.

    Args:
        output: The file to write; by default the package's own.
        seed: The seed of the parts, the views and the initial weights.
    """
    with show_progress_bar() as progress:
        pretrain_base_weights(output, seed=seed, report_progress=progress)


if __name__ == "__main__":
    cyclopts.run(main)
