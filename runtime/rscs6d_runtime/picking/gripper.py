"""The collision model of a gripper.

The tool frame has its origin at the tool center point and +z along the approach, so the gripper's body is at z < 0.
"""

import msgspec

from ..atomic_io import PathLike
from ..errors import InputError
from ..geometry.symmetry import Vector3
from .tool_file import normalize_vector_field, read_tool_section

MAX_GRIPPER_LENGTH = 2.0
"""In meters. A larger length is in millimeters."""
MIN_SHAPE_LENGTH = 0.0005
"""In meters. A smaller extent was converted from millimeters twice."""
MAX_CLEARANCE = 0.1
MIN_POSITION_TOLERANCE = 0.00005


class GripperBox(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A box whose edges are parallel to the tool frame's axes. Lengths are meters."""

    size: Vector3
    """The extents along x, y and z."""
    center: Vector3
    """The center in the tool frame."""
    contact: bool = False
    """Whether its front face touches the part. That is implied if the box contains the tool center point."""

    def __post_init__(self) -> None:
        normalize_vector_field(self, "size")
        normalize_vector_field(self, "center")
        _require_lengths("size", self.size, MIN_SHAPE_LENGTH)
        _require_lengths("center", self.center, -MAX_GRIPPER_LENGTH)


class GripperCylinder(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A cylinder whose axis is parallel to the tool frame's z axis. Lengths are meters."""

    radius: float
    length: float
    center: Vector3
    """The midpoint of its axis in the tool frame."""
    contact: bool = False
    """Whether its front face touches the part. That is implied if the cylinder contains the tool center point."""

    def __post_init__(self) -> None:
        normalize_vector_field(self, "center")
        _require_lengths("radius", (self.radius,), MIN_SHAPE_LENGTH)
        _require_lengths("length", (self.length,), MIN_SHAPE_LENGTH)
        _require_lengths("center", self.center, -MAX_GRIPPER_LENGTH)


class Gripper(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """An open gripper, in a tool frame with its origin at the tool center point and +z along the approach."""

    boxes: tuple[GripperBox, ...] = ()
    cylinders: tuple[GripperCylinder, ...] = ()
    clearance: float = 0.003
    """The minimum distance in meters from any obstacle."""
    approach_distance: float = 0.05
    """The length in meters of the straight approach along the tool's z axis, all of which must be collision-free."""
    max_approach_degrees: float = 45.0
    """The largest angle between the approach and the workspace's -z axis or, without one, the optical axis."""
    position_tolerance: float | None = None
    """The largest `position_uncertainty` of a pick, in meters. By default 0.1 diameters, and at least 10 mm."""
    rotation_tolerance_degrees: float | None = None
    """The largest `rotation_uncertainty_degrees` of a pick. By default there is no limit."""

    def __post_init__(self) -> None:
        msgspec.structs.force_setattr(self, "boxes", tuple(self.boxes))
        msgspec.structs.force_setattr(self, "cylinders", tuple(self.cylinders))
        if not (self.boxes or self.cylinders):
            raise InputError("The gripper has no shape. Give at least one entry in boxes or cylinders.")
        centers = [box.center for box in self.boxes] + [cylinder.center for cylinder in self.cylinders]
        if min(center[2] for center in centers) >= 0:
            raise InputError(
                "Every shape of the gripper has its center at z >= 0. The tool frame's origin is the tool center "
                "point, and +z points into the part, so give the body a negative z."
            )
        _require_lengths("clearance", (self.clearance,), 0, MAX_CLEARANCE)
        _require_lengths("approach_distance", (self.approach_distance,), 0)
        _require_angle("max_approach_degrees", self.max_approach_degrees)
        if self.position_tolerance is not None:
            _require_lengths("position_tolerance", (self.position_tolerance,), MIN_POSITION_TOLERANCE, MAX_CLEARANCE)
        if self.rotation_tolerance_degrees is not None:
            _require_angle("rotation_tolerance_degrees", self.rotation_tolerance_degrees)


def read_gripper(path: PathLike) -> Gripper:
    """Read the `[gripper]` table of a TOML file, whose `units` key gives the unit of its lengths."""
    return read_tool_section(path, "gripper", Gripper)


def _require_angle(name: str, degrees: float) -> None:
    if not 0 < degrees <= 180:
        raise InputError(f"{name} must be above 0 and at most 180, got {degrees}.")


def _require_lengths(name: str, values: tuple[float, ...], minimum: float, maximum: float = MAX_GRIPPER_LENGTH) -> None:
    for value in values:
        if not minimum <= value <= maximum:
            raise InputError(f"{name} must be from {minimum:g} to {maximum:g} m, got {value:g} m. Check the unit.")
