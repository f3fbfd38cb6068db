"""The `serve` command."""

from pathlib import Path

from .._serve import serve_cell
from ..console import print_json, print_table
from ._options import JsonFlag
from ._signals import handle_stop_signals_as_interrupt


def serve(cell: Path, /, *, json: JsonFlag = False) -> None:
    """Answer a robot controller's requests for picks, over HTTP and TCP, until interrupted.

    Args:
        cell: A TOML file that names the bundles, hand-eye calibration, grasps, gripper, workspace and listeners.
    """
    with handle_stop_signals_as_interrupt():
        summary = serve_cell(cell)
    if json:
        print_json(summary)
    else:
        print_table([("Seconds", f"{summary.seconds:.0f}"), *summary.response_counts.items()])
