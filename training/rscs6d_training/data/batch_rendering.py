"""Rendering of training batches from a view source."""

import numpy as np

from rscs6d_scenes.rendering.scene import Subject
from rscs6d_scenes.rendering.view import View, ViewSource

from .batches import DetectorTileBatch, ObjectCropBatch, concatenate_batches

DEFAULT_VIEW_SIZE = 96
MIN_SUBJECT_VISIBILITY = 0.25
MAX_RENDER_ATTEMPTS = 10
CROP_DISTRACTOR_PROBABILITY = 0.1
TILE_DISTRACTOR_PROBABILITY = 0.3
REJECT_PROBABILITY = 0.25


def render_object_crop(source: ViewSource, rng: np.random.Generator, subject: Subject, size: int) -> tuple[View, int]:
    """Render a crop for a random object, retrying while the subject is too occluded to train on.

    Returns:
        The view, and the index of the object that it is scaled for.
    """
    object_index = source.sample_object_index(rng)
    for _ in range(MAX_RENDER_ATTEMPTS):
        view = source.sample_object_crop(rng, object_index, size, subject)
        if view.visible_fractions[0] > MIN_SUBJECT_VISIBILITY:
            break
    return view, object_index


def render_object_crops(
    source: ViewSource, rng: np.random.Generator, count: int, size: int = DEFAULT_VIEW_SIZE
) -> ObjectCropBatch:
    """Render `count` crops of target objects, distractors and reject meshes."""
    subjects = _sample_subjects(source, rng, count, CROP_DISTRACTOR_PROBABILITY)
    crops = [render_object_crop(source, rng, subject, size) for subject in subjects]
    return concatenate_batches([ObjectCropBatch.from_view(view, object_index) for view, object_index in crops])


def render_detector_tiles(
    source: ViewSource, rng: np.random.Generator, count: int, focal_length: float, size: int = DEFAULT_VIEW_SIZE
) -> DetectorTileBatch:
    """Render `count` tiles at the detector's `focal_length` in pixels."""
    subjects = _sample_subjects(source, rng, count, TILE_DISTRACTOR_PROBABILITY)
    views = [source.sample_detector_tile(rng, focal_length, size, subject) for subject in subjects]
    return concatenate_batches([DetectorTileBatch.from_view(view) for view in views])


def _sample_subjects(
    source: ViewSource, rng: np.random.Generator, count: int, distractor_probability: float
) -> list[Subject]:
    negative_probability = distractor_probability + (REJECT_PROBABILITY if source.reject_meshes else 0)
    return [
        "distractor" if value < distractor_probability else "reject" if value < negative_probability else "target"
        for value in rng.random(count)
    ]
