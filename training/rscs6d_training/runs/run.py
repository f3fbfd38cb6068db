"""A run in memory: its configuration, objects and model."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from rscs6d_models.architectures.base import Model
from rscs6d_models.torch_backend import TorchBackend
from rscs6d_runtime.atomic_io import create_atomically
from rscs6d_runtime.backends.base import InferenceBackend
from rscs6d_runtime.bundle.manifest import ModelSettings
from rscs6d_runtime.estimation.estimator import Estimator
from rscs6d_runtime.estimation.search_thresholds import SearchThresholds
from rscs6d_runtime.object_info import CORRECT_ADD_THRESHOLD
from rscs6d_scenes.datasets.real_views import MixedViewSource, RealViewSource
from rscs6d_scenes.meshes.mesh import Mesh
from rscs6d_scenes.meshes.target_object import TargetObject
from rscs6d_scenes.rendering.synthetic_views import SyntheticViewSource
from rscs6d_scenes.rendering.view import ViewSource

from ..data.object_sampling import compute_object_probabilities
from ..devices import select_device
from ..finetuning.recording import RECORDING_DIRECTORY, Recording
from ..finetuning.surface_colors import apply_measured_colors
from .config import RunConfig

CENTER_STEP = 0.01
"""Crop centers are rounded to this many diameters. A crop samples the nearest pixels, so a rounding difference between
backends in its center would otherwise change some pixels, and with them the keypoints. A run of format version
1, which has no `noise_by_pixel`, does not round, so that its poses are those of its stored bundles."""
THRESHOLD_DECIMALS = 3
RECORDING_FRACTION_PER_FRAME = 0.02
MAX_RECORDING_FRACTION = 0.4
"""The fraction of the training views that come from a recording grows with its usable frames, up to this value."""


@dataclass(frozen=True, eq=False)
class Run:
    """The contents of a run directory, which `storage` reads and writes."""

    directory: Path
    config: RunConfig
    target_objects: Sequence[TargetObject]
    reject_meshes: Sequence[Mesh]
    model: Model

    @property
    def tolerances(self) -> torch.Tensor:
        """For each object, the ADD in meters below which a pose is correct."""
        tolerance = self.config.training.tolerance
        return torch.tensor([tolerance or CORRECT_ADD_THRESHOLD * info.diameter for info in self.config.objects])

    @property
    def settings(self) -> ModelSettings:
        """The detector's focal length and the model's current score thresholds."""
        min_color_score = self.model.min_color_score
        return ModelSettings(
            focal_length=self.config.focal_length,
            min_score=round(float(self.model.min_score), THRESHOLD_DECIMALS),
            min_color_score=None if min_color_score is None else round(float(min_color_score), THRESHOLD_DECIMALS),
            center_step=CENTER_STEP if self.config.noise_by_pixel else 0.0,
        )

    @property
    def recording_directory(self) -> Path:
        """The directory of the model-labeled frames. It exists only if this run, or its origin, was fine-tuned."""
        return self.directory / RECORDING_DIRECTORY

    def copy_recording(self, destination_run: "Run") -> None:
        """Copy any recording to a run that was derived from this one, which then trains on it too."""
        if self.recording_directory.is_dir():
            with create_atomically(destination_run.recording_directory) as temporary_directory:
                shutil.copytree(self.recording_directory, temporary_directory, copy_function=shutil.copyfile)

    def create_view_sources(self) -> tuple[ViewSource, ViewSource]:
        """Create the source to train on, and the held-out source to fit the score and test on.

        The held-out source has no model-labeled frame, because the score must not be fitted on the model's own output.
        """
        recorded_images = []
        if self.recording_directory.is_dir():
            recorded_images = Recording.load(self.recording_directory).list_training_images(self.config.objects)
        rendered_objects = [apply_measured_colors(target, recorded_images) for target in self.target_objects]
        held_out_source: ViewSource = SyntheticViewSource(rendered_objects, self.reject_meshes)
        training_source = held_out_source
        probabilities = compute_object_probabilities(len(rendered_objects), self.config.training.initial_object_count)
        color_only = not self.model.requires_depth
        if color_only or probabilities:
            training_source = SyntheticViewSource(rendered_objects, self.reject_meshes, color_only, probabilities)

        real_dataset = self.config.training.real_dataset
        if real_dataset is not None:
            real_training_source, real_held_out_source = real_dataset.create_view_sources(self.target_objects)
            training_source = MixedViewSource(training_source, real_training_source, real_dataset.fraction)
            held_out_source = MixedViewSource(held_out_source, real_held_out_source, real_dataset.fraction)
        if recorded_images:
            fraction = min(RECORDING_FRACTION_PER_FRAME * len(recorded_images), MAX_RECORDING_FRACTION)
            recorded_source = RealViewSource(self.target_objects, recorded_images)
            training_source = MixedViewSource(training_source, recorded_source, fraction)
        return training_source, held_out_source

    def create_estimator(self, device: str | None = None, min_score: float | None = None) -> Estimator:
        """Create the runtime's estimator on the torch model, which is moved to `device` if that is given."""
        if device:
            self.model.to(select_device(device))
        return self.create_estimator_on_backend(TorchBackend(self.model), min_score)

    def create_estimator_on_backend(
        self,
        backend: InferenceBackend,
        min_score: float | None = None,
        search_thresholds: SearchThresholds = SearchThresholds(),  # noqa: B008  (It is immutable.)
    ) -> Estimator:
        """Create an estimator for this run's objects and settings that runs its stages on `backend`."""
        meshes = {target.info.id: target.mesh.as_display_mesh() for target in self.target_objects}
        return Estimator(
            backend, self.config.objects, meshes, self.settings, min_score, search_thresholds=search_thresholds
        )
