import pytest
import torch

from rscs6d_models.architectures.config import ModelConfig
from rscs6d_models.architectures.factory import build_model
from rscs6d_models.scoring.feature_layout import SCORER_FEATURE_COUNT
from rscs6d_training.confidence import fitting
from rscs6d_training.confidence.samples import ScoreSamples


def create_samples(candidate_indices, errors):
    indices = torch.tensor(candidate_indices, dtype=torch.long)
    features = torch.ones(len(indices), SCORER_FEATURE_COUNT)
    return ScoreSamples(
        subject="target",
        candidate_indices=indices,
        object_indices=torch.zeros_like(indices),
        features=features,
        base_scores=torch.zeros(len(indices), 2),
        inherits_features=torch.zeros(len(indices), dtype=torch.bool),
        errors=torch.tensor(errors),
    )


def test_hypotheses_are_grouped_by_frame_candidate_and_pass():
    frames = [create_samples([3, 3, 0, 3], [1.0, 2.0, 3.0, 4.0]), create_samples([], []), create_samples([3], [5.0])]
    candidates = fitting.group_by_candidate(frames)
    expected_errors = torch.tensor([[1, 2], [3, torch.nan], [4, torch.nan], [5, torch.nan]])
    torch.testing.assert_close(candidates.errors, expected_errors, equal_nan=True)
    assert candidates.features.shape == (4, 2, SCORER_FEATURE_COUNT)


@pytest.mark.parametrize("errors", [[], [0.0], [torch.inf], [torch.nan]])
def test_fitting_to_at_most_one_sample_gives_finite_weights(monkeypatch, errors):
    monkeypatch.setattr(fitting, "ITERATION_COUNT", 5)
    model = build_model(ModelConfig("fast", 1, 200))
    fitting.fit_scorers(model, [{"refine": create_samples([0] * len(errors), errors)}], torch.tensor([0.01]))
    assert all(tensor.isfinite().all() for tensor in model.state_dict().values())
