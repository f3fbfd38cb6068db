"""The `linemod` command."""

from pathlib import Path
from statistics import mean

from rscs6d_export import linemod_experiment
from rscs6d_export.pruning_sweep import DEFAULT_RATIOS
from rscs6d_models.architectures.config import ModelSize
from rscs6d_training.devices import DeviceName

from .._extras import require_library
from ..console import print_json, print_table, show_progress_bar
from ._help import inherit_parameter_help
from ._options import JsonFlag, OutputPath
from ._parsing import parse_object_ids, parse_ratios


@inherit_parameter_help(linemod_experiment.linemod)
def linemod(
    data: Path,
    /,
    *,
    output: OutputPath,
    objects: str | None = None,
    ratios: str | None = None,
    size: ModelSize | None = None,
    pretrained: Path | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    seed: int = 0,
    device: DeviceName = "auto",
    json: JsonFlag = False,
) -> None:
    """Reproduce RSCS6D's experiments on LINEMOD, and print its Tables 1 and 2.

    Args:
        objects: The object ids, like 1,5. Default: those of the papers' 13 objects that the dataset has.
        ratios: The pruning ratios of Table 2. Default: 0.2,0.3,0.4,0.5.
    """
    require_library("onnxruntime")
    with show_progress_bar() as progress:
        result = linemod_experiment.linemod(
            data,
            output=output,
            objects=parse_object_ids(objects),
            ratios=parse_ratios(ratios) or DEFAULT_RATIOS,
            size=size,
            pretrained=pretrained,
            minutes=minutes,
            steps=steps,
            seed=seed,
            device=device,
            progress=progress,
        )
    if json:
        print_json(result)
    else:
        _print_tables(result)


def _print_tables(result: linemod_experiment.LinemodResult) -> None:
    # One column per pruning ratio, starting with the unpruned model.
    columns = list(zip(*(object_result.cells for object_result in result.objects), strict=True))
    header = ["", *(f"{column[0].ratio:.0%} pruned" if column[0].ratio else "Original" for column in columns)]
    rows = [
        [object_result.name, *(f"{100 * cell.add_or_s:.1f}" for cell in object_result.cells)]
        for object_result in result.objects
    ]
    rows.append(["mean", *(f"{100 * mean(cell.add_or_s for cell in column):.1f}" for column in columns)])
    rows.append(["FPS", *(f"{mean(cell.frames_per_second for cell in column):.1f}" for column in columns)])
    print_table([row[:2] for row in rows], title=f"Table 1: ADD(-S) in %, at {result.objects[0].size} size")

    parameter_counts = [mean(cell.parameters for cell in column) for column in columns]
    rows.append(["Parameters, millions", *(f"{count / 1e6:.2f}" for count in parameter_counts)])
    print_table(rows, header=header, title="Table 2: by pruning ratio")
