"""Reading and writing of camera files in the formats of ROS, OpenCV, Kalibr, BOP, RealSense and others."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, Literal

import cv2
import numpy as np
import yaml

from rscs6d_runtime.atomic_io import PathLike, create_atomically
from rscs6d_runtime.errors import InputError
from rscs6d_runtime.geometry.intrinsics import (
    Intrinsics,
    IntrinsicsFactory,
    require_centered_principal_point,
    require_invertible_distortion,
)

from .camera_schema import COEFFICIENT_NAMES, PINHOLE_NAMES, RESOLUTION_NAMES, SIZE_NAMES, extract_parameters
from .camera_syntax import parse_profiles
from .text_io import FORMAT_VERSION, read_text

CameraFormat = Literal["ros", "opencv"]

_MAX_FILE_BYTES = 4 << 20
_MAX_FOCAL_LENGTH_RATIO = 2.0
_MAX_TANGENTIAL_COEFFICIENT = 0.05
"""Real lenses have |p1| and |p2| of a few thousandths. A larger value is a radial coefficient at the wrong index."""

# Offsets of the principal point from the image center, as fractions of the image size.
_SUSPICIOUS_CENTER_OFFSET = 0.15
_TYPICAL_CENTER_OFFSET = 0.05


class _ImageSizeRequiredError(InputError):
    """The file has no image size, or several."""


def read_camera(path: PathLike, image_size: tuple[int, int] | None = None) -> Intrinsics:
    """Read the color camera's raw (unrectified) intrinsics from a file. The format is detected from its contents.

    Args:
        path: A YAML, JSON or XML file, a text file with a 3×3 matrix, or the output of `rs-enumerate-devices -c`.
        image_size: The frames' (width, height). It is required if the file has no image size, or several.
    """
    text = read_text(path, _MAX_FILE_BYTES)
    try:
        profiles = [extract_parameters(fields) for fields in parse_profiles(text)]
        return _select_profile([_create_intrinsics(parameters, image_size) for parameters in profiles], image_size)
    except ValueError as error:
        error_type = type(error) if isinstance(error, _ImageSizeRequiredError) else InputError
        raise error_type(f"Cannot use the camera file {path}: {error}") from error


def read_camera_or_factory(path: PathLike) -> Intrinsics | IntrinsicsFactory:
    """Behave as `read_camera`, but return a factory if the intrinsics depend on the size of the frames."""
    try:
        return read_camera(path)
    except _ImageSizeRequiredError:
        return partial(read_camera, path)


def write_camera(path: PathLike, camera: Intrinsics, format: CameraFormat = "ros") -> None:
    """Write intrinsics to a new file.

    Args:
        path: The output file.
        camera: The intrinsics.
        format: "ros" writes YAML for camera_info_manager. "opencv" writes a FileStorage file in YAML, XML or JSON,
            according to the suffix of `path`.
    """
    serialize = {"ros": _serialize_ros, "opencv": _serialize_opencv}[format]
    text = serialize(camera, Path(path).suffix.lower())
    with create_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def _serialize_ros(intrinsics: Intrinsics, suffix: str) -> str:
    if suffix not in (".yaml", ".yml"):
        raise InputError(f"A ROS camera file is YAML, not {suffix!r}. End its name in .yaml, or use --format opencv.")
    camera_matrix = intrinsics.as_matrix()
    matrices = {
        "camera_matrix": camera_matrix,
        "distortion_coefficients": np.array([intrinsics.distortion]),
        "rectification_matrix": np.eye(3),
        "projection_matrix": camera_matrix @ np.eye(3, 4),
    }
    fields: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "image_width": intrinsics.width,
        "image_height": intrinsics.height,
        "camera_name": "camera",
        "distortion_model": "rational_polynomial" if intrinsics.is_rational else "plumb_bob",
    }
    for name, matrix in matrices.items():
        fields[name] = {"rows": matrix.shape[0], "cols": matrix.shape[1], "data": matrix.ravel().tolist()}
    return yaml.safe_dump(fields, sort_keys=False, default_flow_style=None)


def _serialize_opencv(intrinsics: Intrinsics, suffix: str) -> str:
    if suffix not in (".yaml", ".yml", ".xml", ".json"):
        raise InputError(f"OpenCV does not write {suffix!r} files. End the name in .yaml, .xml or .json.")
    storage = cv2.FileStorage(suffix, cv2.FILE_STORAGE_WRITE | cv2.FILE_STORAGE_MEMORY)
    storage.write("format_version", FORMAT_VERSION)
    storage.write("image_width", intrinsics.width)
    storage.write("image_height", intrinsics.height)
    storage.write("camera_matrix", intrinsics.as_matrix())
    storage.write("distortion_coefficients", np.array([intrinsics.distortion]).T)
    return storage.releaseAndGetString()


def _select_profile(profiles: list[Intrinsics], image_size: tuple[int, int] | None) -> Intrinsics:
    sizes = dict.fromkeys(f"{profile.width}×{profile.height}" for profile in profiles)
    if image_size is None and len(sizes) > 1:
        raise _ImageSizeRequiredError(f"it has the image sizes {', '.join(sizes)}. Keep only the streamed one.")
    matches = {
        profile for profile in profiles if image_size is None or (profile.width, profile.height) == (*image_size,)
    }
    if image_size is not None and not matches:
        raise ValueError(
            f"it is for {', '.join(sizes)}, but the frames are {image_size[0]}×{image_size[1]}. "
            "Use the intrinsics of the streamed resolution."
        )
    if len(matches) > 1:
        raise ValueError("it describes several cameras. Keep only the section of the one in use.")
    return matches.pop()


def _create_intrinsics(parameters: Mapping[str, float], frame_size: tuple[int, int] | None) -> Intrinsics:
    fx, fy, cx, cy = (parameters[name] for name in PINHOLE_NAMES)
    stated_size = _get_stated_size(parameters)
    image_size = stated_size or frame_size
    if image_size is None:
        raise _ImageSizeRequiredError("it does not give the image size. Add image_width and image_height.")
    camera_matrix = np.array([[fx, parameters.get("skew", 0), cx], [0, fy, cy], [0, 0, 1]])
    distortion = tuple(parameters.get(name, 0) for name in COEFFICIENT_NAMES)
    _check_tangential_coefficients(parameters)
    width, height = image_size
    intrinsics = Intrinsics.from_matrix(camera_matrix, width, height, distortion)  # type: ignore[arg-type]
    if stated_size is None:
        require_centered_principal_point(intrinsics)
    _check_principal_point(intrinsics)
    if max(fx, fy) > _MAX_FOCAL_LENGTH_RATIO * min(fx, fy):
        raise ValueError(f"fx={fx:g} and fy={fy:g} differ too much for one lens. Correct them.")
    require_invertible_distortion(intrinsics)
    return intrinsics


def _get_stated_size(parameters: Mapping[str, float]) -> tuple[float, float] | None:
    """Return the file's (width, height). The principal point decides the order of an unlabeled pair."""
    size = tuple(parameters[name] for name in SIZE_NAMES if name in parameters)
    resolution = tuple(parameters[name] for name in RESOLUTION_NAMES if name in parameters)
    if len(size) == 1:
        raise ValueError("it gives only half of the image size. Add image_width and image_height.")
    if size and resolution and sorted(size) != sorted(resolution):
        raise ValueError(f"it gives two image sizes, {size} and {resolution}. Remove the wrong one.")
    if not (size or resolution):
        return None
    width, height = size or resolution
    if not size and (width - height) * (parameters["cx"] - parameters["cy"]) < 0:
        return height, width
    return width, height


