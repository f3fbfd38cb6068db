"""The results of the estimator and the tracker."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from typing import Any, NamedTuple, overload

import numpy as np

from .covariance import compute_nominal_covariance, compute_polished_covariance, convert_to_cad_covariance
from .estimation.workspace import WorkspaceBox
from .geometry.intrinsics import Intrinsics
from .geometry.transforms import Placement, transform_points
from .mask_rendering import ImageRegion, render_depth_patch
from .object_info import DisplayMesh, ObjectInfo

_MIN_MASK_LOGIT = -1.5
"""Negative, because instance masks are coarse and an uncertain pixel should count as visible."""
# A pixel is occluded if the measured depth is in front of the object by more than both margins.
_OCCLUSION_MARGIN_METERS = 0.005
_OCCLUSION_MARGIN_DIAMETERS = 0.05
_STD_DECIMALS = 6


@dataclass(frozen=True, eq=False)
class FrameContext:
    """The frame data that a pose retains in order to compute its box and mask lazily."""

    intrinsics: Intrinsics
    depth: np.ndarray | None
    """z in meters: the estimator's own copy, which never changes."""
    timestamp: float | None
    T_base_camera: np.ndarray | None
    depth_stride: int = 1
    """The subsampling factor of `depth` along both axes."""


@dataclass(frozen=True, eq=False)
class InstanceMask:
    """A network's mask of an object's visible pixels, which determines occlusion in a frame without depth."""

    crop_to_ray: np.ndarray
    """3×3: maps (u, v, 1), with u and v in [-0.5, 0.5] across the mask, to a point on that pixel's ray."""
    logits: np.ndarray
    """(size, size)."""

    def contains_points(self, points: np.ndarray) -> np.ndarray:
        """Return whether each of the (..., 3) camera-frame points or rays projects onto the mask."""
        homogeneous = points @ np.linalg.inv(self.crop_to_ray).T
        size = len(self.logits)
        pixels = (homogeneous[..., :2] / homogeneous[..., 2:] + 0.5) * size
        indices = np.nan_to_num(pixels).clip(0, size - 1).astype(int)
        return self.logits[indices[..., 1], indices[..., 0]] > _MIN_MASK_LOGIT


@dataclass(frozen=True, eq=False)
class PoseContext:
    """The internal state of a `Pose`, which its mask and its refinement in a later frame need."""

    mesh: DisplayMesh
    frame: FrameContext
    hypothesis_features: np.ndarray = field(default_factory=lambda: np.empty(0))
    """The locate stage's features of this pose, which are inputs of the score."""
    instance_mask: InstanceMask | None = None
    rgbd_offset: np.ndarray | None = None
    """(2,) angles from depth to color that the pose compensates. None unless the polish stage can process the pose."""
    information: np.ndarray | None = None
    """The polish stage's information matrix, or None if the pose is not polished."""
    competitor_features: np.ndarray | None = None
    """The hypothesis features of a pose that the locate stage did not return. None means `hypothesis_features`."""
    initial_pose: np.ndarray | None = None
    """The (3, 4) graph pose from which this one was refined."""


