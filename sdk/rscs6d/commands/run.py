"""The `run` command."""

import sys
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
from cyclopts import Parameter

from rscs6d_runtime.backends.factory import BackendName
from rscs6d_runtime.errors import InputError
from rscs6d_runtime.pose import Pose
from rscs6d_runtime.serving.cell_file import read_cell_file
from rscs6d_runtime.sources.realsense.devices import CameraSettings
from rscs6d_runtime.streaming import loop as streaming
from rscs6d_runtime.streaming.jsonl_writer import is_standard_output
from rscs6d_runtime.streaming.step import Step

from ..cli import EXIT_INTERRUPTED
from ..console import print_json, print_table
from ._help import inherit_parameter_help
from ._options import JsonFlag, SourceFlags
from ._signals import handle_stop_signals_as_interrupt


@inherit_parameter_help(streaming.run)
def run(
    bundle: Path,
    /,
    *,
    source: str = "realsense",
    track: bool = False,
    hand_eye: Path | None = None,
    cell: Path | None = None,
    jsonl: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    video: Path | None = None,
    serve: bool = False,
    host: str = "127.0.0.1",
    port: int = 8600,
    loop: bool = False,
    frames: int | None = None,
    backend: BackendName = "auto",
    min_score: float | None = None,
    max_instances: int = 20,
    json: JsonFlag = False,
    flags: SourceFlags | None = None,
) -> int:
    """Estimate poses from a camera, a recording or a directory.

    Without --json, --jsonl, --video or --serve, one line is printed per frame.

    Args:
        hand_eye: An eye-to-hand calibration file, which adds poses in the robot's base frame.
        cell: The cell file of `rscs6d serve`, whose workspace, grasps and gripper add picks. It also sets the
            defaults of the calibration, the live camera and the score threshold.
    """
    options = (flags or SourceFlags()).create_source_options()
    T_base_camera = None if hand_eye is None else _read_fixed_camera_pose(hand_eye)
    if hand_eye is not None and T_base_camera is None:
        raise InputError(
            f"{hand_eye} calibrates a camera on the hand, but `rscs6d run` has no connection to the robot. "
            "Omit --hand-eye for poses in the camera frame, or use `rscs6d serve`."
        )
    config = None if cell is None else read_cell_file(cell)
    if config is not None:
        T_base_camera = _read_fixed_camera_pose(config.hand_eye) if hand_eye is None else T_base_camera
        min_score = config.min_score if min_score is None else min_score
        if source == "realsense" and options.camera == CameraSettings():
            options = replace(options, camera=config.camera)
    with handle_stop_signals_as_interrupt():
        summary = streaming.run(
            bundle,
            source,
            options,
            track=track,
            T_base_camera=T_base_camera,
            workspace=config.workspace if config else None,
            grasps=config.grasps if config else (),
            gripper=config.gripper if config else None,
            jsonl=jsonl,
            video=video,
            serve=serve,
            host=host,
            port=port,
            loop=loop,
            frames=frames,
            backend=backend,
            min_score=min_score,
            max_instances=max_instances,
            on_step=None if json or jsonl or video or serve else _print_step,
        )
    with redirect_stdout(sys.stderr if is_standard_output(jsonl) else sys.stdout):
        if json:
            print_json(summary)
        else:
            _print_summary(summary)
    return EXIT_INTERRUPTED if summary.interrupted else 0


def _read_fixed_camera_pose(hand_eye: Path) -> np.ndarray | None:
    """Read `T_base_camera`, which is None for a camera on the hand."""
    from rscs6d_calibration.hand_eye_io import read_hand_eye

    return read_hand_eye(hand_eye).T_base_camera


def _print_step(step: Step) -> None:
    pick_status = "" if step.picks is None else f" (picks: {step.picks.status.value})"
    print(f"{step.index}: {'; '.join(map(_format_pose, step.poses)) or 'nothing'}{pick_status}", flush=True)


def _format_pose(pose: Pose) -> str:
    label = pose.name if pose.track_id is None else f"{pose.name} #{pose.track_id}"
    position = ", ".join(f"{coordinate:.3f}" for coordinate in (pose.in_base or pose.in_camera).position)
    return f"{label} {pose.score:.2f} at ({position}) m"


def _print_summary(summary: streaming.RunSummary) -> None:
    frame_rate = f", {summary.frames / summary.seconds:.1f} per second" if summary.seconds else ""
    print_table(
        [
            ("Frames", f"{summary.frames}{frame_rate}, on {summary.backend}"),
            ("Poses", f"{summary.poses}, in {summary.frames_with_poses} frames"),
            ("Version", f"rscs6d {summary.version}, bundle {summary.bundle_id}"),
        ]
    )