def _check_tangential_coefficients(parameters: Mapping[str, float]) -> None:
    for name in ("p1", "p2"):
        if abs(parameters.get(name, 0)) > _MAX_TANGENTIAL_COEFFICIENT:
            raise ValueError(
                f"{name}={parameters[name]:g} is too large for a tangential coefficient. The order must be OpenCV's "
                "(k1, k2, p1, p2, k3, k4, k5, k6), and a fisheye model's (k1, k2, k3, k4) is not supported."
            )


def _check_principal_point(intrinsics: Intrinsics) -> None:
    """Refuse a principal point that contradicts the image size. One that cropping has moved is accepted."""
    principal_point = np.array([intrinsics.cx, intrinsics.cy])
    size = np.array([intrinsics.width, intrinsics.height])
    offsets = principal_point / size - 0.5
    swapped_offset = np.abs(principal_point / size[::-1] - 0.5).max()
    problem = f"the principal point cx={intrinsics.cx:g}, cy={intrinsics.cy:g} does not fit a {size[0]}×{size[1]} image"
    if swapped_offset < _TYPICAL_CENTER_OFFSET and np.abs(offsets).max() > 2 * _TYPICAL_CENTER_OFFSET:
        raise ValueError(f"{problem}. The width and the height are swapped, or cx and cy are. Correct them.")
    is_rescaled = np.abs(offsets).min() > _SUSPICIOUS_CENTER_OFFSET and np.ptp(offsets) < _TYPICAL_CENTER_OFFSET
    if is_rescaled or np.abs(offsets).max() > 0.5:
        raise ValueError(f"{problem}. Give it in pixels from the top-left pixel, for the streamed resolution.")
