"""Tables of poses, in the formats that robots and their scripts log."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from rscs6d_runtime.atomic_io import PathLike
from rscs6d_runtime.csv_parsing import detect_decimal_separator, parse_localized_number
from rscs6d_runtime.errors import InputError
from rscs6d_runtime.geometry.robot_conventions import (
    MAX_ANGLE_RADIANS,
    METERS_PER_UNIT,
    LengthUnit,
    require_rotation_vector,
    require_unit_quaternion,
)
from rscs6d_runtime.geometry.transforms import require_rigid_transform
from rscs6d_runtime.geometry.units import LENGTH_SCALES
from rscs6d_runtime.image_io import get_natural_sort_key

from .pose_columns import ANGLE_SCALES, COLUMNS_HINT, TIME_SCALES, Column, TableLayout
from .pose_encodings import ROLL_PITCH_YAW, ROTATION_VECTOR, AngleUnit, build_alternative_poses
from .pose_rows import LineError, Row, report_line, split_table
from .text_io import read_text

_MAX_FILE_BYTES = 64 << 20
_MAX_SINGLE_POSE_FILE_BYTES = 1 << 20
_MAX_FILE_COUNT = 100_000
_POSE_FILE_SUFFIXES = (".txt", ".csv", ".tsv")
_MAX_DISTANCE_METERS = 20.0
_MAX_TIMESTAMP_SECONDS = 1e11
_MAX_CELL_MAGNITUDE = 1e30
_QUATERNION_SIZE = 4


@dataclass(frozen=True, eq=False)
class PoseTable:
    """A sequence of poses, optionally with timestamps and image names."""

    poses: np.ndarray
    """(n, 4, 4), in meters."""
    times: np.ndarray | None = None
    """(n,), in seconds."""
    images: tuple[str, ...] | None = None
    """The file name of the image taken at each pose."""
    alternative_poses: Mapping[str, np.ndarray] = field(default_factory=dict, repr=False)
    """The (n, 4, 4) poses under each other encoding of the file's rotation columns, by its description."""

    def __post_init__(self) -> None:
        poses = [
            require_rigid_transform(T, f"Pose {index + 1}", _MAX_DISTANCE_METERS) for index, T in enumerate(self.poses)
        ]
        object.__setattr__(self, "poses", np.reshape(poses, (-1, 4, 4)))
        for name, column in (("times", self.times), ("images", self.images)):
            if column is not None and len(column) != len(poses):
                raise InputError(f"{name} must have one entry per pose ({len(poses)}) or be None, got {len(column)}.")
        if self.times is not None:
            object.__setattr__(self, "times", np.array(self.times, float))
            if not (np.abs(self.times) < _MAX_TIMESTAMP_SECONDS).all():
                raise InputError(f"times has a value of {np.abs(self.times).max():g}. Give seconds, not ms or ns.")

    def inverted(self) -> "PoseTable":
        """Return the table of `T_b_a` for this table of `T_a_b`."""
        alternatives = {description: np.linalg.inv(poses) for description, poses in self.alternative_poses.items()}
        return PoseTable(np.linalg.inv(self.poses), self.times, self.images, alternatives)


def read_poses(path: PathLike, units: LengthUnit = "m") -> PoseTable:
    """Read a pose table from delimited text, or from URScript, KRL or RAPID literals.

    Args:
        path: A file whose header names the columns, or a directory with one pose per .txt, .csv or .tsv file. Without
            a header, a row is `[t,] x, y, z, qx, qy, qz, qw`, or `[t,]` and the 16 elements of a row-major matrix. A
            matrix can also span four lines.
        units: The unit of the positions, unless the file gives it.
    """
    if units not in METERS_PER_UNIT:
        raise InputError(f"units must be m or mm, got {units!r}.")
    if Path(path).is_dir():
        return _read_pose_directory(Path(path), units)
    return _read_pose_file(path, units, _MAX_FILE_BYTES)


