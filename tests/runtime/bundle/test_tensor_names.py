import pytest

from rscs6d_runtime.bundle import tensor_names
from rscs6d_runtime.bundle.archive import read_bundle

DETECT_INPUTS = "color depth camera rows columns region wanted"
LOCATE_INPUTS = "color depth camera centers objects strength"

# The inputs, outputs and debug outputs of format version 1.
VERSION_1_SIGNATURES = {
    "PREPARE_SIGNATURE": ("rgb counts lengths scale lens", "color depth camera thumbnail", ""),
    "REFINE_SIGNATURE": (
        "color depth camera priors objects support expected_lag",
        "poses log_odds merit residual visible_share claimed core lag_odds",
        "",
    ),
    "FAST_DETECT_SIGNATURE": (DETECT_INPUTS, "centers objects strength", "logits"),
    "FAST_LOCATE_SIGNATURE": (LOCATE_INPUTS, "poses support promise", "mask keypoints"),
    "PAPER_DETECT_SIGNATURE": (DETECT_INPUTS, "centers objects strength segments", ""),
    "PAPER_LOCATE_SIGNATURE": (f"{LOCATE_INPUTS} segments", "poses support promise", "mask keypoints"),
    "PNP_DETECT_SIGNATURE": (DETECT_INPUTS, "centers objects strength", "features"),
    "PNP_LOCATE_SIGNATURE": (LOCATE_INPUTS, "window poses support promise mask", "keypoints"),
    "LIE_DETECT_SIGNATURE": (DETECT_INPUTS, "centers objects strength features", ""),
    "LIE_LOCATE_SIGNATURE": (f"{LOCATE_INPUTS} features", "window poses support promise mask", ""),
}


OPTIONAL_SIGNATURES = {
    "POLISH_SIGNATURE": ("color depth camera priors objects rgbd_offset", "poses information", ""),
    "TEMPLATE_DETECT_SIGNATURE": (DETECT_INPUTS, "centers objects strength", ""),
    "TEMPLATE_LOCATE_SIGNATURE": (LOCATE_INPUTS, "poses support promise", ""),
}


def get_constants(suffix):
    return {name: value for name, value in vars(tensor_names).items() if name.endswith(suffix)}


def test_signatures_match_format_version_1():
    expected = {
        name: tensor_names.StageSignature(*(tuple(names.split()) for names in signature))
        for name, signature in (VERSION_1_SIGNATURES | OPTIONAL_SIGNATURES).items()
    }
    assert get_constants("_SIGNATURE") == expected


def test_stage_and_dimension_names_match_format_version_1():
    assert list(get_constants("_STAGE").values()) == ["prepare", "detect", "locate", "refine", "align", "polish"]
    assert list(get_constants("_DIMENSION").values()) == ["candidates", "height", "width", "cell_rows", "cell_columns"]


@pytest.mark.parametrize(
    ("bundle_fixture", "detect_signature", "locate_signature"),
    [
        ("trained_bundle", tensor_names.FAST_DETECT_SIGNATURE, tensor_names.FAST_LOCATE_SIGNATURE),
        ("paper_bundle", tensor_names.PAPER_DETECT_SIGNATURE, tensor_names.PAPER_LOCATE_SIGNATURE),
        ("deep6dpose_bundle", tensor_names.PNP_DETECT_SIGNATURE, tensor_names.PNP_LOCATE_SIGNATURE),
    ],
)
def test_signatures_match_the_stored_bundles(request, bundle_fixture, detect_signature, locate_signature):
    signatures = {
        "prepare": tensor_names.PREPARE_SIGNATURE,
        "detect": detect_signature,
        "locate": locate_signature,
        "refine": tensor_names.REFINE_SIGNATURE,
        "align": tensor_names.REFINE_SIGNATURE,
    }
    for stage, spec in read_bundle(request.getfixturevalue(bundle_fixture)).manifest.stages.items():
        assert tuple(tensor.name for tensor in spec.inputs) == signatures[stage].inputs
        assert tuple(tensor.name for tensor in spec.outputs) == signatures[stage].outputs
