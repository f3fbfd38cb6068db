"""Synthetic stage inputs, for building engines and warming up a backend before the first frame."""

import numpy as np

from ..bundle import tensor_names
from ..bundle.graph_inputs import build_detect_inputs, build_frame_inputs, truncate_camera_inputs
from ..bundle.manifest import Manifest, TensorSpec
from ..geometry.intrinsics import Intrinsics
from .base import CPU_BACKEND_NAMES, InferenceBackend, resolve_shape
from .batching import BATCH_SIZES


def create_blank_inputs(
    intrinsics: Intrinsics, focal_length: float, object_count: int, candidate_count: int
) -> dict[str, np.ndarray]:
    """Create the inputs for a black plane at a depth of 1 m, with every candidate on the optical axis at that depth.

    Args:
        intrinsics: The frame's camera.
        focal_length: The detector's focal length, in pixels.
        object_count: The number of objects in the model.
        candidate_count: The size of the batch dimension.

    Returns:
        The inputs of all stages by tensor name, except those for which zeros are valid.
    """
    image_size = (intrinsics.height, intrinsics.width)
    detect_inputs = build_detect_inputs(intrinsics, focal_length, np.ones(object_count))
    frame_inputs = build_frame_inputs(np.zeros((*image_size, 3), np.uint8), np.ones(image_size, np.float32), intrinsics)
    pose = np.array([[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 1]], np.float32)
    return {
        **frame_inputs,
        **detect_inputs,
        tensor_names.CENTERS: np.tile(pose[:, 3], (candidate_count, 1)),
        tensor_names.OBJECT_INDICES: np.zeros(candidate_count, np.int32),
        tensor_names.DETECTION_SCORES: np.ones(candidate_count, np.float32),
        tensor_names.PRIOR_POSES: np.tile(pose, (candidate_count, 1, 1)),
    }


def create_example_inputs(
    manifest: Manifest, intrinsics: Intrinsics, candidate_count: int
) -> dict[str, dict[str, np.ndarray]]:
    """Create a complete, valid set of inputs for each stage of `manifest`, by stage name."""
    blank_inputs = create_blank_inputs(
        intrinsics, manifest.settings.focal_length, len(manifest.objects), candidate_count
    )
    blank_inputs = truncate_camera_inputs(blank_inputs, manifest.list_input_specs())
    dimensions = {
        tensor_names.BATCH_DIMENSION: candidate_count,
        tensor_names.HEIGHT_DIMENSION: intrinsics.height,
        tensor_names.WIDTH_DIMENSION: intrinsics.width,
        tensor_names.CELL_ROWS_DIMENSION: len(blank_inputs[tensor_names.ROW_INDICES]),
        tensor_names.CELL_COLUMNS_DIMENSION: len(blank_inputs[tensor_names.COLUMN_INDICES]),
    }

    def create_input(tensor: TensorSpec) -> np.ndarray:
        if tensor.name in blank_inputs:
            return blank_inputs[tensor.name]
        return np.zeros(resolve_shape(tensor, dimensions), tensor.dtype)

    return {
        stage: {tensor.name: create_input(tensor) for tensor in spec.inputs} for stage, spec in manifest.stages.items()
    }


def warm_up_backend(backend: InferenceBackend, manifest: Manifest, intrinsics: Intrinsics) -> None:
    """Run every stage at every batch size, so that no later frame waits for an engine build."""
    blank_inputs = create_blank_inputs(intrinsics, manifest.settings.focal_length, len(manifest.objects), 1)
    frame_inputs = {name: blank_inputs[name] for name in tensor_names.FRAME_INPUTS}
    backend.load_frame(frame_inputs)
    # A CPU backend builds nothing for a batch size, and would only retain the memory of the largest.
    batch_sizes = BATCH_SIZES[:1] if backend.name in CPU_BACKEND_NAMES else BATCH_SIZES
    for batch_size in batch_sizes:
        for stage, inputs in create_example_inputs(manifest, intrinsics, batch_size).items():
            if stage != tensor_names.PREPARE_STAGE:
                backend.run_stage(stage, {name: array for name, array in inputs.items() if name not in frame_inputs})
