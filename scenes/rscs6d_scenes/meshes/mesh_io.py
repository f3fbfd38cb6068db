"""Mesh file loading: the choice of a reader, the checks of its result, and the length unit."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np
import trimesh

from rscs6d_runtime.atomic_io import PathLike
from rscs6d_runtime.errors import InputError
from rscs6d_runtime.geometry.units import LENGTH_SCALES

from .assets import MAX_FILE_BYTES
from .bodies import Body, merge_bodies
from .formats.dae import read_dae
from .formats.gltf import read_glb, read_gltf
from .formats.obj import read_obj
from .formats.off import read_off
from .formats.ply import read_ply
from .formats.scene import read_3mf, read_step, read_stl
from .mesh import Mesh

Units = Literal["mm", "cm", "m", "in"]
MIN_DIAMETER = 0.005
MAX_DIAMETER = 3.0
"""A diameter outside [MIN_DIAMETER, MAX_DIAMETER] meters indicates a wrong unit."""

_READERS: dict[str, Callable[[bytes, Path], list[Body]]] = {
    ".stl": read_stl,
    ".obj": read_obj,
    ".ply": read_ply,
    ".off": read_off,
    ".glb": read_glb,
    ".gltf": read_gltf,
    ".dae": read_dae,
    ".3mf": read_3mf,
    ".step": read_step,
    ".stp": read_step,
}
MESH_SUFFIXES = tuple(_READERS)


def load_mesh(path: PathLike, units: Units | None = None) -> Mesh:
    """Load all bodies of a mesh file as one mesh in meters.

    A texture that is missing or unreadable is logged as a warning, and the mesh then has no colors.

    Args:
        path: An STL, OBJ, PLY, OFF, glTF, COLLADA, 3MF or STEP file.
        units: The length unit, required if the file declares none. A declared unit takes precedence, unless the
            resulting diameter is implausible.

    Raises:
        InputError: The file is missing, corrupt or not a surface mesh, or its unit is unknown or implausible.
    """
    path = Path(path)
    if units is not None and units not in LENGTH_SCALES:
        raise InputError(f"Unknown units {units!r}. Use one of {', '.join(LENGTH_SCALES)}.")
    mesh, file_units = read_mesh(path)
    scale = _select_unit_scale(path, mesh.diameter, file_units, units)
    return replace(mesh, vertices=mesh.vertices * scale)


def read_mesh(path: Path) -> tuple[Mesh, str | None]:
    """Read a mesh without scaling it, and the unit that the file declares, if any."""
    bodies = _read_bodies(path)
    mesh = merge_bodies(bodies, path)
    if not np.isfinite(mesh.vertices).all() or not mesh.as_trimesh().area > 0:
        raise InputError(f"{path} has zero surface area or non-finite coordinates. Export it again.")
    return mesh, bodies[0].units


def _select_unit_scale(path: Path, diameter: float, file_units: str | None, units: Units | None) -> float:
    """Return the meters per unit of the first of `file_units` and `units` that makes `diameter` plausible."""
    scales = []
    if file_units:
        scales.append(trimesh.units.unit_conversion(file_units, "meters"))
    if units:
        scales.append(LENGTH_SCALES[units])
    for scale in scales:
        if MIN_DIAMETER <= diameter * scale <= MAX_DIAMETER:
            return scale

    suggestions = [
        f"--units {name} (diameter {diameter * scale * 1000:.0f} mm)"
        for name, scale in LENGTH_SCALES.items()
        if MIN_DIAMETER <= diameter * scale <= MAX_DIAMETER
    ]
    fix = f"Pass {' or '.join(suggestions)}." if suggestions else "Export it again in mm."
    if not scales:
        raise InputError(f"{path} does not declare its length unit. {fix}")
    raise InputError(
        f"{path} would have a diameter of {diameter * scales[-1]:.4g} m, outside {MIN_DIAMETER} to {MAX_DIAMETER} m. "
        f"{fix}"
    )


def _read_bodies(path: Path) -> list[Body]:
    """Parse a file into its non-empty bodies."""
    suffix = path.suffix.lower()
    if not path.is_file():
        raise InputError(f"There is no mesh file at {path}. Check the path.")
    if suffix not in MESH_SUFFIXES:
        raise InputError(f"{path} has an unsupported mesh format. Export it as one of {', '.join(MESH_SUFFIXES)}.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path} exceeds the limit of {MAX_FILE_BYTES >> 30} GiB. Export it with fewer triangles.")
    data = path.read_bytes()
    try:
        bodies = [body for body in _READERS[suffix](data, path.parent) if len(body.faces)]
    except EOFError:
        raise InputError(
            f"{path} ends before its last triangle, so it is truncated or corrupt. Copy or export it again."
        ) from None
    except Exception as error:  # Each library's parser raises different exception types.
        raise InputError(f"{path} cannot be read as a mesh ({error}). Export it again.") from error
    if not bodies:
        raise InputError(f"{path} has no triangles: it is empty or a point cloud. Export a surface mesh.")
    return bodies