def _read_pose_directory(directory: Path, units: LengthUnit) -> PoseTable:
    """Read one pose per file, in natural order."""
    paths = [path for path in directory.glob("[!.]*") if path.suffix.lower() in _POSE_FILE_SUFFIXES]
    if not 0 < len(paths) <= _MAX_FILE_COUNT:
        raise InputError(
            f"{directory} has {len(paths)} {', '.join(_POSE_FILE_SUFFIXES)} files. Give a pose table, or a directory "
            f"of 1 to {_MAX_FILE_COUNT} files with one pose each."
        )
    tables = []
    for path in sorted(paths, key=lambda path: (get_natural_sort_key(path), path)):
        table = _read_pose_file(path, units, _MAX_SINGLE_POSE_FILE_BYTES)
        if len(table.poses) != 1:
            raise InputError(f"{path} has {len(table.poses)} poses, not 1. Give this file instead of its directory.")
        tables.append(table)
    times = [table.times[0] for table in tables if table.times is not None]
    images = tuple(table.images[0] for table in tables if table.images)
    descriptions = dict.fromkeys(description for table in tables for description in table.alternative_poses)
    return PoseTable(
        poses=np.concatenate([table.poses for table in tables]),
        times=np.array(times) if times else None,
        images=images or None,
        alternative_poses={
            description: np.concatenate([table.alternative_poses.get(description, table.poses) for table in tables])
            for description in descriptions
        },
    )


def _read_pose_file(path: PathLike, units: LengthUnit, max_bytes: int) -> PoseTable:
    text = read_text(path, max_bytes)
    try:
        layout, rows = split_table(text)
        if layout is not None and rows:
            return _build_table(layout, rows, units)
    except LineError as error:
        raise InputError(f"{path}, {error}") from error
    except ValueError as error:
        raise InputError(f"{path}: {error}") from error
    raise InputError(f"{path} contains no poses. Give one per row, under a header of {COLUMNS_HINT}.")


def _build_table(layout: TableLayout, rows: list[Row], units: LengthUnit) -> PoseTable:
    values = _parse_values(layout, rows)
    positions = _convert_positions(layout, values, rows, units)
    rotation_values = values[:, layout.rotation_indices]
    alternatives = {}
    if layout.encoding is None:
        poses = _build_matrices(rotation_values, positions)
    else:
        angle_unit = _find_angle_unit(layout, rotation_values)
        rotation_values *= ANGLE_SCALES[angle_unit] if angle_unit else 1
        _check_rotations(layout, rotation_values, rows)
        poses = layout.encoding.build_transforms(rotation_values, positions)
        file_order = np.argsort(layout.rotation_indices)
        alternatives = build_alternative_poses(poses, rotation_values[:, file_order], angle_unit)

    times = None
    if layout.time_index is not None:
        times = values[:, layout.time_index] * _get_scale(layout.columns[layout.time_index], TIME_SCALES, "s")
    images = None if layout.image_index is None else tuple(row.cells[layout.image_index] for row in rows)
    return PoseTable(poses, times, images, alternatives)


def _parse_values(layout: TableLayout, rows: list[Row]) -> np.ndarray:
    """Return (row count, column count), with zeros in the columns that are not numeric."""
    column_count = len(layout.columns)
    numeric_indices = layout.numeric_indices
    last_required_index = max(*numeric_indices, layout.image_index or 0)
    for line_number, cells in rows:
        if not last_required_index < len(cells) <= column_count:
            with report_line(line_number):
                raise ValueError(f"there are {len(cells)} columns, not {column_count}. Complete or delete the row")

    decimal_separator = detect_decimal_separator(row.cells[index] for row in rows for index in numeric_indices)
    values = np.zeros((len(rows), column_count))
    for row_values, (line_number, cells) in zip(values, rows, strict=True):
        with report_line(line_number):
            for index in numeric_indices:
                row_values[index] = _parse_number(layout.columns[index].name, cells[index], decimal_separator)
    return values


def _parse_number(column_name: str, cell: str, decimal_separator: str | None) -> float:
    try:
        value = parse_localized_number(cell, decimal_separator)
    except ValueError as error:
        raise ValueError(f"{column_name} is {cell[:40]!r}. {error}") from error
    if not abs(value) < _MAX_CELL_MAGNITUDE:
        raise ValueError(f"{column_name} is {cell[:40]!r}. Give a number below {_MAX_CELL_MAGNITUDE:g}")
    return value


