"""The `demo` command."""

from .. import _demo
from ..console import print_json, print_table, show_progress_bar
from ._help import inherit_parameter_help
from ._options import JsonFlag, OptionalOutputPath


@inherit_parameter_help(_demo.demo)
def demo(*, output: OptionalOutputPath = None, minutes: float = _demo.DEFAULT_MINUTES, json: JsonFlag = False) -> None:
    """Train, prune, export and evaluate a model of a built-in bracket. Nothing is downloaded."""
    with show_progress_bar() as progress:
        result = _demo.demo(output, minutes, progress)
    if json:
        print_json(result)
    else:
        _print_result(result)


def _print_result(result: _demo.DemoResult) -> None:
    parity = result.parity
    latency = result.latency
    rows = [
        ("Accuracy", f"{result.accuracy}, in {result.accuracy.frames} held-out renders"),
        ("Verdict", result.verdict.message),
        ("Parity", f"{parity.median_mm:.4f} mm and {parity.median_degrees:.4f}° from torch at the median"),
        ("Latency", f"{latency.median_ms:.1f} ms on {latency.backend}, {latency.poses_per_frame:.1f} poses per frame"),
        ("Bundle", result.bundle),
        ("Image", f"{result.picture}, of the four frames with the most poses"),
    ]
    print_table(rows, title="rscs6d demo")
