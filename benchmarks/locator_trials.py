"""Training of a run's pose network alone, and its errors on real frames, for ablations that share the detector."""

import copy
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rscs6d_models.architectures.base import Model
from rscs6d_models.detection.outputs import DetectorMap
from rscs6d_models.geometry.image_sampling import FrameBatch
from rscs6d_models.scoring.feature_layout import get_primary_feature
from rscs6d_runtime.bundle import tensor_names
from rscs6d_runtime.bundle.graph_inputs import build_detect_inputs, build_frame_inputs
from rscs6d_scenes.datasets.bop import LabeledImage, read_split
from rscs6d_scenes.evaluation.pose_errors import PoseErrors
from rscs6d_training.data.batch_rendering import render_object_crops
from rscs6d_training.data.sample_buffer import SampleBuffer
from rscs6d_training.runs.config import TrainingConfig
from rscs6d_training.runs.run import Run
from rscs6d_training.tasks.base import TrainingBatch
from rscs6d_training.tasks.factory import create_training_plan
from rscs6d_training.validation import create_match_references

MAX_CANDIDATE_OFFSET = 0.5
"""From the true center to a candidate's viewing ray, in diameters."""
CROPS_PER_STEP = 8
MAX_CROP_COUNT = 4000


class DetectedTarget(NamedTuple):
    """A test frame's target, with the detector's candidate for it. `center` is (1, 3), in meters."""

    frames: FrameBatch
    center: Tensor
    detector_map: DetectorMap
    T_camera_object: np.ndarray


@torch.no_grad()
def detect_targets(run: Run, dataset: Path, frame_count: int | None) -> list[DetectedTarget]:
    """Run the detector once on each test frame. The run has one object, and each frame shows it once."""
    return [_detect_target(run, image) for image in read_split(dataset)[:frame_count]]


def render_training_crops(run: Run, step_count: int) -> SampleBuffer:
    """Render crops from the run's own training source, enough for `step_count` steps."""
    source, _ = run.create_view_sources()
    crop_size = create_training_plan(copy.deepcopy(run.model), run.config.training).crop_size
    crop_count = min(CROPS_PER_STEP * step_count, MAX_CROP_COUNT)
    return SampleBuffer(render_object_crops(source, np.random.default_rng(0), crop_count, crop_size), crop_count)


def train_locator(model: Model, config: TrainingConfig, crops: SampleBuffer) -> Iterator[int]:
    """Run the model's own "locator" task for `config.budget.steps`, and yield the count of completed steps."""
    plan = create_training_plan(model, config)
    task = plan.tasks["locator"]
    torch.manual_seed(config.seed)
    for step in range(config.budget.steps):
        rng = np.random.default_rng((config.seed, step))
        progress = step / config.budget.steps
        model.train()
        batch = TrainingBatch(crops.sample_batch(rng, plan.crop_batch_size), None, progress)
        task.optimizer.minimize_loss(task.compute_total_loss(batch, rng), step, progress)
        yield step + 1


@torch.no_grad()
def measure_accuracy(run: Run, model: Model, targets: Sequence[DetectedTarget]) -> dict[str, float]:
    """Count the unrefined poses within each threshold, and compute their median ADD in diameters."""
    (reference,) = create_match_references(run.target_objects).values()
    pose_errors = PoseErrors(reference)
    model.eval()
    pairs = [(_estimate_pose(run, model, target), target.T_camera_object) for target in targets]
    add = np.array([pose_errors.compute_add(*pair) for pair in pairs]) / reference.diameter
    meters, degrees = np.transpose([pose_errors.compute_translation_and_rotation_errors(*pair) for pair in pairs])
    return {
        "add_0.1d": int((add < 0.1).sum()),
        "add_0.05d": int((add < 0.05).sum()),
        "2cm2deg": int(((meters < 0.02) & (degrees < 2)).sum()),
        "median_add": round(float(np.median(add)), 4),
    }


def _detect_target(run: Run, image: LabeledImage) -> DetectedTarget:
    """Select the highest-scoring candidate that is at the target, so that false detections do not count."""
    (info,) = run.config.objects
    (instance,) = image.instances
    frame = image.read_frame()
    depth = frame.depth_metres() * run.model.requires_depth
    frame_inputs = build_frame_inputs(frame.rgb, depth, frame.intrinsics)
    frames = FrameBatch(*(torch.tensor(frame_inputs[name])[None] for name in tensor_names.FRAME_INPUTS))
    detect_inputs = build_detect_inputs(frame.intrinsics, run.model.focal_length, np.ones(1))
    candidates = run.model.detect_objects(frames, *map(torch.tensor, detect_inputs.values()))

    true_center = (instance.T_camera_object @ (*info.center, 1))[:3]
    rays = torch.nn.functional.normalize(candidates.centers, dim=1).numpy()
    is_near = np.linalg.norm(np.cross(rays, true_center), axis=1) < MAX_CANDIDATE_OFFSET * info.diameter
    index = int((candidates.detection_scores.numpy() * is_near).argmax())
    detector_map = DetectorMap.from_detector_output(candidates.feature_map, frames, run.model.focal_length)
    return DetectedTarget(frames, candidates.centers[index : index + 1], detector_map, instance.T_camera_object)


def _estimate_pose(run: Run, model: Model, target: DetectedTarget) -> np.ndarray:
    """Return the best-fitting hypothesis. Without depth, a first pass corrects the center, as in the estimator."""
    object_indices = torch.zeros(1, dtype=torch.long)
    center = target.center
    for _ in range(1 if model.requires_depth else 2):
        hypotheses = model.locate_objects(target.frames, center, object_indices, torch.ones(1), target.detector_map)
        T_camera_center = hypotheses.poses[0, get_primary_feature(hypotheses.features).argmax()]
        center = T_camera_center[None, :, 3]
    T_center_object = np.eye(4)
    T_center_object[:3, 3] -= run.config.objects[0].center
    return np.vstack([T_camera_center.numpy(), (0, 0, 0, 1)]) @ T_center_object
