"""The TOML file that describes a robot cell."""

import ipaddress
from collections.abc import Collection
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec

from ..atomic_io import PathLike
from ..backends.factory import BackendName
from ..errors import InputError
from ..estimation.workspace import WorkspaceBox
from ..geometry.robot_conventions import METERS_PER_UNIT, POSE_FORMATS, LengthUnit, RobotConvention, decode_robot_pose
from ..picking.grasps import Grasp, read_grasps
from ..picking.gripper import Gripper, read_gripper
from ..sources.realsense.devices import CameraSettings
from ..toml_io import read_toml

LOOPBACK_ADDRESS = "127.0.0.1"

_MIN_WORKSPACE_SIZE_METERS = 0.005
"""A smaller size is in meters where millimeters are expected."""

_Choice = TypeVar("_Choice", bound=str)
_Port = Annotated[int, msgspec.Meta(ge=0, le=65535)]
IpNetwork = ipaddress.IPv4Network | ipaddress.IPv6Network


class _Table(msgspec.Struct, kw_only=True, frozen=True, forbid_unknown_fields=True):
    """A TOML table in which a misspelled key is an error."""


class _RobotTable(_Table, frozen=True):
    convention: str
    units: str | None = None


class _WorkspaceTable(_Table, frozen=True):
    pose: tuple[float, ...]
    size: tuple[float, float, float]
    has_walls: bool = True
    has_exact_floor: bool = False


class _HttpTable(_Table, frozen=True):
    host: str = LOOPBACK_ADDRESS
    port: _Port = 8610
    token_file: str | None = None


class _TcpTable(_Table, frozen=True):
    host: str = LOOPBACK_ADDRESS
    port: _Port = 8611
    allowed_clients: tuple[str, ...] = ()


class _FailedFramesTable(_Table, frozen=True):
    directory: str = "failed_frames"
    max_count: Annotated[int, msgspec.Meta(ge=0)] = 50


class _CellFile(_Table, frozen=True):
    bundles: Annotated[tuple[str, ...], msgspec.Meta(min_length=1)]
    hand_eye: str
    grasps: str
    gripper: str
    robot: _RobotTable
    workspace: _WorkspaceTable
    replay: str | None = None
    backend: BackendName = "auto"
    min_score: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None
    camera: dict[str, Any] = {}
    http: _HttpTable = _HttpTable()
    tcp: _TcpTable = _TcpTable()
    failed_frames: _FailedFramesTable = _FailedFramesTable()


@dataclass(frozen=True, kw_only=True)
class CellConfig:
    """The validated contents of a cell file. Paths are absolute, and lengths are in meters."""

    bundles: tuple[Path, ...]
    backend: BackendName
    min_score: float | None
    hand_eye: Path
    grasps: tuple[Grasp, ...]
    gripper: Gripper
    workspace: WorkspaceBox
    convention: RobotConvention
    units: LengthUnit
    """The length unit of requests and responses."""
    camera: CameraSettings
    replay: Path | None
    """Recorded frames that replace the camera."""
    http_address: tuple[str, int]
    token_file: Path | None
    tcp_address: tuple[str, int]
    allowed_clients: tuple[IpNetwork, ...]
    """Empty only if `tcp_address` is a loopback address."""
    failed_frame_directory: Path
    max_failed_frame_count: int
    """0 during a replay, whose frames must not displace the real ones."""


def read_cell_file(path: PathLike) -> CellConfig:
    """Read and validate a cell file, and the grasp and gripper files that it names."""
    stored = read_toml(path, _CellFile)
    try:
        return _create_config(stored, Path(path).absolute().parent)
    except InputError as error:
        raise InputError(f"Cannot use the cell file {path}: {error}") from None


