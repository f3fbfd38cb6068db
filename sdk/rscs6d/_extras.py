"""Conversion of a missing optional library into an error that says how to install it."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from traceback import walk_tb

from rscs6d_runtime.errors import Rscs6dError
from rscs6d_runtime.installation import format_install_instruction

EXTRA_BY_MODULE = {
    **{
        f"rscs6d.commands.{name}": "train"
        for name in ("demo", "onboard", "train", "finetune", "prune", "sweep", "export", "render", "linemod")
    },
    "rscs6d._demo": "train",
    "rscs6d_export": "train",
    "rscs6d_training": "train",
    "rscs6d_models": "train",
    "rscs6d_scenes": "eval",
    "onnxruntime": "cpu",
    "pyrealsense2": "realsense",
    "rosbags": "ros",
    "aiohttp": "serve",
    "prometheus_client": "serve",
}
"""The extra that installs a library, or the dependencies of one of our modules."""


class MissingExtraError(Rscs6dError, ModuleNotFoundError):
    """A feature requires an optional library that is not installed."""


def require_library(library_name: str) -> None:
    """Raise MissingExtraError now if a library of `EXTRA_BY_MODULE`, which is imported only later, is missing."""
    if find_spec(library_name) is None:
        raise _create_error(library_name, EXTRA_BY_MODULE[library_name])


@contextmanager
def explain_missing_extras() -> Iterator[None]:
    """Convert the ModuleNotFoundError of an optional library into a MissingExtraError."""
    try:
        yield
    except MissingExtraError:
        raise
    except ModuleNotFoundError as error:
        library_name = _get_top_level_name(error.name or "")
        extra_name = EXTRA_BY_MODULE.get(library_name) or _find_importer_extra(error)
        if extra_name is None or library_name.startswith("rscs6d"):
            raise
        raise _create_error(library_name, extra_name) from error


def _find_importer_extra(error: ModuleNotFoundError) -> str | None:
    """Return the extra of the outermost module in the traceback that has one."""
    for frame, _ in walk_tb(error.__traceback__):
        module_name = frame.f_globals.get("__name__", "")
        for name in (module_name, _get_top_level_name(module_name)):
            if name in EXTRA_BY_MODULE:
                return EXTRA_BY_MODULE[name]
    return None


def _get_top_level_name(module_name: str) -> str:
    return module_name.partition(".")[0]


def _create_error(library_name: str, extra_name: str) -> MissingExtraError:
    instruction = format_install_instruction(library_name, extra_name)
    return MissingExtraError(f"This requires {library_name}, which is not installed. {instruction}", name=library_name)
