"""The `onboard` command."""

from pathlib import Path

from rscs6d_export.onboarding import onboard_objects
from rscs6d_scenes.meshes.mesh_io import Units

from .._extras import require_library
from ..console import print_json, print_table, show_progress_bar
from ._help import inherit_parameter_help
from ._options import JsonFlag, OutputPath
from ._parsing import parse_distance_range, parse_object_ids
from ._quality import format_verdict_rows
from .validate import format_parity_rows


@inherit_parameter_help(onboard_objects)
def onboard(
    *meshes: Path,
    output: OutputPath,
    dataset: Path | None = None,
    objects: str | None = None,
    units: Units | None = None,
    color: str | None = None,
    symmetry: str | None = None,
    distance: str | None = None,
    json: JsonFlag = False,
) -> None:
    """Create a bundle from meshes in about a minute, without training.

    Args:
        objects: The ids of the dataset's objects, like 1,5. Default: all.
        distance: The minimum and maximum camera distance in meters, like 0.4,0.9. Default: derived from the size.
    """
    require_library("onnxruntime")
    with show_progress_bar() as progress:
        result = onboard_objects(
            meshes,
            output=output,
            dataset=dataset,
            objects=parse_object_ids(objects),
            units=units,
            color=color,
            symmetry=symmetry,
            distance=parse_distance_range(distance),
            progress=progress,
        )
    if json:
        print_json(result)
        return
    rows = [
        ("Id", result.id),
        ("Created", f"{result.size_bytes / 1e6:.1f} MB in {result.seconds:.0f} s"),
        ("Score threshold", str(result.min_score)),
        *format_parity_rows(result.parity),
        *format_verdict_rows(result.verdict),
    ]
    print_table(rows, title=result.bundle)
