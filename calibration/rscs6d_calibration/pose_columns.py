"""The meaning of a pose table's columns, from its header or else from their count."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rscs6d_runtime.geometry.robot_conventions import POSE_FORMATS, RobotConvention
from rscs6d_runtime.geometry.units import LENGTH_SCALES

from .pose_encodings import (
    EULER_XYZ,
    EULER_ZYZ,
    QUATERNION_WXYZ,
    QUATERNION_XYZW,
    ROLL_PITCH_YAW,
    ROTATION_VECTOR,
    YAW_PITCH_ROLL,
    RotationEncoding,
)

COLUMNS_HINT = "x,y,z with qx,qy,qz,qw, or with rx,ry,rz (a rotation vector), or with roll_deg,pitch_deg,yaw_deg"

ANGLE_SCALES = {"rad": 1.0, "deg": np.pi / 180}
TIME_SCALES = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}

_UNIT_SPELLINGS = {
    "m": r"m|met(er|re)s?",
    "mm": r"mm|millimet(er|re)s?",
    "cm": r"cm|centimet(er|re)s?",
    "in": r"in|inch|inches",
    "rad": r"rad|radians?",
    "deg": r"deg|degrees?|°",
    "s": r"s|sec|seconds?",
    "ms": r"ms|msec",
    "us": r"[uµμ]s|usec",
    "ns": r"ns|nsec",
}

_POSITION_NAMES = ("x", "y", "z")
_MATRIX_NAMES = tuple(f"m{row}{column}" for row in range(4) for column in range(4))
_MATRIX_POSITION_NAMES = ("m03", "m13", "m23")
_MATRIX_OTHER_NAMES = tuple(name for name in _MATRIX_NAMES if name not in _MATRIX_POSITION_NAMES)


def _get_rotation_names(convention: RobotConvention) -> tuple[str, ...]:
    return POSE_FORMATS[convention].value_names[3:]


_ROTATION_HEADERS = {
    QUATERNION_XYZW.column_names: QUATERNION_XYZW,
    ("qx", "qy", "qz", "w"): QUATERNION_XYZW,
    ("rx", "ry", "rz", "rw"): QUATERNION_XYZW,
    ("rx", "ry", "rz", "w"): QUATERNION_XYZW,
    ("q0", "q1", "q2", "q3"): QUATERNION_WXYZ,
    _get_rotation_names("ur"): ROTATION_VECTOR,
    ("rvecx", "rvecy", "rvecz"): ROTATION_VECTOR,
    ROLL_PITCH_YAW.column_names: ROLL_PITCH_YAW,
    EULER_XYZ.column_names: EULER_XYZ,
    EULER_ZYZ.column_names: EULER_ZYZ,
    _get_rotation_names("abb"): QUATERNION_WXYZ,
    _get_rotation_names("kuka"): YAW_PITCH_ROLL,
    _get_rotation_names("fanuc"): ROLL_PITCH_YAW,
    ("u", "v", "w"): YAW_PITCH_ROLL,  # Epson
    ("o", "a", "t"): EULER_ZYZ,  # Kawasaki
}
"""The first entry whose names are all in a header applies."""

_JOINT_NAME = "q5"
"""In a table with this column, q0 to q4 are joint angles."""
_AXIS_ANGLE_NAMES = {"angle", "theta"}

_POSITION_PREFIXES = ("p", "t", "pos", "position", "trans", "translation", "tvec")
_QUATERNION_PREFIXES = ("quat", "quaternion", "ori", "orientation", "rot", "rotation")
_NAME_ALIASES = {
    **{prefix + axis: axis for prefix in _POSITION_PREFIXES for axis in "xyz"},
    **{axis + suffix: axis for suffix in ("pos", "position") for axis in "xyz"},
    **{prefix + axis: f"q{axis}" for prefix in _QUATERNION_PREFIXES for axis in "xyzw"},
    **{f"rotvec{axis}": f"rvec{axis}" for axis in "xyz"},
    # The names in the logs of UR's Real-Time Data Exchange.
    **{f"actualtcppose{index}": name for index, name in enumerate(POSE_FORMATS["ur"].value_names)},
    "timestamp": "time",
    "stamp": "time",
    "file": "image",
    "filename": "image",
}
_FRAME_WORDS = {"field", "pose", "transform", "tcp", "tool", "flange", "hand", "ee", "robot"}
"""Words that can precede a column's name, as in tcp_x or in field.pose.position.x."""
_ROS_STAMP_HEADER = "field.header.stamp"
"""The timestamp in the output of `rostopic echo -p`, which is in nanoseconds."""

_HEADERLESS_NAMES = {
    7: (*_POSITION_NAMES, *QUATERNION_XYZW.column_names),
    8: ("time", *_POSITION_NAMES, *QUATERNION_XYZW.column_names),
    12: _MATRIX_NAMES[:12],
    16: _MATRIX_NAMES,
    17: ("time", *_MATRIX_NAMES),
}


class Column(NamedTuple):
    """A column's normalized name, and the unit that the file gives for it."""

    name: str
    unit: str | None = None


class TableLayout(NamedTuple):
    """The columns of a table, and the indices of those that hold each quantity."""

    columns: tuple[Column, ...]
    position_indices: tuple[int, ...]
    rotation_indices: tuple[int, ...]
    """In the order of `encoding`. For a matrix, all other elements in row-major order."""
    encoding: RotationEncoding | None
    """None for a matrix."""
    time_index: int | None
    image_index: int | None

    @property
    def numeric_indices(self) -> tuple[int, ...]:
        """The indices of the position, the rotation and the timestamp."""
        time_indices = () if self.time_index is None else (self.time_index,)
        return self.position_indices + self.rotation_indices + time_indices


