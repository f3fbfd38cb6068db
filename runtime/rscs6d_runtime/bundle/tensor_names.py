"""The stage, tensor and dimension names of a bundle's graphs.

The strings are part of the stored format and never change. Shapes use `n` for the batch dimension. A graph pose is a
(3, 4) transform, in meters, from the center of the object's bounding box to the camera. Tensors are float32 unless
stated otherwise.
"""

from dataclasses import dataclass
from typing import Final

# Stages.
PREPARE_STAGE: Final = "prepare"
"""Converts raw images in GPU memory to the frame inputs."""
DETECT_STAGE: Final = "detect"
LOCATE_STAGE: Final = "locate"
REFINE_STAGE: Final = "refine"
ALIGN_STAGE: Final = "align"
"""Replaces the refine stage for a frame without depth."""
POLISH_STAGE: Final = "polish"
"""Optional. Refines accepted poses at full resolution."""

# Symbolic dimensions.
BATCH_DIMENSION: Final = "candidates"
"""The only dimension that changes between frames of one camera. Its rows are independent."""
HEIGHT_DIMENSION: Final = "height"
WIDTH_DIMENSION: Final = "width"
CELL_ROWS_DIMENSION: Final = "cell_rows"
CELL_COLUMNS_DIMENSION: Final = "cell_columns"

# Frame inputs, shared by every stage except prepare.
COLOR: Final = "color"
"""(height, width) int32 packed RGBA."""
DEPTH: Final = "depth"
"""(height, width) z in meters, 0 where unmeasured."""
CAMERA: Final = "camera"
"""(15,) packed intrinsics, or their first 11 elements in format version 1."""

# Prepare stage.
RAW_RGB: Final = "rgb"
"""(height, width, 3) uint8."""
RAW_DEPTH_UINT16: Final = "counts"
"""(height, width, 2) uint8: the bytes of uint16 depth. All zeros if the depth is float."""
RAW_DEPTH_FLOAT: Final = "lengths"
"""(height, width) float depth. All zeros if the depth is uint16."""
DEPTH_SCALE: Final = "scale"
"""(1,) meters per raw depth unit."""
RAW_CAMERA: Final = "lens"
"""The value of `CAMERA`, to which it is copied."""
DEPTH_THUMBNAIL: Final = "thumbnail"
"""`DEPTH` subsampled for the host."""

# Detect stage.
ROW_INDICES: Final = "rows"
"""(cell_rows, 8) int32 image rows that form the detector input."""
COLUMN_INDICES: Final = "columns"
"""(cell_columns, 8) int32 image columns that form the detector input."""
REGION_MASK: Final = "region"
"""(cell_rows, cell_columns): 1 where candidates are allowed."""
OBJECT_MASK: Final = "wanted"
"""(object_count,): 1 for each requested object."""
CENTERS: Final = "centers"
"""(n, 3) candidate centers in the camera frame."""
OBJECT_INDICES: Final = "objects"
"""(n,) int32 indices into the manifest's objects."""
DETECTION_SCORES: Final = "strength"
"""(n,)."""
CELL_VOTES: Final = "cell_votes"
"""(1, 8, cell_rows, cell_columns), optional: each cell's probability of showing its most probable object, that object's
index, the cell's surface point, and the center that it votes for."""
DETECTOR_LOGITS: Final = "logits"
SEGMENTATION_MAP: Final = "segments"
"""(1, channels, cell_rows, cell_columns), passed from detect to locate by the `paper` model."""
FEATURE_MAP: Final = "features"
"""(1, channels, cell_rows, cell_columns), passed from detect to locate by the `lie` head."""

# Locate stage.
POSES: Final = "poses"
"""(n, hypothesis_count, 3, 4) from locate, and (n, 3, 4) from refine and polish."""
HYPOTHESIS_FEATURES: Final = "support"
"""(n, hypothesis_count, feature_count) from locate, and (n, feature_count) into refine."""
HYPOTHESIS_LOGITS: Final = "promise"
"""(n, hypothesis_count) logits that each hypothesis refines to a correct pose."""
MASK_LOGITS: Final = "mask"
"""(n, 1, size, size) logits of the object's visible pixels in each crop."""
CROP_TO_RAY: Final = "window"
"""(n, 3, 3): maps (u, v, 1), with u and v in [-0.5, 0.5] across the crop, to a point on that pixel's ray."""
KEYPOINTS: Final = "keypoints"

