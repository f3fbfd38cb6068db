"""The `sweep` command."""

from pathlib import Path

from rscs6d_export import pruning_sweep
from rscs6d_runtime.backends.factory import BackendName
from rscs6d_training.devices import DeviceName

from .._extras import require_library
from ..console import print_json, print_table, show_progress_bar
from ._help import inherit_parameter_help
from ._options import JsonFlag, OutputPath
from ._parsing import parse_ratios


@inherit_parameter_help(pruning_sweep.sweep)
def sweep(
    run: Path,
    /,
    *,
    output: OutputPath,
    ratios: str | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    device: DeviceName = "auto",
    backend: BackendName = "auto",
    json: JsonFlag = False,
) -> None:
    """Prune a run by several ratios, measure each bundle's latency and accuracy, and recommend one.

    Args:
        ratios: The fractions of the prunable channels to remove. Default: 0.2,0.3,0.4,0.5.
    """
    require_library("onnxruntime")
    with show_progress_bar() as progress:
        result = pruning_sweep.sweep(
            run,
            output=output,
            ratios=parse_ratios(ratios) or pruning_sweep.DEFAULT_RATIOS,
            minutes=minutes,
            steps=steps,
            device=device,
            backend=backend,
            progress=progress,
        )
    if json:
        print_json(result)
    else:
        _print_result(result)


def _print_result(result: pruning_sweep.SweepResult) -> None:
    rows = [
        (
            f"{variant.ratio:g}",
            variant.precision,
            f"{variant.parameters:,}",
            f"{variant.median_ms:.1f}",
            variant.accuracy,
            _describe_variant(variant, result),
        )
        for variant in result.variants
    ]
    header = ("Ratio", "Precision", "Parameters", f"ms on {result.backend}", "Renders", "")
    print_table(rows, header=header, title=result.plot)


def _describe_variant(variant: pruning_sweep.SweepVariant, result: pruning_sweep.SweepResult) -> str:
    if (variant.ratio, variant.precision) == (result.recommended, result.recommended_precision):
        return "recommended"
    return ", ".join(variant.list_regressions(pruning_sweep.find_baseline(variant, result.variants)))
