"""The output directory during fine-tuning.

It holds a copy of the initial run and the candidate run, and becomes a run itself only when one of the two is selected.
An interruption therefore never leaves a model that can be exported but has not been compared.
"""

import shutil
from pathlib import Path

from rscs6d_runtime.atomic_io import replace_atomically
from rscs6d_runtime.errors import InputError

from ..pipeline import PREVIEWS_FILENAME, REPORT_FILENAME
from ..reporting.summary import SUMMARY_FILENAME
from ..runs.storage import CONFIG_FILENAME, MESH_DIRECTORY, WEIGHTS_FILENAME
from .recording import RECORDING_DIRECTORY

INITIAL_DIRECTORY = "initial"
CANDIDATE_DIRECTORY = "candidate"

_RUN_FILE_PATTERNS = (
    f"{MESH_DIRECTORY}/[!.]*",
    f"{RECORDING_DIRECTORY}/[!.]*",
    PREVIEWS_FILENAME,
    REPORT_FILENAME,
    SUMMARY_FILENAME,
    CONFIG_FILENAME,
    WEIGHTS_FILENAME,
)
"""The weights are last, because they mark a run as finished."""


def is_unfinished_finetuning(directory: Path) -> bool:
    """Return whether `directory` is the output of an interrupted `finetune_run`."""
    return (directory / CANDIDATE_DIRECTORY / CONFIG_FILENAME).is_file() and not (directory / WEIGHTS_FILENAME).exists()


def require_finished_finetuning(directory: Path) -> None:
    """Raise InputError if `directory` holds an interrupted fine-tuning."""
    if is_unfinished_finetuning(directory):
        raise InputError(
            f"{directory} holds an interrupted fine-tuning. Choose another -o, or finish it with: "
            f"rscs6d finetune --resume -o {directory}"
        )


def copy_run(source_directory: Path, destination_directory: Path) -> None:
    """Copy the files of a finished run."""
    for pattern in _RUN_FILE_PATTERNS:
        for path in source_directory.glob(pattern):
            with replace_atomically(destination_directory / path.relative_to(source_directory)) as temporary_path:
                shutil.copyfile(path, temporary_path)


def promote_run(directory: Path, selected_name: str) -> None:
    """Make the subdirectory `selected_name` the run in `directory`, and delete both subdirectories."""
    copy_run(directory / selected_name, directory)
    for name in (INITIAL_DIRECTORY, CANDIDATE_DIRECTORY):
        shutil.rmtree(directory / name)
