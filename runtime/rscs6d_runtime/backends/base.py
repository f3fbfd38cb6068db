"""The interface that every inference backend implements."""

from collections.abc import Mapping
from typing import Protocol, runtime_checkable

import numpy as np

from ..bundle.manifest import TensorSpec

Tensors = Mapping[str, np.ndarray]
"""Arrays by graph tensor name."""

GPU_BACKEND_NAMES = ("tensorrt", "cuda")
CPU_BACKEND_NAMES = ("compiled", "cpu")
BACKEND_NAMES = (*GPU_BACKEND_NAMES, *CPU_BACKEND_NAMES)
"""In order of preference."""


class InferenceBackend(Protocol):
    """Runs the stages of one model. It processes one frame at a time, so callers must hold a lock."""

    @property
    def name(self) -> str:
        """The backend that actually runs the graphs, such as "compiled", "cpu" or "tensorrt"."""

    def load_frame(self, tensors: Tensors) -> None:
        """Upload the inputs that all stages read. They remain loaded until the next call."""

    def run_stage(self, stage: str, inputs: Tensors) -> dict[str, np.ndarray]:
        """Run `stage` on the loaded frame and the stage's own `inputs`. The caller owns the returned arrays."""


@runtime_checkable
class GpuInferenceBackend(Protocol):
    """A backend that also accepts frames in the memory of its own GPU."""

    def load_gpu_frame(self, image_size: tuple[int, int], addresses: Mapping[str, int], inputs: Tensors) -> np.ndarray:
        """Run the "prepare" stage on device images and load its outputs as the frame, instead of `load_frame`.

        Args:
            image_size: (height, width) of the images.
            addresses: The device address of each image, by input name.
            inputs: The stage's remaining inputs, in host memory.

        Returns:
            The depth thumbnail, in host memory.
        """


def resolve_shape(tensor: TensorSpec, dimensions: Mapping[str, int]) -> tuple[int, ...]:
    """Return the shape of `tensor`, with each symbolic dimension replaced by its size in `dimensions`."""
    return tuple(dimensions[size] if isinstance(size, str) else size for size in tensor.shape)
