"""The `export` command."""

from pathlib import Path

from rscs6d_export import exporter
from rscs6d_export.tolerances import Precision

from .._extras import require_library
from ..console import print_json, print_table, show_progress_bar
from ._help import inherit_parameter_help
from ._options import JsonFlag, OutputPath, SourceFlags
from ._quality import format_verdict_rows
from .validate import format_parity_rows


@inherit_parameter_help(exporter.export)
def export(
    run: Path,
    /,
    *,
    output: OutputPath,
    precision: Precision = "fp32",
    calibration: str | None = None,
    flags: SourceFlags | None = None,
    ignore_verdict: bool = False,
    json: JsonFlag = False,
) -> None:
    """Export a run as a bundle, which is written only if it reproduces the torch model's poses."""
    require_library("onnxruntime")
    options = flags.create_source_options() if flags else None
    with show_progress_bar() as progress:
        result = exporter.export(
            run,
            output=output,
            precision=precision,
            calibration=calibration,
            options=options,
            ignore_verdict=ignore_verdict,
            progress=progress,
        )
    if json:
        print_json(result)
        return
    rows = [
        ("Id", result.id),
        ("Size", f"{result.size_bytes / 1e6:.1f} MB, {result.precision.upper()}"),
        *format_parity_rows(result.parity),
        *format_verdict_rows(result.verdict),
    ]
    print_table(rows, title=result.bundle)
