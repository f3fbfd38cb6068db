import numpy as np
import torch

from rscs6d_training.data.augmentation import cut_at_image_border
from rscs6d_training.data.batches import ObjectCropBatch

CROP_COUNT = 200
SIZE = 32


def test_image_border_removes_the_depth_and_repeats_the_color_on_one_side_of_some_crops():
    color = torch.arange(SIZE**2, dtype=torch.int32).view(1, SIZE, SIZE).repeat(CROP_COUNT, 1, 1)
    depth = torch.ones(CROP_COUNT, SIZE, SIZE)
    batch = cut_at_image_border(np.random.default_rng(0), ObjectCropBatch(color, depth, None, depth, None, None, None))
    kept_fractions = batch.depth.mean((1, 2))
    assert 10 < (kept_fractions < 1).sum() < 40
    assert kept_fractions.min() >= 0.45
    assert torch.equal(batch.signed_depth, batch.depth)
    assert torch.equal(batch.color == color, batch.depth > 0)
    for crop_color, crop_depth in zip(batch.color, batch.depth, strict=True):
        assert torch.equal(crop_color.unique(), crop_color[crop_depth > 0])
