import pytest
import torch

from rscs6d_models.architectures.config import ModelConfig
from rscs6d_models.architectures.factory import build_model
from rscs6d_models.scoring.feature_layout import SCORER_FEATURE_COUNT
from rscs6d_training.confidence.samples import ScoreSamples
from rscs6d_training.confidence.thresholds import select_hard_negative_threshold, select_precision_threshold
from rscs6d_training.validation import PredictionRecord


def test_threshold_rises_until_few_accepted_poses_are_wrong():
    correct_predictions = [PredictionRecord(0.98, accepted=True, correct=True)] * 200
    assert select_precision_threshold([*correct_predictions, PredictionRecord(0.72, True, False)]) == 0.7
    assert select_precision_threshold(correct_predictions + [PredictionRecord(0.82, True, False)] * 4) == 0.85
    assert select_precision_threshold([PredictionRecord(0.99, True, False)]) == 0.97


@pytest.mark.parametrize(
    ("error", "high_score_count", "expected_threshold"), [(torch.inf, 5, 0.9), (torch.inf, 2, 0.7), (torch.nan, 5, 0.7)]
)
def test_threshold_rises_until_hard_negatives_are_rejected(error, high_score_count, expected_threshold):
    model = build_model(ModelConfig("fast", 1, 200))
    model.depth_refiner.scorer.max_logit.data.fill_(2)
    indices = torch.zeros(1, dtype=torch.long)
    feature_values = [9.0] * high_score_count + [-9.0] * (40 - high_score_count)
    frames = [
        ScoreSamples(
            "mirrored",
            indices,
            indices,
            torch.full((1, SCORER_FEATURE_COUNT), value),
            torch.zeros(1, 2),
            indices.bool(),
            torch.tensor([error]),
        )
        for value in feature_values
    ]
    assert select_hard_negative_threshold(model, frames) == expected_threshold
