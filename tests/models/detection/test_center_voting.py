import pytest
import torch

from rscs6d_models.detection.center_voting import CellPredictions, propose_centers
from rscs6d_models.geometry.object_geometry import ObjectGeometry


def test_touching_instances_and_second_most_probable_class_each_get_a_proposal():
    geometry = ObjectGeometry(2)
    geometry.diameter.fill_(0.1)
    size = 8
    rays = (torch.cartesian_prod(torch.arange(size), torch.arange(size)).T.flip(0)[None] * 0.04).float()
    # Two adjacent cells, of which image-space NMS would keep only the more probable.
    probabilities = torch.zeros(1, 2, size, size)
    probabilities[0, :, 3, 3] = torch.tensor([0.6, 0.3])
    probabilities[0, :, 3, 4] = torch.tensor([0.5, 0])
    offsets = torch.zeros(1, 3, size, size)
    offsets[0, 0, 3, 3:5] = torch.tensor([-0.1, 0.1])
    z = torch.ones(1, 1, size, size)

    centers, object_indices, is_proposed, _ = propose_centers(geometry, probabilities, offsets, rays, z)

    center_x_cm = (centers[0, 0, is_proposed] * 100).round().tolist()
    assert sorted(zip(object_indices[is_proposed].tolist(), center_x_cm, strict=True)) == [(0, 11), (0, 17), (1, 11)]


def test_cell_depth_comes_from_most_probable_quadrant():
    depth = torch.zeros(1, 8, 8)
    depth[0, :4, :4] = 0.3
    depth[0, :4, 4:] = 0.8
    depth[0, 4:, :4] = 2
    output = torch.zeros(1, 9, 1, 1)
    output[0, 6] = 1  # The logit of the top-right quadrant.
    assert CellPredictions.from_output(output, depth).select_depth().item() == pytest.approx(0.8)
