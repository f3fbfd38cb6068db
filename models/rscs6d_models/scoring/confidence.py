"""Monotonic models that map features to the logit that a pose is correct."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

HIDDEN_WIDTH = 12
STD_FLOOR = 0.01
"""Added to a feature's standard deviation before normalization."""


class Scorer(nn.Module):
    """A small network that is non-decreasing in each feature, so that it generalizes to cameras unlike the renders.

    Args:
        monotonic_count: The number of leading features, for which a larger value never lowers the logit.
        object_count: The number of objects, each of which has its own bias.
        context_count: The number of trailing features. They describe the imaging conditions, not the pose, and their
            weights may have either sign.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, monotonic_count: int, object_count: int, context_count: int = 0) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(monotonic_count + context_count))
        self.register_buffer("std", torch.ones(monotonic_count + context_count))
        self.monotonic_weight = nn.Parameter(torch.zeros(monotonic_count, HIDDEN_WIDTH))
        self.context_weight = nn.Parameter(torch.zeros(context_count, HIDDEN_WIDTH))
        self.bias = nn.Parameter(torch.zeros(HIDDEN_WIDTH))
        self.object_bias = nn.Parameter(torch.zeros(object_count, HIDDEN_WIDTH))
        self.output_weight = nn.Parameter(torch.zeros(HIDDEN_WIDTH, 1))
        self.max_logit = nn.Parameter(torch.zeros(()))

    @torch.no_grad()
    def reset_parameters(self, features: Tensor) -> None:
        """Reinitialize the parameters, and normalize for (n, monotonic_count + context_count) training `features`."""
        generator = torch.Generator().manual_seed(0)
        for parameter in self.parameters():
            parameter.zero_()
        self.monotonic_weight.normal_(-2, 1, generator=generator)
        self.bias.normal_(generator=generator)
        if len(features) > 1:
            self.mean.copy_(features.mean(0))
            self.std.copy_(features.std(0) + STD_FLOOR)

    @torch.no_grad()
    def scale_logits(self, factor: float) -> None:
        """Change the parameters so that every logit is multiplied by a positive `factor`."""
        self.max_logit.mul_(factor)
        self.output_weight.copy_((factor * F.softplus(self.output_weight)).expm1().log())

    def compute_penalty(self) -> Tensor:
        """Compute an L2 prior, which distributes weight over many features and bounds logits if samples are few."""
        terms = (
            F.softplus(self.monotonic_weight),
            self.context_weight,
            F.softplus(self.output_weight),
            2 * self.object_bias,
            self.max_logit / 6,
        )
        return 0.5 * torch.stack([term.square().sum() for term in terms]).sum()

    def forward(self, features: Tensor, object_indices: Tensor) -> Tensor:
        """Compute the (...) logits of (..., feature_count) `features`.

        Each hidden unit can only subtract from `max_logit`, so a good value in one unit cannot offset a bad value in
        another.
        """
        weights = torch.cat([F.softplus(self.monotonic_weight), self.context_weight])
        hidden = (features - self.mean) / self.std @ weights + self.bias + F.embedding(object_indices, self.object_bias)
        return self.max_logit - (F.softplus(-hidden) @ F.softplus(self.output_weight))[..., 0]


class Ranker(nn.Module):
    """A linear model that ranks poses of one instance, such as a nearly symmetric object's pose and its flip.

    The poses have the same sensor noise, so a feature difference can rank them even if it is far too small to classify
    either pose alone.
    """

    scale: Tensor

    def __init__(self, monotonic_count: int) -> None:
        super().__init__()
        self.register_buffer("scale", torch.ones(monotonic_count))
        self.monotonic_weight = nn.Parameter(torch.zeros(monotonic_count))

    @torch.no_grad()
    def reset_parameters(self, features: Tensor) -> None:
        """Reinitialize the weights, and normalize for (n, feature_count) training `features`."""
        self.monotonic_weight.fill_(-1)
        if len(features) > 1:
            self.scale.copy_(1 / (self._get_monotonic_features(features).std(0) + STD_FLOOR))

    def compute_penalty(self) -> Tensor:
        """Compute an L2 prior on the effective weights."""
        return 0.25 * F.softplus(self.monotonic_weight).square().sum()

    def forward(self, features: Tensor) -> Tensor:
        """Compute ranking scores. The difference of two is the logit that the first pose, not the second, is right."""
        return (self._get_monotonic_features(features) * (self.scale * F.softplus(self.monotonic_weight))).sum(-1)

    def _get_monotonic_features(self, features: Tensor) -> Tensor:
        return features[..., : len(self.scale)]
