"""Reading and writing of run directories, which docs/formats.md specifies.

Reading migrates an older run in memory and leaves its files unchanged. The first write to it upgrades `config.json`
together with the tensor file. Each file records its own format version, so a run also opens correctly if the process
was killed between those two renames.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import msgspec
import safetensors
import safetensors.numpy
import safetensors.torch
from filelock import FileLock, Timeout
from torch import Tensor

from rscs6d_models.architectures.base import Model
from rscs6d_models.architectures.factory import build_model
from rscs6d_models.channel_widths import get_channel_widths, set_channel_widths
from rscs6d_runtime.atomic_io import PathLike, create_atomically, replace_atomically
from rscs6d_runtime.errors import InputError, Rscs6dError
from rscs6d_runtime.versioning import require_supported_version
from rscs6d_scenes.meshes.mesh import Mesh
from rscs6d_scenes.meshes.target_object import TargetObject

from ..data.object_specs import MAX_OBJECT_COUNT
from .checkpoint import Checkpoint, TrainingState
from .config import FORMAT_VERSION, RunConfig, TrainingConfig
from .migrations import migrate_config, migrate_trainer_keys, migrate_training_state, migrate_weights
from .run import Run

CONFIG_FILENAME = "config.json"
WEIGHTS_FILENAME = "weights.safetensors"
CHECKPOINT_FILENAME = "checkpoint.safetensors"
LOCK_FILENAME = ".lock"
MESH_DIRECTORY = "meshes"

MODEL_KEY_PREFIX = "model/"
"""Distinguishes the model's tensors from the trainer's in a checkpoint."""
VERSION_KEY = "format_version"
"""In `config.json`, and in the metadata of tensor files from version 2."""
STATE_METADATA_KEY = "progress"


def create_run(
    directory: PathLike,
    target_objects: Sequence[TargetObject],
    reject_meshes: Sequence[Mesh],
    model: Model,
    training_config: TrainingConfig,
    elapsed_seconds: float,
) -> Run:
    """Write an unfinished run atomically, so that it can be resumed as soon as it exists."""
    config = RunConfig(
        model_name=model.config.name,
        objects=tuple(target.info for target in target_objects),
        colors=tuple(target.color for target in target_objects),
        reject_count=len(reject_meshes),
        focal_length=model.config.focal_length,
        keypoints=model.config.keypoints,
        size=model.config.size,
        head=model.config.head,
        noise_by_pixel=model.config.noise_by_pixel,
        family_representatives=model.config.family_representatives,
        has_verifier=model.config.has_verifier,
        has_polish=model.config.has_polish,
        channel_widths=get_channel_widths(model),
        training=training_config,
    )
    run = Run(Path(directory), config, target_objects, reject_meshes, model)
    meshes = [*(target.mesh for target in target_objects), *reject_meshes]
    with create_atomically(directory) as temporary_directory:
        (temporary_directory / MESH_DIRECTORY).mkdir(parents=True)
        _write_config(temporary_directory / CONFIG_FILENAME, config)
        for path, mesh in zip(_list_mesh_paths(temporary_directory, config), meshes, strict=True):
            _write_mesh(path, mesh)
        checkpoint = Checkpoint(TrainingState(elapsed_seconds=elapsed_seconds), {})
        save_checkpoint(replace(run, directory=temporary_directory), checkpoint)
    return run


def load_run(directory: PathLike) -> Run:
    """Load a finished run, with its model on the CPU in evaluation mode."""
    run = _load_without_weights(Path(directory))
    if not (run.directory / WEIGHTS_FILENAME).is_file():
        raise InputError(f"{directory} has not finished training. Finish it with: rscs6d train --resume -o {directory}")
    with _translate_read_errors(run.directory):
        tensors, _, version = _read_tensor_file(run.directory / WEIGHTS_FILENAME)
        run.model.load_state_dict(migrate_weights(tensors, run.config.model_name, version))
    run.model.eval()
    return run


def load_unfinished_run(directory: PathLike) -> tuple[Run, Checkpoint]:
    """Load a run at its last checkpoint, with its model on the CPU."""
    run = _load_without_weights(Path(directory))
    if (run.directory / WEIGHTS_FILENAME).is_file():
        raise InputError(
            f"{directory} has finished training, so there is nothing to resume. Export it, or choose a new -o."
        )
    with _translate_read_errors(run.directory):
        tensors, metadata, version = _read_tensor_file(run.directory / CHECKPOINT_FILENAME)
        state = migrate_training_state(msgspec.json.decode(metadata[STATE_METADATA_KEY], type=TrainingState), version)
        model_tensors = {
            key.removeprefix(MODEL_KEY_PREFIX): tensors.pop(key)
            for key in list(tensors)
            if key.startswith(MODEL_KEY_PREFIX)
        }
        run.model.load_state_dict(migrate_weights(model_tensors, run.config.model_name, version))
        return run, Checkpoint(state, migrate_trainer_keys(tensors, version))


def has_checkpoint(directory: Path) -> bool:
    """Return whether `directory` holds an unfinished run."""
    return (directory / CHECKPOINT_FILENAME).is_file()


def save_checkpoint(run: Run, checkpoint: Checkpoint) -> None:
    """Replace the run's checkpoint, unless the model has non-finite weights."""
    model_tensors = {MODEL_KEY_PREFIX + key: tensor for key, tensor in run.model.state_dict().items()}
    if not all(tensor.isfinite().all() for tensor in model_tensors.values()):
        raise Rscs6dError(
            f"Training diverged before step {checkpoint.state.step}. The last valid checkpoint is kept. "
            f"Continue from it with: rscs6d train --resume -o {run.directory}"
        )
    metadata = {STATE_METADATA_KEY: msgspec.json.encode(checkpoint.state).decode()}
    _write_tensor_file(run, CHECKPOINT_FILENAME, model_tensors | checkpoint.trainer_tensors, metadata)


