"""Creation of a finished `template` model from the objects' meshes and the base weights."""

from collections.abc import Sequence

import torch

from rscs6d_models.architectures.config import ModelConfig
from rscs6d_models.architectures.template import MIN_DIAMETER_PIXELS, TemplateModel
from rscs6d_scenes.meshes.target_object import TargetObject

from ..base_weights import load_base_weights
from ..geometry_buffers import fill_object_geometry
from ..model_init import compute_focal_length
from .match_filters import fill_templates

FOCAL_LENGTH_RANGE = (160, 600)
"""The limits of the detector's focal length, in pixels."""
MIN_SCORE = 0.9
"""Selected once on procedural parts, with `benchmarks/onboarding.py thresholds`."""
ZERO_WEIGHT = -100.0
"""A scorer's weights pass through a softplus, which is 0 at this value."""


@torch.no_grad()
def create_template_model(target_objects: Sequence[TargetObject]) -> TemplateModel:
    """Create a model on the CPU that is ready to export."""
    focal_length = compute_focal_length(target_objects, MIN_DIAMETER_PIXELS, FOCAL_LENGTH_RANGE)
    with torch.random.fork_rng(devices=[]):
        model = TemplateModel(ModelConfig("template", len(target_objects), focal_length))
    fill_object_geometry(model.object_geometry, target_objects)
    for object_index, target in enumerate(target_objects):
        fill_templates(model.detector.coarse_matcher, object_index, target)
        fill_templates(model.locator.matcher, object_index, target)
    model.locator.initialize_seed_radii()
    load_base_weights(model.depth_refiner)
    # There are no samples to fit the corrections on, so the scores are those of the verifier alone.
    model.depth_refiner.scorer.output_weight.fill_(ZERO_WEIGHT)
    model.depth_refiner.ranker.monotonic_weight.fill_(ZERO_WEIGHT)
    model.min_score.fill_(MIN_SCORE)
    return model.eval()
