"""Data-parallel training under `torchrun`: each process renders its own batches, and gradients are averaged.

Rank 0 alone controls the budget, fits the score and writes the run. Without `torchrun`, every collective is a no-op.

`DistributedDataParallel` is not used because it requires each backward pass to follow one `forward` call of the
wrapped module, whereas the losses call several methods of a network.
"""

import atexit
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import TypeVar, cast

import torch
import torch.distributed as dist
from torch import Tensor, nn

from rscs6d_runtime.atomic_io import PathLike

COLLECTIVE_TIMEOUT = timedelta(days=1)
"""Long, because the other ranks wait while rank 0 fits the score and tests the model."""

Value = TypeVar("Value")


def get_rank() -> int:
    """Return this process's index among all processes."""
    return _get_launcher_variable("RANK", 0)


def get_local_rank() -> int:
    """Return this process's index among those on its host."""
    return _get_launcher_variable("LOCAL_RANK", 0)


def get_local_world_size() -> int:
    """Return the number of processes on this host."""
    return _get_launcher_variable("LOCAL_WORLD_SIZE", 1)


def get_output_directory(output: PathLike, copy_contents: bool = False) -> Path:
    """Return `output` on rank 0, and on other ranks a temporary path that is deleted at exit.

    With `copy_contents`, the temporary path is a copy of `output`. Otherwise it does not exist yet.
    """
    if get_rank() == 0:
        return Path(output)
    temporary_directory = tempfile.mkdtemp(prefix="rscs6d-")
    atexit.register(shutil.rmtree, temporary_directory)
    run_directory = Path(temporary_directory, "run")
    if copy_contents:
        shutil.copytree(output, run_directory)
    return run_directory


@contextmanager
def join_process_group() -> Iterator[None]:
    """Initialize the default process group for the duration of the block, if there are several processes."""
    if _get_launcher_variable("WORLD_SIZE", 1) == 1:
        yield
        return
    # Gloo, because NCCL can deadlock when several threads use it concurrently.
    dist.init_process_group("gloo", timeout=COLLECTIVE_TIMEOUT)
    try:
        yield
    finally:
        dist.destroy_process_group()


def create_process_group() -> "dist.ProcessGroup | None":
    """Create a group for one thread, so that its collectives do not interleave with those of other threads."""
    return cast("dist.ProcessGroup", dist.new_group()) if dist.is_initialized() else None


def broadcast_parameters(*modules: nn.Module) -> None:
    """Overwrite the modules' parameters and buffers with those of rank 0."""
    if not dist.is_initialized():
        return
    for module in modules:
        for tensor in module.state_dict().values():
            contiguous_tensor = tensor.contiguous()
            dist.broadcast(contiguous_tensor, src=0)
            tensor.copy_(contiguous_tensor)


def all_reduce_gradients(gradients: list[Tensor], group: "dist.ProcessGroup | None") -> None:
    """Replace each gradient in place with its mean over the processes."""
    if group is None:
        return
    flat_sum = torch.cat([gradient.flatten() for gradient in gradients])
    dist.all_reduce(flat_sum, group=group)
    sizes = [gradient.numel() for gradient in gradients]
    for gradient, gradient_sum in zip(gradients, flat_sum.split(sizes), strict=True):
        gradient.copy_(gradient_sum.view(gradient.shape) / dist.get_world_size())


def broadcast_value(value: Value) -> Value:
    """Return the `value` that rank 0 passed, which must consist of built-in types."""
    if not dist.is_initialized():
        return value
    values = [value]
    dist.broadcast_object_list(values, src=0)
    return values[0]


def synchronize_steps(steps: Iterable[tuple[int, float]]) -> Iterator[tuple[int, float]]:
    """Yield rank 0's (step, progress) pairs on every rank, because the processes' timers differ."""
    local_steps = iter(steps)
    while (step := broadcast_value(next(local_steps, None))) is not None:
        yield step


def _get_launcher_variable(name: str, default: int) -> int:
    return int(os.environ[name]) if dist.is_available() and dist.is_torchelastic_launched() else default