class PosePatch(NamedTuple):
    """An object rendered at its pose, within its bounding rectangle in the image."""

    region: ImageRegion
    depth: np.ndarray
    """The object's z in meters over `region`, and 0 on the background."""
    visible: np.ndarray
    """Whether each pixel of `region` shows the object unoccluded."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Pose:
    """The pose of one object in one frame."""

    object: ObjectInfo = field(repr=False)
    """The object's id, name, size and symmetry."""
    T_camera_object: np.ndarray
    """4×4, in meters, from the user's CAD frame to OpenCV's camera axes."""
    score: float
    """The estimated probability that the pose is correct."""
    residual: float
    """The mean distance in meters between the measured depth and the visible surface."""
    visible_share: float
    """The fraction of the camera-facing surface that is neither occluded nor outside the image."""
    verified: bool
    """Whether the pose was checked against depth."""
    track_id: int | None = None
    """The id that `PoseTracker` assigned."""
    _context: PoseContext = field(repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "T_camera_object", _make_read_only(np.array(self.T_camera_object, dtype=float)))

    @property
    def name(self) -> str:
        """The object's name."""
        return self.object.name

    @property
    def object_id(self) -> int:
        """The object's id."""
        return self.object.id

    @property
    def timestamp(self) -> float | None:
        """The frame's exposure time in seconds."""
        return self._context.frame.timestamp

    @cached_property
    def _camera_center(self) -> list[float]:
        return compute_camera_center(self).tolist()

    @cached_property
    def T_base_object(self) -> np.ndarray | None:
        """The 4×4 pose in the robot's base frame, in meters; None unless the frame had `T_base_camera`."""
        T_base_camera = self._context.frame.T_base_camera
        return None if T_base_camera is None else _make_read_only(T_base_camera @ self.T_camera_object)

    @property
    def in_camera(self) -> Placement:
        """`T_camera_object` as a position with a quaternion or a rotation vector."""
        return Placement(self.T_camera_object)

    @property
    def in_base(self) -> Placement | None:
        """`T_base_object` as a position with a quaternion or a rotation vector."""
        return None if self.T_base_object is None else Placement(self.T_base_object)

    @cached_property
    def covariance(self) -> np.ndarray:
        """The 6×6 covariance of the error of `T_camera_object`: translation in meters, then rotation in radians.

        Both are along the camera's axes. The true pose has the translation `t + dt` and the rotation `exp(dr) @ R`.
        """
        R_camera_object = self.T_camera_object[:3, :3]
        return _make_read_only(convert_to_cad_covariance(compute_center_covariance(self), R_camera_object, self.object))

    @cached_property
    def box(self) -> tuple[int, int, int, int]:
        """(left, top, right, bottom) in pixels, occluded parts included: `rgb[top:bottom, left:right]` is the crop."""
        intrinsics = self._context.frame.intrinsics
        pixels = intrinsics.project(transform_points(self.T_camera_object, self._context.mesh.vertices))
        pixels = pixels[np.isfinite(pixels[:, 0])]
        if not len(pixels):
            return 0, 0, 0, 0
        corners = np.ceil([pixels.min(axis=0), pixels.max(axis=0)])
        left, top, right, bottom = map(int, np.clip(corners, 0, (intrinsics.width, intrinsics.height)).flat)
        return left, top, right, bottom

    @cached_property
    def mask(self) -> np.ndarray:
        """The object's unoccluded pixels, as a (height, width) bool array."""
        intrinsics = self._context.frame.intrinsics
        mask = np.zeros((intrinsics.height, intrinsics.width), bool)
        mask[self._patch.region] = self._patch.visible
        return _make_read_only(mask)

    @cached_property
    def _patch(self) -> PosePatch:
        frame = self._context.frame
        region, depth = render_depth_patch(self._context.mesh, self.T_camera_object, frame.intrinsics)
        visible = depth > 0
        if frame.depth is not None:
            rows, columns = (np.arange(axis.start, axis.stop) // frame.depth_stride for axis in region)
            measured_depth = frame.depth.take(rows, 0).take(columns, 1)
            margin = max(_OCCLUSION_MARGIN_METERS, _OCCLUSION_MARGIN_DIAMETERS * self.object.diameter)
            visible &= (measured_depth == 0) | (measured_depth > depth - margin)
        elif self._context.instance_mask is not None:
            rows, columns = np.mgrid[region]
            rays = frame.intrinsics.rays(np.stack([columns, rows], -1))
            visible &= self._context.instance_mask.contains_points(rays)
        return PosePatch(region, _make_read_only(depth), _make_read_only(visible))

    def as_dict(self) -> dict[str, Any]:
        """Convert the pose to JSON-serializable values."""
        return {
            "object_id": self.object_id,
            "name": self.name,
            "track_id": self.track_id,
            "score": float(self.score),
            "verified": bool(self.verified),
            "residual": float(self.residual) if np.isfinite(self.residual) else None,
            "visible_share": float(self.visible_share),
            "std": np.sqrt(self.covariance.diagonal()).round(_STD_DECIMALS).tolist(),
            "box": list(self.box),
            "T_camera_object": self.T_camera_object.tolist(),
            "T_base_object": None if self.T_base_object is None else self.T_base_object.tolist(),
        }


def get_pose_context(pose: Pose) -> PoseContext:
    """Return the internal state of `pose`, which is not part of the public API."""
    return pose._context


def get_pose_patch(pose: Pose) -> PosePatch:
    """Return the rendering of `pose`, which is computed on first use and cached."""
    return pose._patch


def compute_camera_center(pose: Pose) -> np.ndarray:
    """Compute the (3,) center of the object's bounding box in the camera frame."""
    return pose.T_camera_object[:3] @ (*pose.object.center, 1)


def get_camera_center(pose: Pose) -> list[float]:
    """Return the cached result of `compute_camera_center` as a list, for scalar arithmetic on many pairs of poses."""
    return pose._camera_center


def compute_center_covariance(pose: Pose) -> np.ndarray:
    """Compute the 6×6 covariance of the bounding box's center and the rotation, ignoring continuous symmetries."""
    center = compute_camera_center(pose)
    if pose._context.information is None:
        return compute_nominal_covariance(center, pose.object.diameter, pose.visible_share, pose.verified)
    return compute_polished_covariance(center, pose.object.diameter, pose._context.information)


def convert_to_graph_pose(pose: Pose) -> np.ndarray:
    """Return the (3, 4) transform from the center of the object's bounding box to the camera."""
    T_camera_center = pose.T_camera_object[:3].copy()
    T_camera_center[:, 3] = get_camera_center(pose)
    return T_camera_center


def convert_from_graph_pose(T_camera_center: np.ndarray, info: ObjectInfo) -> np.ndarray:
    """Convert a graph's (3, 4) float32 pose to a 4×4 float64 `T_camera_object` of the CAD frame."""
    R = T_camera_center[:, :3].astype(float)
    # One Newton-Schulz step restores orthonormality. A far CAD origin or a long track would amplify float32's error.
    R = 1.5 * R - 0.5 * R.dot(R.T).dot(R)
    T = np.zeros((4, 4))
    T[:3, :3] = R
    T[:3, 3] = T_camera_center[:, 3] - R.dot(info.center)
    T[3, 3] = 1
    return T


class RejectionReason(str, Enum):
    """The test that a rejected pose failed. Each member is also a string: its name in lower case."""

    LOW_HYPOTHESIS_SCORE = "low_hypothesis_score"
    """The pose network scored every hypothesis of the candidate too low to refine."""
    LOW_VISIBILITY = "low_visibility"
    """`visible_share` is below the minimum for a verified pose."""
    AMBIGUOUS_POSE = "ambiguous_pose"
    """A different pose fits the same pixels about as well, which lowers `score` below the minimum."""
    LOW_SCORE = "low_score"
    """The frame does not confirm the refined pose: `score` is below the minimum."""
    MISSING_DEPTH = "missing_depth"
    """The candidate failed one of the tests above, and most of its silhouette has no depth."""
    SCALE_MISMATCH = "scale_mismatch"
    """The outline implies another size than the depth does. `value` is the apparent size divided by the mesh's."""
    OUTSIDE_MASK = "outside_mask"
    """At least half of the pose's visible pixels are outside `mask`."""
    OUTSIDE_WORKSPACE = "outside_workspace"
    """The center of the object's bounding box is outside `workspace`."""

    def __str__(self) -> str:
        return self.value

    @property
    def advice(self) -> str:
        """What to do if the rejected candidate is a part that should have been found."""
        return _ADVICE[self]


_ADVICE = {
    RejectionReason.LOW_HYPOTHESIS_SCORE: (
        "If this is your part, check the mesh's units, the color hint, the RGB channel order and the trained distance. "
        "Then train for longer, or add real frames."
    ),
    RejectionReason.LOW_VISIBILITY: "Pick the parts above it first, or move the camera so that more of it is in view.",
    RejectionReason.AMBIGUOUS_POSE: (
        "Take another view that shows the distinguishing feature. "
        "If the difference does not matter, merge the near-symmetry and train again."
    ),
    RejectionReason.LOW_SCORE: (
        "If the pose is correct, check the depth scale and alignment with `rscs6d doctor`, "
        "and compare the mesh with the real part."
    ),
    RejectionReason.MISSING_DEPTH: (
        "The part may be black, shiny, transparent or too close for the sensor. "
        "Adjust the depth exposure or the projector's power, or change the camera's distance or angle."
    ),
    RejectionReason.SCALE_MISMATCH: (
        "Check depth_scale with `rscs6d doctor`, and compare the mesh's size with the real part's."
    ),
    RejectionReason.OUTSIDE_MASK: "If this part should be found, extend the mask to cover it.",
    RejectionReason.OUTSIDE_WORKSPACE: (
        "If this part should be found, check the workspace's pose and size, and the hand-eye calibration."
    ),
}


@dataclass(frozen=True)
class Rejection:
    """The best pose of a candidate that was not accepted, and the test that it failed."""

    pose: Pose
    reason: RejectionReason
    value: float
    """The tested quantity: a score, a fraction of the part, or the signed distance into the workspace in meters."""
    threshold: float
    """The limit that `value` violated."""

    def __str__(self) -> str:
        return f"{self.reason}: {self.description}"

    @property
    def description(self) -> str:
        """The measurement that failed, such as "no depth on 85% of the part"."""
        if self.reason is RejectionReason.MISSING_DEPTH:
            return f"no depth on {1 - self.value:.0%} of the part"
        if self.reason is RejectionReason.SCALE_MISMATCH:
            return f"the part measures {self.value:.1%} of the mesh's size"
        if self.reason is RejectionReason.OUTSIDE_MASK:
            return f"{1 - self.value:.0%} of the part is outside the mask"
        if self.reason is RejectionReason.OUTSIDE_WORKSPACE:
            return f"the part's center is {-1000 * self.value:.1f} mm outside the workspace"
        quantity = "visible_share" if self.reason is RejectionReason.LOW_VISIBILITY else "score"
        return f"{quantity} is {self.value:.3g}, and the threshold is {self.threshold:.3g}"

    @property
    def advice(self) -> str:
        """What to do if the candidate is a part that should have been found."""
        return self.reason.advice

    def as_dict(self) -> dict[str, Any]:
        """Convert the rejection to JSON-serializable values: those of the pose, and the failed test."""
        return {
            **self.pose.as_dict(),
            "reason": self.reason.value,
            "value": float(self.value),
            "threshold": float(self.threshold),
            "description": self.description,
            "advice": self.advice,
        }


@dataclass(frozen=True, eq=False, kw_only=True)
class Poses(Sequence[Pose]):
    """The accepted poses of one frame, by descending score, with diagnostics that explain an empty result."""

    accepted: tuple[Pose, ...]
    """The elements of this sequence."""
    rejected: tuple[Rejection, ...]
    """The candidates that were not accepted."""
    valid_depth_share: float
    """The fraction of pixels that have depth. It distinguishes an empty bin from a covered sensor."""
    truncated: bool
    """Whether `max_instances` or `max_latency_ms` truncated the result, so that more objects may be in view."""
    timings_ms: Mapping[str, float]
    """The duration of each stage."""
    objects: tuple[ObjectInfo, ...] = ()
    """The objects that were searched for."""
    workspace: WorkspaceBox | None = None
    """The box to which the search was restricted, which `plan_picks` uses as the bin."""

    def as_dict(self) -> dict[str, Any]:
        """Convert the result to JSON-serializable values."""
        return {
            "poses": [pose.as_dict() for pose in self],
            "rejected": [rejection.as_dict() for rejection in self.rejected],
            "valid_depth_share": float(self.valid_depth_share),
            "truncated": bool(self.truncated),
            "timings_ms": {stage: round(float(duration), 3) for stage, duration in self.timings_ms.items()},
        }

    @overload
    def __getitem__(self, index: int) -> Pose: ...
    @overload
    def __getitem__(self, index: slice) -> tuple[Pose, ...]: ...
    def __getitem__(self, index: int | slice) -> Pose | tuple[Pose, ...]:
        return self.accepted[index]

    def __iter__(self) -> Iterator[Pose]:
        return iter(self.accepted)

    def __len__(self) -> int:
        return len(self.accepted)


def _make_read_only(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return array
