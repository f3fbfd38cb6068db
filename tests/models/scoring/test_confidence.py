import torch
from hypothesis import given

from rscs6d_models.scoring.confidence import Scorer
from tests.support.model_inputs import random_generators, to_tensor


@given(random_generators)
def test_logit_is_non_decreasing_in_the_monotonic_features(rng):
    scorer = Scorer(5, 1, context_count=2)
    features = to_tensor(rng.normal(size=(20, 7)))
    object_indices = torch.zeros(20, dtype=torch.long)
    for parameter in scorer.parameters():
        parameter.data = to_tensor(rng.normal(size=parameter.shape))
    increased_features = features + to_tensor(rng.random((20, 7)) * [1, 1, 1, 1, 1, 0, 0])
    assert (scorer(increased_features, object_indices) >= scorer(features, object_indices)).all()


def test_scaling_multiplies_every_logit():
    features = torch.randn(20, 5, generator=torch.Generator().manual_seed(0))
    object_indices = torch.zeros(20, dtype=torch.long)
    scorer = Scorer(5, 1)
    scorer.reset_parameters(features)
    scorer.max_logit.data.fill_(3)
    expected = scorer(features, object_indices) / 2
    scorer.scale_logits(0.5)
    torch.testing.assert_close(scorer(features, object_indices), expected)
