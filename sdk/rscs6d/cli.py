"""The `rscs6d` command."""

import logging
import sys
from argparse import ArgumentParser
from collections.abc import Sequence
from importlib import import_module

from rscs6d_runtime.errors import Rscs6dError

from ._extras import explain_missing_extras

COMMANDS = {
    "demo": "Train, export and validate a model of a built-in object.",
    "onboard": "Create a bundle from meshes in about a minute, without training.",
    "train": "Train a model from meshes or a dataset.",
    "finetune": "Adapt a trained model to an unlabeled recording of your cell.",
    "prune": "Make a trained model smaller and faster.",
    "sweep": "Compare pruning ratios and recommend one.",
    "export": "Export a run as a bundle.",
    "build": "Compile a bundle for this device's GPU or processor.",
    "validate": "Check that a bundle reproduces the torch model's poses.",
    "render": "Render a labeled test set of a run's objects.",
    "evaluate": "Measure accuracy on a BOP dataset, or repeatability on a recording.",
    "linemod": "Reproduce RSCS6D's experiments on LINEMOD.",
    "run": "Estimate poses from a camera, a recording or a directory.",
    "serve": "Answer a robot controller's requests for picks.",
    "inspect": "Show a bundle's contents, or extract its graphs.",
    "bench": "Measure a bundle's latency and memory.",
    "record": "Record a RealSense camera to a file.",
    "calibrate": "Calibrate a camera, or a camera to a robot.",
    "doctor": "Check the installation, the backends and the cameras.",
}
"""The summary of each command. A command is the function, or cyclopts App, of that name in `commands/<name>.py`."""

EXIT_FAILURE = 1
EXIT_INTERRUPTED = 130  # 128 + SIGINT
EXIT_BROKEN_PIPE = 141  # 128 + SIGPIPE


class _StderrHandler(logging.Handler):
    """Writes to the current `sys.stderr`, which a progress bar redirects so that messages appear above it."""

    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record), file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status.

    Args:
        arguments: The command line without the program name. Default: `sys.argv[1:]`.
    """
    _configure_logging()
    try:
        with explain_missing_extras():
            return _run_command(list(sys.argv[1:] if arguments is None else arguments))
    except BrokenPipeError:
        sys.stdout = None  # The reader closed the pipe, as `| head` does, so Python must not flush stdout at exit.
        return EXIT_BROKEN_PIPE
    except (Rscs6dError, OSError) as error:
        print("error:", " ".join(str(error).splitlines()), file=sys.stderr)
        return EXIT_FAILURE
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return EXIT_INTERRUPTED


def _configure_logging() -> None:
    logging.basicConfig(format="%(message)s", handlers=[_StderrHandler()])
    for package in ("runtime", "calibration", "scenes", "models", "training", "export"):
        logging.getLogger(f"rscs6d_{package}").setLevel(logging.INFO)


def _run_command(arguments: list[str]) -> int:
    """Import and call only the requested command, which returns its exit status, or None for success."""
    command_name = _parse_command_name(arguments[0] if arguments else "--help")
    from cyclopts import App, Parameter  # Importing cyclopts takes longer than `rscs6d --help` takes to run.

    from .console import configure_output_streams

    configure_output_streams()
    app = App(
        name="rscs6d",
        help_format="plaintext",
        version_flags=(),
        default_parameter=Parameter(negative_iterable=()),
        result_action="return_value",
        suppress_keyboard_interrupt=False,
    )
    command_module = import_module(f"rscs6d.commands.{command_name}")
    app.command(getattr(command_module, command_name), name=command_name)
    return app(arguments) or 0


def _parse_command_name(first_argument: str) -> str:
    """Return the command's name. `--help`, `--version` and an unknown name exit here, with no command imported."""
    parser = ArgumentParser(
        prog="rscs6d",
        description="6D object pose on the edge: from a CAD file to verified poses on RGB-D frames.",
        epilog="`rscs6d COMMAND --help` lists a command's options.",
    )
    parser.add_argument("--version", action="store_true", help="show the version and exit")
    subparsers = parser.add_subparsers(dest="command", title="commands", metavar="COMMAND [OPTIONS]")
    for name, summary in COMMANDS.items():
        subparsers.add_parser(name, help=summary)
    parsed = parser.parse_args([first_argument])
    if parsed.command is None:
        print(import_module("rscs6d").__version__)
        parser.exit()
    return parsed.command
