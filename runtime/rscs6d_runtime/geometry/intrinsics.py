"""A pinhole camera model with OpenCV's radial-tangential or rational distortion."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..errors import InputError
from .radial_profile import RadialProfile, tabulate_radial_profile

MAX_IMAGE_SIZE = 8192
"""The largest width or height of an image, in pixels."""

_POLYNOMIAL_COEFFICIENT_COUNT = 5
_RATIONAL_COEFFICIENT_COUNT = 8
_MAX_SKEW_ERROR_PIXELS = 0.5
_UNDISTORTION_ITERATION_COUNT = 12
_MAX_SIZE_TO_FOCAL_RATIO = 20
_DISTORTION_RANGE_FACTOR = 1.5
"""The squared radius at which distortion is clamped, relative to that of the farthest image corner."""

_COMMON_SIZES = ((320, 240), (424, 240), (640, 360), (640, 480), (848, 480), (960, 540), (1280, 720), (1920, 1080))
# Offsets of the principal point from the image center, as fractions of the image size.
_SUSPICIOUS_CENTER_OFFSET = 0.1
_TYPICAL_CENTER_OFFSET = 0.03


@dataclass(frozen=True)
class Intrinsics:
    """A pinhole camera in pixels, with the center of the top-left pixel at (0, 0)."""

    fx: float
    fy: float
    cx: float
    cy: float
    width: int
    height: int
    distortion: tuple[float, ...] = (0.0, 0.0, 0.0, 0.0, 0.0)
    """OpenCV's (k1, k2, p1, p2, k3), followed by (k4, k5, k6) for the rational model. Missing coefficients are 0."""

    def __post_init__(self) -> None:
        self._validate_image_size()
        self._normalize_fields()
        self._validate_values()
        self._validate_principal_point()
        if self.is_rational:
            require_invertible_distortion(self)

    @classmethod
    def from_matrix(cls, K: np.ndarray, width: int, height: int, distortion: tuple[float, ...] = ()) -> "Intrinsics":
        """Create intrinsics from the 3×3 camera matrix `K`, which must have no skew."""
        K = np.asarray(K, dtype=float)
        if K.shape != (3, 3) or not np.allclose((K[1, 0], *K[2]), (0, 0, 0, 1)):
            raise InputError(f"K must be [[fx, 0, cx], [0, fy, cy], [0, 0, 1]], got {K.tolist()}.")
        intrinsics = cls(K[0, 0], K[1, 1], K[0, 2], K[1, 2], width, height, distortion)
        _, corner_y = intrinsics._compute_corner_ray()
        if not abs(K[0, 1]) * corner_y <= _MAX_SKEW_ERROR_PIXELS:
            raise InputError(
                f"K has a skew of {K[0, 1]:g}, which is not supported. Calibrate with the skew fixed at 0."
            )
        return intrinsics

    @property
    def is_rational(self) -> bool:
        """Whether any of k4, k5 and k6 is nonzero. Otherwise `distortion` has five coefficients."""
        return len(self.distortion) == _RATIONAL_COEFFICIENT_COUNT

    @property
    def max_squared_radius(self) -> float:
        """The (x² + y²) / z² at which the distortion is clamped, because it can map farther points into the image."""
        if self.is_rational:
            return self._get_radial_profile().max_squared_radius
        return self._compute_squared_radius_range()

    def as_matrix(self) -> np.ndarray:
        """Return the 3×3 camera matrix."""
        return np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1]])

    def project(self, points: np.ndarray) -> np.ndarray:
        """Project (..., 3) camera-frame points to (..., 2) distorted pixels. Points behind the camera give NaN."""
        points = np.asarray(points, dtype=float)
        z = np.where(points[..., 2] > 0, points[..., 2], np.nan)
        x = points[..., 0] / z
        y = points[..., 1] / z
        if any(self.distortion):
            x, y = self._apply_distortion(x, y)
        return np.stack([x * self.fx + self.cx, y * self.fy + self.cy], axis=-1)

    def rays(self, pixels: np.ndarray) -> np.ndarray:
        """Unproject (..., 2) pixels to (..., 3) points at z = 1. This is the inverse of `project`."""
        pixels = np.asarray(pixels, dtype=float)
        rays = np.ones((*pixels.shape[:-1], 3))
        rays[..., :2] = (pixels - (self.cx, self.cy)) / (self.fx, self.fy)
        if any(self.distortion):
            for _ in range(_UNDISTORTION_ITERATION_COUNT):
                rays[..., :2] += (pixels - self.project(self._remove_rational_gain(rays))) / (self.fx, self.fy)
        return self._remove_rational_gain(rays)

    def _remove_rational_gain(self, rays: np.ndarray) -> np.ndarray:
        """Invert a rational model's radial part by lookup, since iteration alone converges slowly on a wide lens."""
        if not self.is_rational:
            return rays
        profile = self._get_radial_profile()
        gains = np.interp(np.hypot(rays[..., :1], rays[..., 1:2]), profile.distorted_radii, profile.gains)
        return np.concatenate([rays[..., :2] / gains, rays[..., 2:]], axis=-1)

    def _apply_distortion(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        k1, k2, p1, p2, k3, *denominator_coefficients = self.distortion
        r2 = np.minimum(x * x + y * y, self.max_squared_radius)
        gain = 1 + r2 * (k1 + r2 * (k2 + r2 * k3))
        if self.is_rational:
            k4, k5, k6 = denominator_coefficients
            gain = gain / (1 + r2 * (k4 + r2 * (k5 + r2 * k6)))
        gain = gain + 2 * (p1 * y + p2 * x)
        return x * gain + p2 * r2, y * gain + p1 * r2

    def _compute_corner_ray(self) -> tuple[float, float]:
        """Return the distorted |x / z| and |y / z| of the image corner that is farthest from the principal point."""
        return max(self.cx, self.width - self.cx) / self.fx, max(self.cy, self.height - self.cy) / self.fy

    def _compute_squared_radius_range(self) -> float:
        corner_x, corner_y = self._compute_corner_ray()
        return _DISTORTION_RANGE_FACTOR * (corner_x**2 + corner_y**2)

    def _get_radial_profile(self) -> RadialProfile:
        return tabulate_radial_profile(self.distortion, math.sqrt(self._compute_squared_radius_range()))

    def _validate_image_size(self) -> None:
        if not all(1 <= size <= MAX_IMAGE_SIZE and size == int(size) for size in (self.width, self.height)):
            raise InputError(
                f"width and height must be integers from 1 to {MAX_IMAGE_SIZE}, got {self.width}×{self.height}. "
                "Downscale a larger image together with its intrinsics."
            )

    def _normalize_fields(self) -> None:
        """Convert the fields to built-in types, and pad `distortion` to 5 or 8 coefficients."""
        coefficients = [float(value) for value in np.ravel(self.distortion)]
        if any(coefficients[_RATIONAL_COEFFICIENT_COUNT:]):
            raise InputError(
                f"distortion has {len(coefficients)} coefficients, but the thin prism and tilt models are not "
                "supported. Undistort the images first, or calibrate with 5 or 8 coefficients."
            )
        is_rational = any(coefficients[_POLYNOMIAL_COEFFICIENT_COUNT:])
        coefficient_count = _RATIONAL_COEFFICIENT_COUNT if is_rational else _POLYNOMIAL_COEFFICIENT_COUNT
        padded = coefficients + [0.0] * coefficient_count
        object.__setattr__(self, "distortion", tuple(padded[:coefficient_count]))
        for name in ("fx", "fy", "cx", "cy"):
            object.__setattr__(self, name, float(getattr(self, name)))
        for name in ("width", "height"):
            object.__setattr__(self, name, int(getattr(self, name)))

    def _validate_values(self) -> None:
        if not all(map(math.isfinite, (self.fx, self.fy, self.cx, self.cy, *self.distortion))):
            raise InputError(f"{self} contains NaN or infinity. Take the values from the camera or its calibration.")
        if min(self.fx, self.fy) < max(self.width, self.height) / _MAX_SIZE_TO_FOCAL_RATIO:
            raise InputError(
                f"fx={self.fx:g} and fy={self.fy:g} are too small for a {self.width}×{self.height} image. "
                "Pass the focal lengths in pixels, not in mm or as a fraction of the width."
            )

    def _validate_principal_point(self) -> None:
        """Detect intrinsics that are normalized, or belong to a different common resolution."""
        size = (self.width, self.height)
        if size not in _COMMON_SIZES or self._compute_center_offset(size) <= _SUSPICIOUS_CENTER_OFFSET:
            return
        if 0 <= self.cx <= 1 and 0 <= self.cy <= 1:
            raise InputError(
                f"cx={self.cx:g}, cy={self.cy:g} is the corner of the image. "
                "Pass the principal point in pixels from the top-left pixel, not as a fraction of the image size."
            )
        width, height = min(_COMMON_SIZES, key=self._compute_center_offset)
        if self._compute_center_offset((width, height)) < _TYPICAL_CENTER_OFFSET:
            raise InputError(
                f"cx={self.cx:g}, cy={self.cy:g} is the center of a {width}×{height} image, but the size is "
                f"{self.width}×{self.height}. Use the intrinsics of the streamed resolution."
            )

    def _compute_center_offset(self, size: tuple[int, int]) -> float:
        width, height = size
        return max(abs(self.cx / width - 0.5), abs(self.cy / height - 0.5))


IntrinsicsFactory = Callable[[tuple[int, int]], Intrinsics]
"""Returns the intrinsics for the frames' (width, height). It stands for a calibration without a single image size."""


def compute_pixel_rays(intrinsics: Intrinsics) -> np.ndarray:
    """Compute the (height, width, 3) point at z = 1 of every pixel."""
    return intrinsics.rays(np.dstack(np.meshgrid(np.arange(intrinsics.width), np.arange(intrinsics.height))))


def resolve_intrinsics(intrinsics: Intrinsics | IntrinsicsFactory, image_size: tuple[int, int]) -> Intrinsics:
    """Call a factory with the frames' (width, height). An `Intrinsics` is returned unchanged."""
    return intrinsics(image_size) if callable(intrinsics) else intrinsics


def require_centered_principal_point(intrinsics: Intrinsics) -> None:
    """Raise InputError unless the principal point supports an image size that the calibration did not state."""
    if intrinsics._compute_center_offset((intrinsics.width, intrinsics.height)) > _SUSPICIOUS_CENTER_OFFSET:
        raise InputError(
            f"cx={intrinsics.cx:g}, cy={intrinsics.cy:g} is far from the center of a {intrinsics.width}×"
            f"{intrinsics.height} image. Use the intrinsics of that resolution or, if the images are cropped, a "
            "camera file with image_width and image_height."
        )


def require_invertible_distortion(intrinsics: Intrinsics) -> None:
    """Raise InputError if the radial distortion has a pole or a maximum before the image's farthest edge."""
    max_distorted_radius = intrinsics._get_radial_profile().distorted_radii[-1]
    if max_distorted_radius < max(intrinsics._compute_corner_ray()):
        raise InputError(
            f"distortion={intrinsics.distortion} is not invertible beyond {max_distorted_radius * intrinsics.fx:.0f} "
            "pixels from the principal point. Check that the order is (k1, k2, p1, p2, k3, k4, k5, k6), or calibrate "
            "again with the board at the edges of the image."
        )
