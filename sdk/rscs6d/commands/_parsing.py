"""Parsers of option values."""

from collections.abc import Callable
from typing import TypeVar

from rscs6d_runtime.errors import InputError

_Number = TypeVar("_Number", int, float)


def parse_object_ids(text: str | None) -> list[int] | None:
    """Parse the value of `--objects`."""
    return _parse_number_list("--objects", text, int, "1,5")


def parse_ratios(text: str | None) -> list[float] | None:
    """Parse the value of `--ratios`."""
    return _parse_number_list("--ratios", text, float, "0.3,0.5")


def parse_tolerance(text: str | None) -> list[float] | None:
    """Parse the value of `evaluate --tolerance`."""
    return _parse_number_list("--tolerance", text, float, "2,1")


def parse_distance_range(text: str | None) -> tuple[float, float] | None:
    """Parse the value of `--distance`."""
    distances = _parse_number_list("--distance", text, float, "0.4,0.9")
    if distances is None:
        return None
    if len(distances) != 2:
        raise InputError(f"--distance must be the minimum and maximum in meters, like 0.4,0.9, got {text!r}.")
    return distances[0], distances[1]


def _parse_number_list(
    option_name: str, text: str | None, parse_number: Callable[[str], _Number], example: str
) -> list[_Number] | None:
    if text is None:
        return None
    try:
        return [parse_number(token) for token in text.split(",")]
    except ValueError:
        raise InputError(f"{option_name} must be comma-separated numbers, like {example}, got {text!r}.") from None
