"""Stored scorer weights depend on the feature layout, so these tests compare it with literal values."""

import pytest
import torch

from rscs6d_models.scoring import feature_layout as layout

INDICES = torch.arange(33.0)[None]


def test_feature_names_match_the_stored_order():
    assert dict(enumerate(layout.SCORER_FEATURE_NAMES)) == {
        0: "log_likelihood",
        1: "excess_log_likelihood",
        2: "relative_log_likelihood",
        3: "inlier_fraction",
        4: "mask_area_ratio",
        5: "mask_sharpness",
        6: "detection_score",
        7: "objectness_logit",
        8: "negative_log_scale",
        9: "positive_log_scale",
        10: "offset_likelihood_logit",
        11: "offset_posterior_logit",
        12: "negative_scale_error",
        13: "positive_scale_error",
        14: "negated_axial_std",
        15: "axial_contrast",
        16: "inner_edge_contrast",
        17: "negated_unexplained_contrast",
        18: "visible_plane_inlier_fraction",
        19: "visible_depth_inlier_fraction",
        20: "negated_free_space_fraction",
        21: "measured_depth_inlier_fraction",
        22: "depth_inlier_fraction",
        23: "contour_probability",
        24: "visible_contour_probability",
        25: "visible_contour_log_probability",
        26: "exact_contour_probability",
        27: "shading_correlation",
        28: "chromaticity_agreement",
        29: "brightness_correlation",
        30: "chromaticity_correlation",
        31: "log_depth_noise",
        32: "valid_depth_fraction",
    }


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("HYPOTHESIS_FEATURE_COUNT", 10),
        ("MONOTONIC_FEATURE_COUNT", 31),
        ("CONTEXT_FEATURE_COUNT", 2),
        ("SCORER_FEATURE_COUNT", 33),
        ("HYPOTHESIS_FEATURES", slice(0, 10)),
        ("REFINEMENT_FEATURES", slice(10, 33)),
        ("REGISTRATION_FEATURES", slice(10, 12)),
        ("SCALE_FEATURES", slice(12, 14)),
        ("POSE_CHANGE_FEATURES", slice(10, 14)),
        ("AXIAL_FEATURES", slice(14, 16)),
        ("INNER_EDGE_FEATURES", slice(16, 18)),
        ("VERIFICATION_FEATURES", slice(18, 31)),
        ("TEXTURE_FEATURES", slice(29, 31)),
        ("CONTEXT_FEATURES", slice(31, 33)),
    ],
)
def test_counts_and_slices_match_the_stored_layout(name, expected):
    assert getattr(layout, name) == expected


def test_accessors_select_their_features():
    assert layout.get_primary_feature(INDICES).tolist() == [0]
    assert layout.get_hypothesis_features(INDICES).tolist() == [list(range(10))]
    assert layout.get_refinement_features(INDICES).tolist() == [list(range(10, 33))]


def test_depth_features_are_concatenated_in_layout_order():
    named_indices = {name: INDICES[:, index, None, None] for index, name in enumerate(layout.SCORER_FEATURE_NAMES)}
    features = layout.concatenate_depth_features(
        hypothesis=INDICES[:, layout.HYPOTHESIS_FEATURES],
        registration=INDICES[:, layout.REGISTRATION_FEATURES],
        scale=INDICES[:, layout.SCALE_FEATURES],
        axial=INDICES[:, layout.AXIAL_FEATURES],
        inner_edges=INDICES[:, layout.INNER_EDGE_FEATURES],
        verification=layout.stack_verification_features(**named_indices),
    )
    assert torch.equal(features, INDICES)


def test_color_features_have_zero_axial_and_inner_edge_features():
    features = layout.concatenate_color_features(
        hypothesis=INDICES[:, layout.HYPOTHESIS_FEATURES],
        pose_change=INDICES[:, layout.POSE_CHANGE_FEATURES],
        verification=INDICES[:, layout.VERIFICATION_FEATURES.start :],
    )
    assert features.tolist() == [[*range(14), 0, 0, 0, 0, *range(18, 33)]]


def test_hypothesis_features_are_padded_with_trailing_zeros():
    assert layout.pad_hypothesis_features(torch.ones(1, 4)).tolist() == [[1] * 4 + [0] * 6]


def test_signed_deviation_is_split_by_sign_and_clamped():
    features = layout.split_signed_deviation(torch.tensor([[-0.1], [0], [0.5]]))
    torch.testing.assert_close(features, torch.tensor([[-0.1, 0], [0, 0], [0, -0.2]]))
