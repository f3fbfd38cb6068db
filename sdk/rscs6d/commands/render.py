"""The `render` command."""

from pathlib import Path

from rscs6d_training import dataset_rendering

from ..console import print_json, print_table, show_progress_bar
from ._help import inherit_parameter_help
from ._options import JsonFlag, OutputPath


@inherit_parameter_help(dataset_rendering.render_dataset)
def render(
    run: Path,
    /,
    *,
    output: OutputPath,
    frames: int = dataset_rendering.DEFAULT_FRAME_COUNT,
    seed: int = 0,
    json: JsonFlag = False,
) -> None:
    """Render a labeled BOP test set of a run's objects, for `rscs6d evaluate`."""
    with show_progress_bar() as progress:
        result = dataset_rendering.render_dataset(run, output=output, frames=frames, seed=seed, progress=progress)
    if json:
        print_json(result)
        return
    rows = [("Frames", result.frame_count), ("Instances", result.instance_count), ("Targets", result.target_count)]
    print_table(rows, title=result.dataset)