# Refine and align stages.
PRIOR_POSES: Final = "priors"
"""(n, 3, 4)."""
EXPECTED_RGBD_OFFSET: Final = "expected_lag"
"""(n, 2) known color-depth misregistration along x and y, in radians."""
POSE_LOGITS: Final = "log_odds"
"""(n,) logits that each refined pose is correct."""
RANKING_SCORES: Final = "merit"
"""(n,) scores that order the hypotheses of one surface."""
RESIDUALS: Final = "residual"
"""(n,) mean distance in meters between the measured depth and the visible surface."""
VISIBLE_FRACTIONS: Final = "visible_share"
"""(n,)."""
SURFACE_POINTS: Final = "claimed"
"""(n, 4, point_count): x, y, z in the camera frame, and an inlier weight."""
INSCRIBED_SPHERES: Final = "core"
"""(n, 4, sphere_count): x, y, z in the camera frame, and a radius."""
RGBD_OFFSET_LOGITS: Final = "lag_odds"
"""(n, offset_count) logits of each candidate color-depth misregistration."""
LOG_SCALES: Final = "log_scale"
"""(n,) log of the size that depth and outline imply, relative to the mesh. An optional output of refine."""
APPLIED_RGBD_OFFSET: Final = "rgbd_offset"
"""(n, 2) misregistration that each pose compensates, in radians. Refine has it if the bundle has a polish stage."""

# Polish stage.
INFORMATION_MATRICES: Final = "information"
"""(n, k, k) inverse covariance of the translation in diameters, the rotation, and k - 6 errors of the sensor."""

FRAME_INPUTS: Final = (COLOR, DEPTH, CAMERA)
DETECTOR_MAPS: Final = (SEGMENTATION_MAP, FEATURE_MAP)
"""The optional outputs of detect that the host passes to locate unchanged."""


@dataclass(frozen=True)
class StageSignature:
    """The tensor names of one graph, in positional order."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    debug_outputs: tuple[str, ...] = ()
    """Intermediate tensors that follow the outputs in torch, and that the graph names only for the parity check."""


_DETECT_INPUTS = (*FRAME_INPUTS, ROW_INDICES, COLUMN_INDICES, REGION_MASK, OBJECT_MASK)
_CANDIDATES = (CENTERS, OBJECT_INDICES, DETECTION_SCORES)
_LOCATE_INPUTS = (*FRAME_INPUTS, *_CANDIDATES)
_HYPOTHESES = (POSES, HYPOTHESIS_FEATURES, HYPOTHESIS_LOGITS)
_MASKED_HYPOTHESES = (CROP_TO_RAY, *_HYPOTHESES, MASK_LOGITS)

PREPARE_SIGNATURE: Final = StageSignature(
    inputs=(RAW_RGB, RAW_DEPTH_UINT16, RAW_DEPTH_FLOAT, DEPTH_SCALE, RAW_CAMERA),
    outputs=(*FRAME_INPUTS, DEPTH_THUMBNAIL),
)
REFINE_SIGNATURE: Final = StageSignature(
    inputs=(*FRAME_INPUTS, PRIOR_POSES, OBJECT_INDICES, HYPOTHESIS_FEATURES, EXPECTED_RGBD_OFFSET),
    outputs=(
        POSES,
        POSE_LOGITS,
        RANKING_SCORES,
        RESIDUALS,
        VISIBLE_FRACTIONS,
        SURFACE_POINTS,
        INSCRIBED_SPHERES,
        RGBD_OFFSET_LOGITS,
    ),
)
"""The refine stage of every model, and the align stage of `deep6dpose`."""
POLISH_SIGNATURE: Final = StageSignature(
    inputs=(*FRAME_INPUTS, PRIOR_POSES, OBJECT_INDICES, APPLIED_RGBD_OFFSET),
    outputs=(POSES, INFORMATION_MATRICES),
)

# The `fast` model.
FAST_DETECT_SIGNATURE: Final = StageSignature(_DETECT_INPUTS, _CANDIDATES, (DETECTOR_LOGITS,))
FAST_LOCATE_SIGNATURE: Final = StageSignature(_LOCATE_INPUTS, _HYPOTHESES, (MASK_LOGITS, KEYPOINTS))

# The `template` model.
TEMPLATE_DETECT_SIGNATURE: Final = StageSignature(_DETECT_INPUTS, _CANDIDATES)
TEMPLATE_LOCATE_SIGNATURE: Final = StageSignature(_LOCATE_INPUTS, _HYPOTHESES)

# The `paper` model.
PAPER_DETECT_SIGNATURE: Final = StageSignature(_DETECT_INPUTS, (*_CANDIDATES, SEGMENTATION_MAP))
PAPER_LOCATE_SIGNATURE: Final = StageSignature(
    (*_LOCATE_INPUTS, SEGMENTATION_MAP), _HYPOTHESES, (MASK_LOGITS, KEYPOINTS)
)

# The `deep6dpose` model with the `pnp` head.
PNP_DETECT_SIGNATURE: Final = StageSignature(_DETECT_INPUTS, _CANDIDATES, (FEATURE_MAP,))
PNP_LOCATE_SIGNATURE: Final = StageSignature(_LOCATE_INPUTS, _MASKED_HYPOTHESES, (KEYPOINTS,))

# The `deep6dpose` model with the `lie` head.
LIE_DETECT_SIGNATURE: Final = StageSignature(_DETECT_INPUTS, (*_CANDIDATES, FEATURE_MAP))
LIE_LOCATE_SIGNATURE: Final = StageSignature((*_LOCATE_INPUTS, FEATURE_MAP), _MASKED_HYPOTHESES)