def parse_header(cells: Sequence[str]) -> TableLayout | None:
    """Return the layout that `cells` name, or None if they name no complete pose.

    Raises:
        ValueError: The header is ambiguous.
    """
    columns = [_parse_column(cell) for cell in cells]
    # An alias is an unrelated column if the header also has the name itself, such as px beside x.
    literal_names = {column.name for column in columns}
    for index, column in enumerate(columns):
        name = _NAME_ALIASES.get(column.name, column.name)
        if name not in literal_names:
            columns[index] = column._replace(name=name)
    return _find_layout(tuple(columns))


def infer_layout(column_count: int) -> TableLayout | None:
    """Return the default layout of a table without a header, if there is one for `column_count`."""
    return _find_layout(tuple(Column(name) for name in _HEADERLESS_NAMES.get(column_count, ())))


def get_robot_layout(convention: RobotConvention) -> TableLayout:
    """Return the layout of a pose in a robot's programming language, which fixes the units."""
    pose_format = POSE_FORMATS[convention]
    angle_unit = "rad" if convention == "ur" else "deg"
    columns = [Column(name, pose_format.native_units) for name in _POSITION_NAMES]
    columns += [Column(name, angle_unit) for name in _get_rotation_names(convention)]
    layout = _find_layout(tuple(columns))
    assert layout is not None
    return layout


def is_unit_row(cells: Sequence[str]) -> bool:
    """Return whether `cells` give the units of the columns, as mm,mm,mm,deg,deg,deg does."""
    return sum(_normalize_unit(cell) in LENGTH_SCALES for cell in cells) >= len(_POSITION_NAMES)


def apply_unit_row(layout: TableLayout, cells: Sequence[str]) -> TableLayout:
    """Return `layout` with the units in `cells`."""
    units = {index: _normalize_unit(cell) for index, cell in enumerate(cells)}
    if not all(units.get(index) for index in layout.position_indices):
        raise ValueError("these units do not align with the header. Add them to its names, such as x_mm")
    columns = [column._replace(unit=units.get(index) or column.unit) for index, column in enumerate(layout.columns)]
    return layout._replace(columns=tuple(columns))


def _parse_column(cell: str) -> Column:
    """Split a header cell such as `X [mm]`, `roll_deg` or `tcp.x` into its name and unit."""
    text = cell.lower()
    if text == _ROS_STAMP_HEADER:
        return Column("time", "ns")
    if text == "%time":  # The time of receipt, in nanoseconds.
        return Column(text)
    bracket_match = re.search(r"[\[(]([^\d\[\]()]*)[\])]$", text)
    words = re.findall(r"[^\W_]+|°", text[: bracket_match.start()] if bracket_match else text)
    unit = None
    if bracket_match:
        unit_text = bracket_match[1].strip(" -")
        unit = _normalize_unit(unit_text) or unit_text or None
    elif len(words) > 1 and _normalize_unit(words[-1]):
        unit = _normalize_unit(words.pop())
    while len(words) > 1 and words[0] in _FRAME_WORDS:
        del words[0]
    return Column("".join(words), unit)


def _normalize_unit(text: str) -> str | None:
    spelling = text.strip("[]() ").lower()
    return next((unit for unit, pattern in _UNIT_SPELLINGS.items() if re.fullmatch(pattern, spelling)), None)


def _find_layout(columns: tuple[Column, ...]) -> TableLayout | None:
    names = [column.name for column in columns]
    pose_columns = _find_pose_columns(set(names))
    if pose_columns is None:
        return None
    position_names, rotation_names, encoding = pose_columns
    if encoding is ROTATION_VECTOR and _AXIS_ANGLE_NAMES.intersection(names):
        raise ValueError("an angle column beside rx, ry, rz suggests a unit axis. Multiply the axis by the angle")

    def find_index(name: str) -> int:
        if names.count(name) > 1:
            raise ValueError(f"this header repeats the column {name}. Keep one table per file")
        return names.index(name)

    time_name = next((name for name in ("t", "time") if name in names and name not in rotation_names), None)
    return TableLayout(
        columns=columns,
        position_indices=tuple(map(find_index, position_names)),
        rotation_indices=tuple(map(find_index, rotation_names)),
        encoding=encoding,
        time_index=find_index(time_name) if time_name else None,
        image_index=find_index("image") if "image" in names else None,
    )


def _find_pose_columns(names: set[str]) -> tuple[tuple[str, ...], tuple[str, ...], RotationEncoding | None] | None:
    """Return the names of the position columns, those of the rotation columns, and the rotation's encoding."""
    if names.issuperset(_POSITION_NAMES):
        for rotation_names, encoding in _ROTATION_HEADERS.items():
            are_joint_angles = encoding is QUATERNION_WXYZ and _JOINT_NAME in names
            if names.issuperset(rotation_names) and not are_joint_angles:
                return _POSITION_NAMES, rotation_names, encoding
    for other_names in (_MATRIX_OTHER_NAMES, _MATRIX_OTHER_NAMES[:9]):
        if names.issuperset(_MATRIX_POSITION_NAMES + other_names):
            return _MATRIX_POSITION_NAMES, other_names, None
    return None
