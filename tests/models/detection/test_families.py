import torch

from rscs6d_models.detection.families import ObjectFamilies


def test_requesting_any_member_selects_its_representative():
    families = ObjectFamilies([0, 1, 0])
    assert families.select_representatives(torch.tensor([0, 0, 1.0])).tolist() == [1, 0, 0]


def test_candidate_is_repeated_for_each_member_and_padding_scores_zero():
    centers = torch.tensor([[1.0, 1, 1], [2, 2, 2]])
    expanded = ObjectFamilies([0, 1, 0]).expand_candidates(centers, torch.tensor([0, 1]), torch.tensor([0.5, 0.25]))
    assert [tensor.tolist() for tensor in expanded] == [
        [[1] * 3, [1] * 3, [2] * 3, [2] * 3],
        [0, 2, 1, 0],
        [0.5, 0.5, 0.25, 0],
    ]