def _create_config(stored: _CellFile, base_directory: Path) -> CellConfig:
    def resolve_path(text: str) -> Path:
        return base_directory / Path(text).expanduser()

    http_host = _parse_host(stored.http.host, "http.host")
    if not (http_host.is_loopback or stored.http.token_file):
        raise InputError(f"http.host is {http_host}, which other machines can reach. Set http.token_file.")
    tcp_host = _parse_host(stored.tcp.host, "tcp.host")
    if not (tcp_host.is_loopback or stored.tcp.allowed_clients):
        raise InputError(
            f"tcp.host is {tcp_host}, which other machines can reach. List the robot's address in tcp.allowed_clients."
        )
    convention = _parse_choice(stored.robot.convention, POSE_FORMATS, "robot.convention")
    units = POSE_FORMATS[convention].native_units
    if stored.robot.units is not None:
        units = _parse_choice(stored.robot.units, METERS_PER_UNIT, "robot.units")
    return CellConfig(
        bundles=tuple(map(resolve_path, stored.bundles)),
        backend=stored.backend,
        min_score=stored.min_score,
        hand_eye=resolve_path(stored.hand_eye),
        grasps=read_grasps(resolve_path(stored.grasps)),
        gripper=read_gripper(resolve_path(stored.gripper)),
        workspace=_create_workspace(stored.workspace, convention, units),
        convention=convention,
        units=units,
        camera=_create_camera_settings(stored.camera),
        replay=resolve_path(stored.replay) if stored.replay else None,
        http_address=(str(http_host), stored.http.port),
        token_file=resolve_path(stored.http.token_file) if stored.http.token_file else None,
        tcp_address=(str(tcp_host), stored.tcp.port),
        allowed_clients=tuple(map(_parse_client_network, stored.tcp.allowed_clients)),
        failed_frame_directory=resolve_path(stored.failed_frames.directory),
        max_failed_frame_count=0 if stored.replay else stored.failed_frames.max_count,
    )


def _create_workspace(table: _WorkspaceTable, convention: RobotConvention, units: LengthUnit) -> WorkspaceBox:
    try:
        T_base_box = decode_robot_pose(table.pose, convention, units)
        size_x, size_y, size_z = (length * METERS_PER_UNIT[units] for length in table.size)
        if min(size_x, size_y, size_z) < _MIN_WORKSPACE_SIZE_METERS:
            raise InputError(f"size is {list(table.size)}, but each length must be at least 5 mm.")
        return WorkspaceBox(T_base_box, (size_x, size_y, size_z), table.has_walls, table.has_exact_floor)
    except InputError as error:
        raise InputError(f"workspace.pose and workspace.size are read in {units}. {error}") from None


def _create_camera_settings(table: dict[str, Any]) -> CameraSettings:
    """Convert the [camera] table. msgspec would ignore a key that the dataclass lacks."""
    known_keys = [field.name for field in fields(CameraSettings)]
    unknown_keys = [key for key in table if key not in known_keys]
    if unknown_keys:
        raise InputError(f"camera.{unknown_keys[0]} is not a setting. Choose from {', '.join(known_keys)}.")
    try:
        return msgspec.convert(table, CameraSettings)
    except msgspec.ValidationError as error:
        raise InputError(f"[camera] is invalid: {error}") from None


def _parse_choice(text: str, choices: Collection[_Choice], key: str) -> _Choice:
    """Return the choice that equals `text` in any letter case, because manufacturers write KUKA and ABB."""
    for choice in choices:
        if choice == text.lower():
            return choice
    raise InputError(f"{key} must be one of {', '.join(choices)}, got {text!r}.")


def _parse_host(host: str, key: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    try:
        return ipaddress.ip_address(LOOPBACK_ADDRESS if host == "localhost" else host)
    except ValueError:
        raise InputError(f"{key} must be an IP address of this machine, without a port, got {host!r}.") from None


def _parse_client_network(text: str) -> IpNetwork:
    try:
        network = ipaddress.ip_network(text)
    except ValueError as error:
        raise InputError(f"tcp.allowed_clients takes IP addresses and subnets such as 10.0.0.0/24: {error}.") from None
    if network.prefixlen == 0:
        raise InputError(f"tcp.allowed_clients contains {text}, which allows every client. List the robot's address.")
    return network
