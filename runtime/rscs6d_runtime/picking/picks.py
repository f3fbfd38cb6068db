"""The results of pick planning."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, overload

import numpy as np

from ..pose import Pose
from .grasps import Grasp


class PickStatus(str, Enum):
    """The outcome of `plan_picks`. Each member is also a string: its name in lower case."""

    OK = "ok"
    """There is at least one pick."""
    EMPTY = "empty"
    """The workspace's floor was measured, and nothing lies on it."""
    NOT_RECOGNIZED = "not_recognized"
    """No pose was accepted, but the bin is not known to be empty."""
    NOT_REACHABLE = "not_reachable"
    """There are poses, but none has a collision-free grasp."""
    UNCERTAIN = "uncertain"
    """There is no pick, but a part may have one in a frame that determines its pose more precisely."""
    BLIND = "blind"
    """No pose was accepted, and the camera does not measure enough of the bin to determine its contents."""

    def __str__(self) -> str:
        return self.value


class BlockReason(str, Enum):
    """The reason that a recognized part has no pick. Each member is also a string: its name in lower case."""

    NO_GRASP = "no_grasp"
    """No grasp is defined for the object."""
    APPROACH_ANGLE = "approach_angle"
    """Every grasp exceeds `max_approach_degrees`."""
    BIN_COLLISION = "bin_collision"
    """The gripper would hit a wall or the floor of the workspace."""
    DEPTH_COLLISION = "depth_collision"
    """The gripper would hit a measured surface, or enter the space that it occludes."""
    UNKNOWN_SPACE = "unknown_space"
    """The gripper would enter space that has no depth or is outside the image."""
    UNCERTAIN_POSE = "uncertain_pose"
    """The uncertainty of the tool pose exceeds the gripper's tolerance."""

    def __str__(self) -> str:
        return self.value


@dataclass(frozen=True, eq=False)
class BlockedPart:
    """A recognized part that has no pick."""

    pose: Pose
    reason: BlockReason
    """`UNCERTAIN_POSE` if that rejected any grasp, or else the test that the one with the smallest angle failed."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Pick:
    """A collision-free grasp of one part. Transforms are 4×4, in meters."""

    pose: Pose
    """The part's pose, after the result's `depth_correction`."""
    grasp: Grasp
    grasp_index: int
    """The index of `grasp` in the `grasps` argument."""
    T_object_tool: np.ndarray
    """`grasp.T_object_tool` after the selected symmetry and rotation, which determines how the part is held."""
    approach_degrees: float
    """The angle that `max_approach_degrees` limits."""
    approach_distance: float
    """The length of the collision-free approach."""
    position_uncertainty: float
    """Three standard deviations of the tool center point along its least certain direction, excluding calibration."""
    rotation_uncertainty_degrees: float
    """The same for the tool's rotation."""

    @property
    def T_camera_tool(self) -> np.ndarray:
        """The tool's pose at the grasp, in the camera frame."""
        return self.pose.T_camera_object @ self.T_object_tool

    @property
    def T_base_tool(self) -> np.ndarray | None:
        """The tool's pose at the grasp, in the robot's base frame; None unless the frame had `T_base_camera`."""
        return None if self.pose.T_base_object is None else self.pose.T_base_object @ self.T_object_tool

    @property
    def T_base_approach(self) -> np.ndarray | None:
        """The tool's pose at the start of the straight approach; None unless the frame had `T_base_camera`."""
        T = self.T_base_tool
        if T is not None:
            T[:3, 3] -= self.approach_distance * T[:3, 2]
        return T

    def as_dict(self) -> dict[str, Any]:
        """Convert the pick to JSON-serializable values."""
        transforms = {
            "T_object_tool": self.T_object_tool,
            "T_camera_tool": self.T_camera_tool,
            "T_base_tool": self.T_base_tool,
            "T_base_approach": self.T_base_approach,
        }
        return {
            "pose": self.pose.as_dict(),
            "grasp": self.grasp.name,
            "grasp_index": self.grasp_index,
            "approach_degrees": self.approach_degrees,
            "position_uncertainty": self.position_uncertainty,
            "rotation_uncertainty_degrees": self.rotation_uncertainty_degrees,
            **{name: None if T is None else T.tolist() for name, T in transforms.items()},
        }


@dataclass(frozen=True, eq=False, kw_only=True)
class Picks(Sequence[Pick]):
    """The picks of one frame, best first and at most one per part, with a status that explains an empty result."""

    status: PickStatus
    message: str
    """The cause of `status`, and what to do."""
    picks: tuple[Pick, ...] = ()
    """The elements of this sequence."""
    blocked: tuple[BlockedPart, ...] = ()
    """The parts without a pick. Parts that rank below the last of `max_picks` picks are not examined."""
    depth_correction: float | None = None
    """The factor by which distances from the camera were multiplied; None unless an exact floor was measured."""

    def as_dict(self) -> dict[str, Any]:
        """Convert the result to JSON-serializable values."""
        return {
            "status": self.status.value,
            "message": self.message,
            "picks": [pick.as_dict() for pick in self],
            "blocked": [{**part.pose.as_dict(), "reason": part.reason.value} for part in self.blocked],
            "depth_correction": self.depth_correction,
        }

    @overload
    def __getitem__(self, index: int) -> Pick: ...
    @overload
    def __getitem__(self, index: slice) -> tuple[Pick, ...]: ...
    def __getitem__(self, index: int | slice) -> Pick | tuple[Pick, ...]:
        return self.picks[index]

    def __iter__(self) -> Iterator[Pick]:
        return iter(self.picks)

    def __len__(self) -> int:
        return len(self.picks)
