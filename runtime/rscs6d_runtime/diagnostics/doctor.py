"""Health checks of the installed packages, the backends, the cameras, a bundle and a frame source."""

import platform
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import Literal

from ..atomic_io import PathLike
from ..backends.base import BACKEND_NAMES
from ..backends.factory import create_backend
from ..backends.tensorrt.cuda_driver import query_gpu_name
from ..backends.tensorrt.library import import_tensorrt
from ..bundle.archive import read_bundle
from ..errors import BackendError, CameraError, Rscs6dError
from ..estimation.estimator import Estimator, PoseEstimator
from ..frame import Frame
from ..installation import format_install_instruction
from ..sources.factory import Source, SourceOptions, open_source
from ..sources.realsense.devices import list_cameras
from ..system import get_package_version
from .color_checks import describe_color_fault
from .depth_checks import find_depth_faults

ONNXRUNTIME_PACKAGES = ("onnxruntime", "onnxruntime-gpu", "onnxruntime-openvino")
OPENCV_PACKAGES = ("opencv-python-headless", "opencv-python", "opencv-contrib-python", "opencv-contrib-python-headless")
CONFLICTING_PACKAGE_GROUPS = (ONNXRUNTIME_PACKAGES, OPENCV_PACKAGES)
"""The packages of one group overwrite each other's files."""
TENSORRT_PACKAGES = ("tensorrt", "tensorrt-rtx")
REPORTED_PACKAGES = (
    *("rscs6d", "numpy", *TENSORRT_PACKAGES, "cuda-bindings", "pyrealsense2", "rosbags", "torch"),
    *chain.from_iterable(CONFLICTING_PACKAGE_GROUPS),
)

AUTO_EXPOSURE_FRAME_COUNT = 30
"""The number of initial frames of a live camera that are skipped while its exposure converges."""
CHECKED_FRAME_COUNT = 5
MAX_REPORTED_REJECTIONS = 3

FindingStatus = Literal["ok", "absent", "problem"]


@dataclass(frozen=True)
class Finding:
    """The result of one check."""

    topic: str
    status: FindingStatus
    """A missing optional component is "absent"."""
    message: str


@dataclass(frozen=True)
class Diagnosis:
    """The result of `doctor`."""

    healthy: bool
    """Whether no finding has the status "problem"."""
    versions: dict[str, str]
    findings: tuple[Finding, ...]


def doctor(
    bundle: PathLike | None = None, source: Source | None = None, options: SourceOptions | None = None
) -> Diagnosis:
    """Check the installed packages, the backends and the cameras.

    Args:
        bundle: A bundle to start on each backend.
        source: A frame source whose first frames are checked for a black color image and for color-depth
            misregistration and, if `bundle` is given, for a wrong depth scale or distance and for rejected candidates.
        options: The options of `source`.
    """
    versions = _collect_versions()
    findings = [*_check_package_conflicts(versions), _check_onnxruntime(versions), _check_tensorrt(), _check_gpu()]
    findings += _check_cameras()
    estimator = None
    if bundle is not None:
        bundle_findings, estimator = _check_bundle(bundle)
        findings += bundle_findings
    if source is not None:
        findings += _check_source(source, options, estimator)
    healthy = all(finding.status != "problem" for finding in findings)
    return Diagnosis(healthy, versions, tuple(findings))


def _collect_versions() -> dict[str, str]:
    versions = {"python": platform.python_version(), **{name: get_package_version(name) for name in REPORTED_PACKAGES}}
    return {name: version for name, version in versions.items() if version}


def _check_package_conflicts(versions: dict[str, str]) -> list[Finding]:
    findings = []
    for group in CONFLICTING_PACKAGE_GROUPS:
        installed = [name for name in group if name in versions]
        if len(installed) > 1:
            message = (
                f"{' and '.join(installed)} overwrite each other's files. "
                f"Run `pip uninstall {' '.join(installed)}`, then install only one."
            )
            findings.append(Finding("packages", "problem", message))
    return findings or [Finding("packages", "ok", "No conflicts.")]


def _check_onnxruntime(versions: dict[str, str]) -> Finding:
    installed = [name for name in ONNXRUNTIME_PACKAGES if name in versions]
    if installed:
        return Finding("onnxruntime", "ok", f"{installed[-1]} is installed. Pass a bundle to test its backends.")
    status: FindingStatus = "absent" if any(name in versions for name in TENSORRT_PACKAGES) else "problem"
    return Finding("onnxruntime", status, f"Not installed. {format_install_instruction('onnxruntime', 'cpu')}")