def save_weights(run: Run) -> None:
    """Write the final weights, whose presence marks the run as finished, and delete the checkpoint."""
    _write_tensor_file(run, WEIGHTS_FILENAME, run.model.state_dict(), {})
    (run.directory / CHECKPOINT_FILENAME).unlink(missing_ok=True)


def save_file(run: Run, filename: str, content: bytes) -> None:
    """Atomically write a file in the run's directory."""
    with replace_atomically(run.directory / filename) as temporary_path:
        temporary_path.write_bytes(content)


@contextmanager
def lock_run(directory: Path) -> Iterator[None]:
    """Hold the run's exclusive lock, or raise InputError at once if another process holds it."""
    try:
        with FileLock(directory / LOCK_FILENAME, timeout=0):
            yield
    except Timeout:
        raise InputError(f"{directory} is being trained by another process. Wait for it, or stop it.") from None


def _load_without_weights(directory: Path) -> Run:
    if directory.is_file():
        raise InputError(
            f"{directory} is a file, not a run directory. A bundle, whether exported or onboarded, cannot be trained "
            "further. Pass the directory that `rscs6d train -o` created; for an onboarded object, train from its mesh."
        )
    if not (directory / CONFIG_FILENAME).is_file():
        raise InputError(f"There is no run at {directory}. Pass the directory that `rscs6d train -o` created.")
    with _translate_read_errors(directory):
        require_supported_version(_read_config_version(directory), FORMAT_VERSION, directory)
        config = migrate_config(msgspec.json.decode(_read_config_text(directory), type=RunConfig))
        meshes = [Mesh.from_arrays(safetensors.numpy.load_file(path)) for path in _list_mesh_paths(directory, config)]
        object_count = len(config.objects)
        target_objects = [
            TargetObject(info, mesh, color)
            for info, mesh, color in zip(config.objects, meshes[:object_count], config.colors, strict=True)
        ]
        model = build_model(config.to_model_config())
        set_channel_widths(model, config.channel_widths)
    return Run(directory, config, target_objects, meshes[object_count:], model)


def _read_config_text(directory: Path) -> str:
    return (directory / CONFIG_FILENAME).read_text(encoding="utf-8-sig")


def _read_config_version(directory: Path) -> int:
    return msgspec.json.decode(_read_config_text(directory), type=dict)[VERSION_KEY]


def _write_config(path: Path, config: RunConfig) -> None:
    path.write_bytes(msgspec.json.format(msgspec.json.encode(config)))


def _list_mesh_paths(directory: Path, config: RunConfig) -> list[Path]:
    """List the target objects' mesh files, followed by the reject meshes' files."""
    stems = [str(info.id) for info in config.objects]
    stems += [f"reject-{index}" for index in range(min(config.reject_count, MAX_OBJECT_COUNT))]
    return [directory / MESH_DIRECTORY / f"{stem}.safetensors" for stem in stems]


def _write_mesh(path: Path, mesh: Mesh) -> None:
    path.write_bytes(safetensors.numpy.save(mesh.as_arrays()))


def _read_tensor_file(path: Path) -> tuple[dict[str, Tensor], dict[str, str], int]:
    """Return a file's tensors, metadata and format version."""
    with safetensors.safe_open(path, "pt") as tensor_file:
        tensors = {key: tensor_file.get_tensor(key) for key in tensor_file.keys()}  # noqa: SIM118
        metadata = tensor_file.metadata() or {}
    version = int(metadata.get(VERSION_KEY, 1))
    require_supported_version(version, FORMAT_VERSION, path)
    return tensors, metadata, version


def _write_tensor_file(run: Run, filename: str, tensors: Mapping[str, Tensor], metadata: dict[str, str]) -> None:
    """Write tensors in the current format. An older `config.json` is replaced only if that write succeeds."""
    contiguous_tensors = {key: tensor.cpu().contiguous() for key, tensor in tensors.items()}
    content = safetensors.torch.save(contiguous_tensors, metadata | {VERSION_KEY: str(FORMAT_VERSION)})
    with ExitStack() as stack:
        if _read_config_version(run.directory) < FORMAT_VERSION:
            _write_config(stack.enter_context(replace_atomically(run.directory / CONFIG_FILENAME)), run.config)
        save_file(run, filename, content)


@contextmanager
def _translate_read_errors(directory: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, LookupError, TypeError, ValueError, RuntimeError, safetensors.SafetensorError) as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"The run at {directory} is corrupt ({reason}). Copy it again, or retrain.") from error