def _get_scale(column: Column, scales: Mapping[str, float], default_unit: str) -> float:
    unit = column.unit or default_unit
    if unit not in scales:
        raise ValueError(f"the unit of {column.name} is {unit!r}. Give one of {', '.join(scales)}.")
    return scales[unit]


def _convert_positions(layout: TableLayout, values: np.ndarray, rows: list[Row], units: LengthUnit) -> np.ndarray:
    """Return the (n, 3) positions in meters. A unit on one coordinate, as in `x y z [mm]`, applies to the others."""
    columns = [layout.columns[index] for index in layout.position_indices]
    default_unit = next((column.unit for column in columns if column.unit), units)
    scales = [_get_scale(column, LENGTH_SCALES, default_unit) for column in columns]
    positions = values[:, layout.position_indices] * scales
    distances = np.linalg.norm(positions, axis=1)
    if distances.max() > _MAX_DISTANCE_METERS:
        with report_line(rows[distances.argmax()].line_number):
            raise ValueError(
                f"the position is {distances.max():g} m away, and the limit is {_MAX_DISTANCE_METERS:g} m. If the "
                "table is in mm, specify that unit, or name the columns x_mm,y_mm,z_mm"
            )
    return positions


def _build_matrices(other_elements: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Build (n, 4, 4) from (n, 3) positions and the other 9 or 13 elements of each row-major matrix."""
    poses = np.tile(np.eye(4), (len(positions), 1, 1))
    poses[:, :3, 3] = positions
    poses[:, :3, :3] = other_elements[:, :9].reshape(-1, 3, 3)
    if other_elements[:, 9:].size:
        poses[:, 3] = other_elements[:, 9:]
    return poses


def _find_angle_unit(layout: TableLayout, rotation_values: np.ndarray) -> AngleUnit | None:
    """Return the unit that the header gives or that the values imply. Quaternions have none."""
    columns = [layout.columns[index] for index in layout.rotation_indices]
    if len(columns) == _QUATERNION_SIZE:
        return None
    names = ", ".join(column.name for column in columns)
    units = {column.unit for column in columns if column.unit}
    if units == {"rad"} or (not units and layout.encoding is ROTATION_VECTOR):
        return "rad"
    if units == {"deg"} and columns[0].name == "rx":
        raise ValueError(
            f"{names} in degrees can be Euler angles in several orders. Name the columns "
            f"{ROLL_PITCH_YAW.format_header('deg')} for rotations about the fixed x, y and z axes."
        )
    if units - {"deg"}:
        raise ValueError(f"the unit of {names} is {' and '.join(sorted(units))}. Give either deg or rad.")
    if not units and 0 < np.abs(rotation_values).max() <= MAX_ANGLE_RADIANS:
        raise ValueError(f"{names} are within ±2π, and so can be radians or degrees. End their names in _rad or _deg.")
    return "deg"


def _check_rotations(layout: TableLayout, rotation_values: np.ndarray, rows: list[Row]) -> None:
    """Check the row of (n, 4) quaternions, or of (n, 3) values in radians, that is closest to being invalid."""
    norms = np.linalg.norm(rotation_values, axis=1)
    if rotation_values.shape[1] == _QUATERNION_SIZE:
        index = np.abs(norms - 1).argmax()
        with report_line(rows[index].line_number):
            require_unit_quaternion(rotation_values[index])
    elif layout.encoding is ROTATION_VECTOR:
        index = norms.argmax()
        with report_line(rows[index].line_number):
            try:
                require_rotation_vector(rotation_values[index])
            except InputError as error:
                raise ValueError(f"{error} If so, name them {ROLL_PITCH_YAW.format_header('deg')}") from error
    else:
        max_angles = np.abs(rotation_values).max(axis=1)
        if max_angles.max() > MAX_ANGLE_RADIANS:
            with report_line(rows[max_angles.argmax()].line_number):
                raise ValueError(f"an Euler angle is {np.degrees(max_angles.max()):g}°, beyond ±360°. Check its unit")