def _check_tensorrt() -> Finding:
    try:
        return Finding("TensorRT", "ok", f"Version {import_tensorrt().__version__} loads.")
    except BackendError as error:
        return Finding("TensorRT", "absent", str(error))


def _check_gpu() -> Finding:
    try:
        return Finding("GPU", "ok", query_gpu_name())
    except BackendError as error:
        return Finding("GPU", "absent", str(error))


def _check_cameras() -> Iterator[Finding]:
    try:
        cameras = list_cameras()
    except ModuleNotFoundError:
        yield Finding("camera", "absent", f"No pyrealsense2. {format_install_instruction('pyrealsense2', 'realsense')}")
        return
    except CameraError as error:
        yield Finding("camera", "problem", str(error))
        return
    if not cameras:
        yield Finding("camera", "absent", "No RealSense camera is connected.")
    for camera in cameras:
        description = ", ".join(f"{key} {value}" for key, value in camera.items())
        if camera.get("usb", "").startswith("2"):
            yield Finding("camera", "problem", f"{description}. USB 2 limits its modes; use a USB 3 port and cable.")
        else:
            yield Finding("camera", "ok", description)


def _check_bundle(bundle_path: PathLike) -> tuple[list[Finding], Estimator | None]:
    """Return the findings, and the bundle's estimator if it starts."""
    findings: list[Finding] = []
    try:
        findings.extend(_check_backends(bundle_path))
        estimator = PoseEstimator(bundle_path)
    except Rscs6dError as error:
        return [*findings, Finding("bundle", "problem", str(error))], None
    return [*findings, Finding("bundle", "ok", f"It runs on {estimator.backend}.")], estimator


def _check_backends(bundle_path: PathLike) -> Iterator[Finding]:
    bundle = read_bundle(bundle_path)
    for name in BACKEND_NAMES:
        try:
            create_backend(bundle, name)
        except BackendError as error:
            yield Finding(f"backend {name}", "absent", str(error))
        else:
            yield Finding(f"backend {name}", "ok", "It starts.")


def _check_source(source: Source, options: SourceOptions | None, estimator: Estimator | None) -> list[Finding]:
    try:
        frames = _read_first_frames(source, options)
        if not frames:
            return [Finding("source", "problem", "The source has no frames. Pass another source.")]
        problems = list(_find_frame_problems(frames, estimator))
        rejections = [] if estimator is None else _explain_rejections(frames[-1], estimator, bool(problems))
    except Rscs6dError as error:
        return [Finding("source", "problem", str(error))]
    checked_topics = "color or alignment" if estimator is None else "color, alignment, depth scale or distance"
    no_fault = Finding("source", "ok", f"No fault of {checked_topics} was detected in its first frames.")
    return (problems or [no_fault]) + rejections


def _find_frame_problems(frames: list[Frame], estimator: Estimator | None) -> Iterator[Finding]:
    color_fault = describe_color_fault(frames)
    if color_fault is not None:
        yield Finding("color", "problem", color_fault)
    for fault in find_depth_faults(frames, estimator, is_color_valid=color_fault is None):
        yield Finding(fault.topic, "problem", fault.message)


def _explain_rejections(frame: Frame, estimator: Estimator, has_problems: bool) -> list[Finding]:
    """Describe the rejected candidates with the highest scores. Next to accepted poses, they are not problems."""
    if frame.depth is None and estimator.min_color_score is None:
        return []
    poses = estimator(frame)
    status: FindingStatus = "problem" if has_problems and not poses else "ok"
    rejections = sorted(poses.rejected, key=lambda rejection: -rejection.pose.score)[:MAX_REPORTED_REJECTIONS]
    return [
        Finding(
            "rejected", status, f"{rejection.pose.name} in box {rejection.pose.box}, {rejection}. {rejection.advice}"
        )
        for rejection in rejections
    ]


def _read_first_frames(source: Source, options: SourceOptions | None) -> list[Frame]:
    with open_source(source, options) as frames:
        start_index = AUTO_EXPOSURE_FRAME_COUNT if getattr(frames, "live", False) else 0
        return [frame.aligned() for frame in islice(frames, start_index, start_index + CHECKED_FRAME_COUNT)]
