"""The TOML file that describes grasps and a gripper, and the validation of their fields."""

from typing import Any, Literal, TypeVar

import msgspec
import numpy as np

from ..atomic_io import PathLike
from ..errors import InputError
from ..geometry.robot_conventions import METERS_PER_UNIT, LengthUnit
from ..toml_io import read_toml

_LENGTH_KEYS = frozenset(
    {"position", "size", "center", "radius", "length", "clearance", "approach_distance", "position_tolerance"}
)

_Schema = TypeVar("_Schema")


class _ToolFile(msgspec.Struct, forbid_unknown_fields=True):
    units: LengthUnit | None = None
    grasps: list[Any] = []
    gripper: dict[str, Any] = {}


def read_tool_section(path: PathLike, key: Literal["grasps", "gripper"], schema: type[_Schema]) -> _Schema:
    """Read the section `key` of a file as the msgspec type `schema`, with its lengths converted to meters."""
    contents = read_toml(path, _ToolFile)
    section = getattr(contents, key)
    if not section:
        header = "[[grasps]]" if key == "grasps" else "[gripper]"
        raise InputError(f"{path} has no {header} table. Add one.")
    if contents.units is None:
        raise InputError(f'{path} does not state its length unit. Add units = "mm" or units = "m" as its first line.')
    try:
        return msgspec.convert(_scale_lengths(section, METERS_PER_UNIT[contents.units]), schema)
    except msgspec.ValidationError as error:
        raise InputError(f"{path}: {str(error).replace('`$', f'`{key}')}") from error


def normalize_vector_field(struct: msgspec.Struct, name: str) -> None:
    """Replace the field `name` of a frozen `struct` with a tuple of three finite floats, or raise InputError."""
    vector = np.asarray(getattr(struct, name), float)
    if vector.shape != (3,) or not np.isfinite(vector).all():
        raise InputError(f"{name} must be three finite numbers, got {vector.tolist()}.")
    msgspec.structs.force_setattr(struct, name, tuple(vector.tolist()))


def _scale_lengths(value: Any, scale: float, is_length: bool = False) -> Any:
    if isinstance(value, dict):
        return {key: _scale_lengths(item, scale, key in _LENGTH_KEYS) for key, item in value.items()}
    if isinstance(value, list):
        return [_scale_lengths(item, scale, is_length) for item in value]
    return value * scale if is_length and type(value) in (int, float) else value
