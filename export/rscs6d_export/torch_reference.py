"""Recording of the torch model's poses and stage calls, as the reference for parity checks and INT8 calibration."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
from msgspec.structs import replace

from rscs6d_models.torch_backend import TorchBackend
from rscs6d_runtime.backends.base import Tensors
from rscs6d_runtime.estimation.estimator import Estimator
from rscs6d_runtime.frame import Frame
from rscs6d_runtime.pose import Poses
from rscs6d_scenes.datasets.bop import GroundTruthInstance, LabeledFrame
from rscs6d_scenes.rendering.synthetic_views import SyntheticViewSource
from rscs6d_scenes.rendering.view import ViewSource
from rscs6d_training.rng_streams import RngStream
from rscs6d_training.runs.run import Run
from rscs6d_training.validation import remove_depth, render_labeled_frames


@dataclass(frozen=True)
class StageCall:
    """The inputs and outputs of one call of a stage."""

    stage: str
    frame_inputs: Tensors
    stage_inputs: Tensors
    outputs: Tensors

    @property
    def graph_inputs(self) -> Tensors:
        """The frame's and the stage's own inputs together."""
        return {**self.frame_inputs, **self.stage_inputs}


@dataclass(frozen=True)
class TorchReference:
    """The torch model's result for one frame."""

    frame: Frame
    ground_truth: list[GroundTruthInstance]
    poses: Poses
    calls: list[StageCall] = field(repr=False)


class _RecordingBackend(TorchBackend):
    calls: list[StageCall]
    """The calls since the last `load_frame`."""

    def load_frame(self, tensors: Tensors) -> None:
        super().load_frame(tensors)
        self._recorded_frame = {name: array.copy() for name, array in tensors.items()}
        self.calls = []

    def run_stage(self, stage: str, inputs: Tensors) -> dict[str, np.ndarray]:
        outputs = super().run_stage(stage, inputs)
        self.calls.append(StageCall(stage, self._recorded_frame, inputs, outputs))
        return outputs


def record_torch_references(
    run: Run, labeled_frames: Iterable[LabeledFrame], center_step: float | None = None
) -> Iterator[TorchReference]:
    """Run the torch model on each frame, lazily. `center_step` is the compared bundle's, or else the run's."""
    backend = _RecordingBackend(run.model)
    meshes = {target.info.id: target.mesh.as_display_mesh() for target in run.target_objects}
    settings = run.settings if center_step is None else replace(run.settings, center_step=center_step)
    estimator = Estimator(backend, run.config.objects, meshes, settings)
    for frame, ground_truth in labeled_frames:
        poses = estimator(frame)
        yield TorchReference(frame, list(ground_truth), poses, backend.calls)


def render_run_frames(run: Run, stream: RngStream, frame_count: int, start_index: int = 0) -> Iterator[LabeledFrame]:
    """Yield frames of a run's objects: synthetic ones, unless the run was trained only on real images.

    If the model does not require depth, every second frame has none.
    """
    seeds = ((0, index, stream) for index in range(start_index, start_index + frame_count))
    for index, labeled_frame in enumerate(render_labeled_frames(_create_view_source(run), seeds), start_index):
        color_only = not run.model.requires_depth and index % 2 == 1
        yield remove_depth(labeled_frame) if color_only else labeled_frame


def _create_view_source(run: Run) -> ViewSource:
    real_dataset = run.config.training.real_dataset
    if real_dataset and real_dataset.fraction == 1:
        _, held_out_source = run.create_view_sources()
        return held_out_source
    return SyntheticViewSource(run.target_objects, run.reject_meshes)
