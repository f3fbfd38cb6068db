"""Adding a part to a run, and fine-tuning on unlabeled frames, measured through the exported bundles.

    python benchmarks/finetuning.py DATA add_part recording absent [--work runs/finetuning] [--initial-run RUN]

DATA holds the datasets that docs/benchmarks.md lists. Each row keeps its runs in --work, which a later call reuses, and
prints one line of JSON. A figure after fine-tuning is not from the mesh alone.
"""

import shutil
from pathlib import Path
from typing import Any, Literal

import cyclopts
import msgspec

import rscs6d
from rscs6d.console import print_json

MOROBOT_MINUTES = 30
MOROBOT_OBJECT_IDS = (1, 2, 3)
ADDED_MESH = "meshes/tless_05.ply"
ADD_PART_MINUTES = 5
VACUUM_GENERATOR_MINUTES = 3
FINETUNING_MINUTES = 10
ABSENT_DATASET = "dragon"


def main(
    data: Path,
    /,
    *rows: Literal["add_part", "recording", "absent"],
    work: Path = Path("runs/finetuning"),
    initial_run: Path | None = None,
) -> None:
    """Measure each of `rows`.

    Args:
        data: The directory of the datasets.
        rows: add_part adds a fourth part to a morobot run. recording fine-tunes a vacuum_generator run on scene 1 and
            tests it on scene 2. absent fine-tunes that run on frames without the part.
        work: The directory of the runs and bundles.
        initial_run: A finished run of the rows' dataset, instead of training one.
    """
    for row in rows:
        dataset_name = "morobot" if row == "add_part" else "vacuum_generator"
        run = initial_run or work / dataset_name
        if not initial_run and not run.exists():
            minutes = MOROBOT_MINUTES if row == "add_part" else VACUUM_GENERATOR_MINUTES
            rscs6d.train(dataset=data / dataset_name, output=run, minutes=minutes)
        measure_row = {"add_part": measure_added_part, "recording": measure_recording, "absent": measure_absence}[row]
        print_json({"row": row, **measure_row(data, run, work / row)})


def measure_added_part(data: Path, initial_run: Path, directory: Path) -> dict[str, Any]:
    """Count the correct poses of the first three parts, before and after a fourth is added."""
    run = directory / "run"
    if not run.exists():
        rscs6d.train(data / ADDED_MESH, units="mm", initial_run=initial_run, output=run, minutes=ADD_PART_MINUTES)
    return {
        "before": count_accuracy(initial_run, directory / "before.rscs6d", data / "morobot", MOROBOT_OBJECT_IDS),
        "after": count_accuracy(run, directory / "after.rscs6d", data / "morobot", MOROBOT_OBJECT_IDS),
        "renders_of_all_parts": msgspec.json.decode((run / "summary.json").read_bytes())["held_out"],
    }


def measure_recording(data: Path, initial_run: Path, directory: Path) -> dict[str, Any]:
    """Count the correct poses in scene 2, before and after fine-tuning on the frames of scene 1."""
    dataset = data / "vacuum_generator"
    test_dataset = directory / "scene_2"
    for subdirectory in ("models", "test/000002"):
        if not (test_dataset / subdirectory).exists():
            shutil.copytree(dataset / subdirectory, test_dataset / subdirectory)
    return {
        "finetuning": run_finetuning(initial_run, dataset / "test/000001", directory / "run"),
        "before": count_accuracy(initial_run, directory / "before.rscs6d", test_dataset),
        "after": count_accuracy(directory / "run", directory / "after.rscs6d", test_dataset),
    }


def measure_absence(data: Path, initial_run: Path, directory: Path) -> dict[str, Any]:
    """Fine-tune on frames of other objects, which must give no label."""
    return {"finetuning": run_finetuning(initial_run, data / ABSENT_DATASET, directory / "run")}


def run_finetuning(initial_run: Path, source: Path, run: Path) -> object:
    """Fine-tune unless `run` exists, and return its summary. A frame source never reads a dataset's labels."""
    if not run.exists():
        rscs6d.finetune_run(initial_run, source, output=run, minutes=FINETUNING_MINUTES)
    return msgspec.json.decode((run / "finetuning.json").read_bytes())


def count_accuracy(run: Path, bundle: Path, dataset: Path, object_ids: tuple[int, ...] | None = None) -> dict[str, int]:
    """Export `run` unless `bundle` exists, and evaluate it at its default threshold."""
    if not bundle.exists():
        rscs6d.export(run, output=bundle, ignore_verdict=True)
    evaluation = rscs6d.evaluate(bundle, dataset, objects=object_ids)
    return {key: getattr(evaluation, key) for key in ("targets", "correct", "false_poses", "poses")}


if __name__ == "__main__":
    cyclopts.run(main)
