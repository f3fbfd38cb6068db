"""The walls of a bin or a tray around placed instances."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from .distributions import Uniform

WALL_COUNT = 4


@dataclass(frozen=True)
class BinRandomization:
    """The distributions of a bin's shape. Lengths are in diameters of the target object."""

    log_wall_height: Uniform = (-1.8, 0.5)
    wall_thickness: Uniform = (0.02, 0.1)
    wall_draft: Uniform = (-0.1, 0.35)
    """The outward tilt in radians. Clipped at 0."""
    wall_clearance: Uniform = (-0.5, 0.8)
    """From each wall to the nearest instance. Clipped at 0."""


_CONFIG = BinRandomization()


def sample_wall_transforms(rng: np.random.Generator, points: np.ndarray, diameter: float) -> np.ndarray:
    """Sample (WALL_COUNT, 4, 4) transforms from the unit cube to walls on z = 0 that enclose (n, 3) `points`."""
    height = diameter * np.exp(rng.uniform(*_CONFIG.log_wall_height))
    thickness = diameter * rng.uniform(*_CONFIG.wall_thickness)
    draft = max(rng.uniform(*_CONFIG.wall_draft), 0)
    yaws = np.arange(WALL_COUNT) * (2 * np.pi / WALL_COUNT)
    outward_directions = np.column_stack([np.cos(yaws), np.sin(yaws), np.zeros(WALL_COUNT)])
    clearances = diameter * np.maximum(rng.uniform(*_CONFIG.wall_clearance, WALL_COUNT), 0)
    offsets = (points @ outward_directions.T).max(axis=0) + clearances + thickness / 2

    left_offsets = np.roll(offsets, -1)
    right_offsets = np.roll(offsets, 1)
    lengths = left_offsets + right_offsets + 2 * height * np.sin(draft) + thickness
    rotations = Rotation.from_euler("yz", np.column_stack([np.full(WALL_COUNT, draft), yaws])).as_matrix()
    T_world_wall = np.tile(np.eye(4), (WALL_COUNT, 1, 1))
    T_world_wall[:, :3, :3] = rotations * np.stack(np.broadcast_arrays(thickness, lengths, height), axis=1)[:, None]
    T_world_wall[:, :3, 3] = (
        outward_directions * offsets[:, None]
        + rotations[:, :, 1] * (left_offsets - right_offsets)[:, None] / 2
        + rotations[:, :, 2] * height / 2
    )
    return T_world_wall
