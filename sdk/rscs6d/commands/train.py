"""The `train` command."""

from pathlib import Path

from rscs6d_models.architectures.config import KeypointSampling, ModelName, ModelSize, PoseHead
from rscs6d_scenes.meshes.mesh_io import Units
from rscs6d_training import train as training
from rscs6d_training.devices import DeviceName
from rscs6d_training.distributed import get_rank
from rscs6d_training.reporting.summary import TrainingSummary

from ..console import print_json, print_table, show_progress_bar
from ._help import inherit_parameter_help
from ._options import JsonFlag, OutputPath
from ._parsing import parse_distance_range, parse_object_ids
from ._quality import format_error_rows, format_verdict_rows


@inherit_parameter_help(training.train)
def train(
    *meshes: Path,
    output: OutputPath,
    initial_run: Path | None = None,
    model: ModelName = "fast",
    dataset: Path | None = None,
    objects: str | None = None,
    split: str | None = None,
    sensor: str | None = None,
    real_share: float = 0.5,
    units: Units | None = None,
    color: str | None = None,
    symmetry: str | None = None,
    distance: str | None = None,
    tolerance: float | None = None,
    reject: tuple[Path, ...] = (),
    keypoints: KeypointSampling | None = None,
    end_to_end: float = 0,
    size: ModelSize | None = None,
    head: PoseHead | None = None,
    pretrained: str | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    seed: int = 0,
    device: DeviceName = "auto",
    resume: bool = False,
    json: JsonFlag = False,
) -> None:
    """Train a model on rendered scenes of the given objects.

    Args:
        objects: The ids of the dataset's objects to train, like 1,5. Default: all.
        distance: The minimum and maximum camera distance in meters, like 0.4,0.9. Default: derived from the size.
        reject: The mesh of a similar object that must not be accepted. Repeat the option for several.
    """
    with show_progress_bar() as progress:
        summary = training.train(
            meshes,
            output=output,
            initial_run=initial_run,
            model=model,
            dataset=dataset,
            objects=parse_object_ids(objects),
            split=split,
            sensor=sensor,
            real_share=real_share,
            units=units,
            color=color,
            symmetry=symmetry,
            distance=parse_distance_range(distance),
            tolerance=tolerance,
            reject=reject,
            keypoints=keypoints,
            end_to_end=end_to_end,
            size=size,
            head=head,
            pretrained=pretrained,
            minutes=minutes,
            steps=steps,
            seed=seed,
            device=device,
            resume=resume,
            progress=progress,
        )
    print_training_summary(summary, json, baseline_label="Initial run")


def print_training_summary(summary: TrainingSummary, as_json: bool, baseline_label: str = "Before pruning") -> None:
    """Print the result of training or pruning. In distributed training, only rank 0 prints."""
    if get_rank() != 0:
        return
    if as_json:
        print_json(summary)
        return
    rows: list[tuple[str, object]] = [
        ("Trained", f"{summary.steps} steps in {summary.minutes:.1f} minutes; {summary.parameters:,} parameters"),
        ("Score threshold", summary.min_score),
    ]
    if summary.min_color_score is not None:
        rows.append(("Without depth", summary.min_color_score))
    rows.append(("Held-out frames", summary.held_out))
    if summary.before:
        rows.append((baseline_label, summary.before))
    rows += [
        ("Tolerance", summary.tolerance),
        *format_error_rows(summary.errors),
        *format_verdict_rows(summary.verdict),
    ]
    rows.append(("Report", Path(summary.run, "report.html")))
    print_table(rows, title=summary.run)
