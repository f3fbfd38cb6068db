"""The layout of the feature vectors that the scorers read. Stored weights depend on it: a change needs a migration.

A locator outputs the hypothesis features. A refiner appends its own to form the scorer features:

    hypothesis (10) | registration (2) | scale (2) | axial (2) | inner edges (2) | verification (13) | context (2)

For every feature before the context features, a larger value is evidence for a correct pose.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

HYPOTHESIS_FEATURE_NAMES = (
    "log_likelihood",
    "excess_log_likelihood",  # Minus the value that the network expects for the true pose.
    "relative_log_likelihood",  # Minus that of the candidate's best hypothesis.
    "inlier_fraction",
    "mask_area_ratio",
    "mask_sharpness",
    "detection_score",
    "objectness_logit",
    "negative_log_scale",  # This and the next are from `split_signed_deviation`.
    "positive_log_scale",
)
"""As the coordinate locators output them. Other locators output fewer features of their own, padded with zeros."""
REGISTRATION_FEATURE_NAMES = ("offset_likelihood_logit", "offset_posterior_logit")
SCALE_FEATURE_NAMES = ("negative_scale_error", "positive_scale_error")
AXIAL_FEATURE_NAMES = ("negated_axial_std", "axial_contrast")
INNER_EDGE_FEATURE_NAMES = ("inner_edge_contrast", "negated_unexplained_contrast")
VERIFICATION_FEATURE_NAMES = (
    "visible_plane_inlier_fraction",
    "visible_depth_inlier_fraction",
    "negated_free_space_fraction",
    "measured_depth_inlier_fraction",
    "depth_inlier_fraction",
    "contour_probability",
    "visible_contour_probability",
    "visible_contour_log_probability",
    "exact_contour_probability",
    "shading_correlation",
    "chromaticity_agreement",
    "brightness_correlation",
    "chromaticity_correlation",
)
CONTEXT_FEATURE_NAMES = ("log_depth_noise", "valid_depth_fraction")
SCORER_FEATURE_NAMES = (
    HYPOTHESIS_FEATURE_NAMES
    + REGISTRATION_FEATURE_NAMES
    + SCALE_FEATURE_NAMES
    + AXIAL_FEATURE_NAMES
    + INNER_EDGE_FEATURE_NAMES
    + VERIFICATION_FEATURE_NAMES
    + CONTEXT_FEATURE_NAMES
)

HYPOTHESIS_FEATURE_COUNT = len(HYPOTHESIS_FEATURE_NAMES)
AXIAL_FEATURE_COUNT = len(AXIAL_FEATURE_NAMES)
CONTEXT_FEATURE_COUNT = len(CONTEXT_FEATURE_NAMES)
SCORER_FEATURE_COUNT = len(SCORER_FEATURE_NAMES)
REFINEMENT_FEATURE_COUNT = SCORER_FEATURE_COUNT - HYPOTHESIS_FEATURE_COUNT
MONOTONIC_FEATURE_COUNT = SCORER_FEATURE_COUNT - CONTEXT_FEATURE_COUNT

MAX_SIGNED_DEVIATION = 0.2


def _find_slice(names: tuple[str, ...]) -> slice:
    """Find the slice of the scorer features that holds the consecutive features `names`."""
    return slice(SCORER_FEATURE_NAMES.index(names[0]), SCORER_FEATURE_NAMES.index(names[-1]) + 1)


PRIMARY_FEATURE_INDEX = SCORER_FEATURE_NAMES.index("log_likelihood")
HYPOTHESIS_FEATURES = _find_slice(HYPOTHESIS_FEATURE_NAMES)
REFINEMENT_FEATURES = slice(HYPOTHESIS_FEATURES.stop, SCORER_FEATURE_COUNT)
REGISTRATION_FEATURES = _find_slice(REGISTRATION_FEATURE_NAMES)
SCALE_FEATURES = _find_slice(SCALE_FEATURE_NAMES)
POSE_CHANGE_FEATURES = slice(REGISTRATION_FEATURES.start, SCALE_FEATURES.stop)
"""Without depth there are no registration or scale features. `ContourRefiner` stores four of its own here."""
AXIAL_FEATURES = _find_slice(AXIAL_FEATURE_NAMES)
INNER_EDGE_FEATURES = _find_slice(INNER_EDGE_FEATURE_NAMES)
VERIFICATION_FEATURES = _find_slice(VERIFICATION_FEATURE_NAMES)
TEXTURE_FEATURES = _find_slice(("brightness_correlation", "chromaticity_correlation"))
"""The verification features that measure how well the image matches the mesh's texture."""
CONTEXT_FEATURES = _find_slice(CONTEXT_FEATURE_NAMES)


def get_primary_feature(features: Tensor) -> Tensor:
    """Return the (...) feature by which a locator ranks its hypotheses, from hypothesis or scorer `features`."""
    return features[..., PRIMARY_FEATURE_INDEX]


def get_hypothesis_features(scorer_features: Tensor) -> Tensor:
    """Return the features that the locator computed."""
    return scorer_features[..., HYPOTHESIS_FEATURES]


def get_refinement_features(scorer_features: Tensor) -> Tensor:
    """Return the features that the refiner computed: all but the hypothesis features."""
    return scorer_features[..., REFINEMENT_FEATURES]


def pad_hypothesis_features(features: Tensor) -> Tensor:
    """Pad the last axis of `features` with zeros to HYPOTHESIS_FEATURE_COUNT."""
    return F.pad(features, (0, HYPOTHESIS_FEATURE_COUNT - features.shape[-1]))


def stack_verification_features(**features: Tensor) -> Tensor:
    """Stack (b, 1, 1) verification and context `features`, given by name, into a (b, 15) tensor in layout order."""
    return torch.cat([features[name] for name in VERIFICATION_FEATURE_NAMES + CONTEXT_FEATURE_NAMES], 1)[..., 0]


def concatenate_depth_features(
    *, hypothesis: Tensor, registration: Tensor, scale: Tensor, axial: Tensor, inner_edges: Tensor, verification: Tensor
) -> Tensor:
    """Build the (b, SCORER_FEATURE_COUNT) scorer features of `DepthRefiner`. `verification` includes the context."""
    return torch.cat([hypothesis, registration, scale, axial, inner_edges, verification], 1)


def concatenate_color_features(*, hypothesis: Tensor, pose_change: Tensor, verification: Tensor) -> Tensor:
    """Build the (b, SCORER_FEATURE_COUNT) scorer features of `ContourRefiner`. Axial and inner edge features are 0."""
    padding = VERIFICATION_FEATURES.start - POSE_CHANGE_FEATURES.stop
    return torch.cat([hypothesis, F.pad(pose_change, (0, padding)), verification], 1)


def split_signed_deviation(deviation: Tensor) -> Tensor:
    """Split a (b, 1) `deviation` whose optimum is 0 into (b, 2) monotonic features, one for each sign.

    The first feature is below 0 for a negative deviation, and the second for a positive one.
    """
    return torch.cat([deviation, -deviation], 1).clamp(-MAX_SIGNED_DEVIATION, 0.0)
