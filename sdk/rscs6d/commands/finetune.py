"""The `finetune` command."""

from pathlib import Path

from rscs6d_training.devices import DeviceName
from rscs6d_training.finetuning.finetune import finetune_run
from rscs6d_training.finetuning.label_images import LABEL_IMAGE_DIRECTORY
from rscs6d_training.finetuning.summary import FinetuneSummary

from ..console import print_json, print_table, show_progress_bar
from ._help import inherit_parameter_help
from ._options import JsonFlag, OutputPath, SourceFlags


@inherit_parameter_help(finetune_run)
def finetune(
    run: Path | None = None,
    /,
    *,
    source: str | None = None,
    output: OutputPath,
    empty: str | None = None,
    frames: int | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    device: DeviceName = "auto",
    resume: bool = False,
    json: JsonFlag = False,
    flags: SourceFlags | None = None,
) -> None:
    """Label a recording with a run's own model, train on the confirmed labels and on renders, and write a new run.

    The new run keeps the initial model if the fine-tuned one is worse, or if there is nothing to train on.
    """
    options = (flags or SourceFlags()).create_source_options()
    with show_progress_bar() as progress:
        summary = finetune_run(
            run,
            source,
            options,
            output=output,
            empty=empty,
            frames=frames,
            minutes=minutes,
            steps=steps,
            device=device,
            resume=resume,
            progress=progress,
        )
    if json:
        print_json(summary)
    else:
        _print_summary(summary)


def _print_summary(summary: FinetuneSummary) -> None:
    label_counts = ", ".join(f"{count} of {name}" for name, count in summary.model_labels.items())
    rows: list[tuple[str, object]] = [
        ("Result", summary.message),
        ("Model labels", f"{label_counts}, in {summary.frames} frames"),
        ("Held-out frames, before", summary.before),
        ("Held-out frames, after", summary.after),
        ("Renders, before", summary.rendered_before),
        ("Renders, after", summary.rendered_after),
        ("Label images", Path(summary.run, LABEL_IMAGE_DIRECTORY)),
    ]
    print_table([(label, value) for label, value in rows if value is not None], title=summary.run)
