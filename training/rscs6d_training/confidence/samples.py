"""Collection of labeled score samples, by tracing the runtime's estimator on rendered frames."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rscs6d_models.architectures.base import Model
from rscs6d_models.architectures.stages import BASE_SCORES, SCORER_FEATURES
from rscs6d_models.scoring.feature_layout import SCORER_FEATURE_COUNT
from rscs6d_models.torch_backend import TorchBackend
from rscs6d_runtime.bundle.tensor_names import REFINE_STAGE
from rscs6d_runtime.estimation.hypotheses import RefinedHypothesis
from rscs6d_runtime.estimation.search_thresholds import SearchThresholds
from rscs6d_scenes.rendering.scene import Subject
from rscs6d_scenes.rendering.view import SMALL_INTRINSICS, View, ViewSource

from ..runs.run import Run
from .labels import compute_pose_error

COPY_SUBJECTS = ("rescaled", "mirrored")


class ScoreSamples(NamedTuple):
    """The n hypotheses that the estimator refined in one frame, in the order of its passes.

    Attributes:
        subject: What the frame is centered on.
        candidate_indices: (n,) the detection that each hypothesis came from.
        object_indices: (n,) the object that each hypothesis is of.
        features: (n, SCORER_FEATURE_COUNT) the input of the refiner's scorer.
        base_scores: (n, 2) the verifier's terms of the logit and of the ranking score.
        inherits_features: (n,) whether the hypothesis features describe another pose, from which this one is derived.
        errors: (n,) the result of `compute_pose_error` after refinement.
    """

    subject: Subject
    candidate_indices: Tensor
    object_indices: Tensor
    features: Tensor
    base_scores: Tensor
    inherits_features: Tensor
    errors: Tensor


def collect_score_samples(
    run: Run, source: ViewSource, search_thresholds: SearchThresholds, subject: Subject, rng: np.random.Generator
) -> dict[str, ScoreSamples]:
    """Render a frame and return its samples for each refinement stage. It is safe to call from several threads.

    The samples come from a whole frame, so that they include the detector's errors.
    """
    view = source.sample_frame(rng, SMALL_INTRINSICS, subject)
    frame = view.as_frame()
    backend = _create_tracing_backend(run.model)
    estimator = run.create_estimator_on_backend(backend, search_thresholds=search_thresholds)
    samples = {}
    for stage in run.model.get_refiners():
        stage_frame = frame if stage == REFINE_STAGE else replace(frame, depth=None, depth_scale=None)
        samples[stage] = _label_hypotheses(run, view, subject, estimator.trace_frame(stage_frame).hypotheses)
    return samples


def _create_tracing_backend(model: Model) -> TorchBackend:
    """Create a backend whose refinement stages also return the scorer's input and the verifier's output."""
    backend = TorchBackend(model)
    for stage in model.get_refiners():
        backend.stages[stage].debug_output_names += (SCORER_FEATURES, BASE_SCORES)
    return backend


def _label_hypotheses(run: Run, view: View, subject: Subject, hypotheses: Sequence[RefinedHypothesis]) -> ScoreSamples:
    index_by_id = {info.id: index for index, info in enumerate(run.config.objects)}
    object_indices = [index_by_id[hypothesis.pose.object_id] for hypothesis in hypotheses]
    anchors = run.model.object_geometry.anchors.mT.cpu().numpy()
    errors = [
        compute_pose_error(
            hypothesis.pose.T_camera_object, view, run.target_objects, index, anchors[index], subject in COPY_SUBJECTS
        )
        for hypothesis, index in zip(hypotheses, object_indices, strict=True)
    ]
    features = np.array([hypothesis.extra_outputs[SCORER_FEATURES] for hypothesis in hypotheses], np.float32)
    base_scores = np.array([hypothesis.extra_outputs[BASE_SCORES] for hypothesis in hypotheses], np.float32)
    return ScoreSamples(
        subject=subject,
        candidate_indices=torch.tensor([hypothesis.candidate_index for hypothesis in hypotheses], dtype=torch.long),
        object_indices=torch.tensor(object_indices, dtype=torch.long),
        features=torch.from_numpy(features.reshape(-1, SCORER_FEATURE_COUNT)),
        base_scores=torch.from_numpy(base_scores.reshape(-1, 2)),
        inherits_features=torch.tensor([hypothesis.inherits_features for hypothesis in hypotheses], dtype=torch.bool),
        errors=torch.tensor(errors, dtype=torch.float32),
    )
