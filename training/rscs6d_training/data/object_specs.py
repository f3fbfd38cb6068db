"""Loading of target objects from mesh files, a parts file or a BOP dataset."""

import logging
import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from rscs6d_runtime.atomic_io import PathLike
from rscs6d_runtime.errors import InputError
from rscs6d_runtime.geometry.symmetry import Symmetry, Vector3
from rscs6d_scenes.datasets.bop import BopModel, load_model_mesh, read_models
from rscs6d_scenes.meshes.display_colors import count_display_colors
from rscs6d_scenes.meshes.mesh import Mesh
from rscs6d_scenes.meshes.mesh_io import Units, load_mesh
from rscs6d_scenes.meshes.simplification import MAX_ERROR
from rscs6d_scenes.meshes.target_object import TargetObject
from rscs6d_scenes.symmetry.detection import parse_symmetry
from rscs6d_scenes.symmetry.near_symmetries import find_near_symmetry_transforms

logger = logging.getLogger(__name__)

MAX_OBJECT_COUNT = 64
MAX_FAST_FACE_COUNT = 10_000
"""A simplified mesh with more faces slows rendering enough for a warning."""
MAX_DISTANCE_METERS = 6


class ObjectSpec(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One `[[part]]` table of a parts file. Omitted fields default to the command's options."""

    mesh: str
    id: int | None = None
    name: str | None = None
    units: Units | None = None
    color: str | None = None
    symmetry: str | None = None
    distance: tuple[float, float] | None = None

    def get_name(self) -> str:
        """Return the explicit name, or else the mesh file's stem."""
        return self.name or Path(self.mesh).stem


class _PartsFile(msgspec.Struct, forbid_unknown_fields=True):
    specs: list[ObjectSpec] = msgspec.field(name="part")


def load_objects_from_files(
    paths: Sequence[Path],
    defaults: ObjectSpec,
    initial_objects: Sequence[TargetObject] = (),
    max_count: int = MAX_OBJECT_COUNT,
) -> list[TargetObject]:
    """Load mesh files and TOML parts files, which are to be added to `initial_objects`.

    An object without an id gets its 1-based position, plus the largest id of `initial_objects`.
    """
    first_id = 1 + max((target.info.id for target in initial_objects), default=0)
    specs: list[ObjectSpec] = []
    for path in paths:
        specs += _read_parts_file(path) if path.suffix.lower() == ".toml" else [ObjectSpec(str(path))]
    specs = [
        msgspec.structs.replace(spec, id=position) if spec.id is None else spec
        for position, spec in enumerate(specs, first_id)
    ]
    _validate_specs(specs, initial_objects, max_count)
    return [_create_object(load_mesh(spec.mesh, spec.units or defaults.units), spec, defaults, None) for spec in specs]


def load_objects_from_dataset(
    directory: Path,
    object_ids: Sequence[int] | None,
    defaults: ObjectSpec,
    initial_objects: Sequence[TargetObject] = (),
    max_count: int = MAX_OBJECT_COUNT,
) -> list[TargetObject]:
    """Load a BOP dataset's models, with the dataset's symmetries unless `defaults.symmetry` is set.

    A model that is already among `initial_objects` is skipped.
    """
    models = [model for model in read_models(directory, object_ids) if not _is_loaded(model, initial_objects)]
    specs = [ObjectSpec(str(model.path), model.id) for model in models]
    _validate_specs(specs, initial_objects, max_count)
    return [
        _create_object(load_model_mesh(model), spec, defaults, model.symmetry)
        for spec, model in zip(specs, models, strict=True)
    ]


def load_reject_meshes(
    paths: Sequence[Path], units: Units | None, target_objects: Sequence[TargetObject]
) -> list[Mesh]:
    """Load the hard negatives. One that equals a target object is an error: the model would learn to reject it."""
    if len(paths) > MAX_OBJECT_COUNT:
        raise InputError(f"--reject takes at most {MAX_OBJECT_COUNT} meshes, got {len(paths)}.")
    meshes = [_reduce_mesh(_drop_display_colors(load_mesh(path, units), path.name), path.name) for path in paths]
    for path, mesh in zip(paths, meshes, strict=True):
        for target in target_objects:
            if _is_same_mesh(mesh, target.mesh):
                raise InputError(
                    f"--reject {path} is identical to the target object {target.info.name}. "
                    "Pass the mesh of a similar but different part."
                )
    return meshes


def exclude_target_meshes(meshes: Sequence[Mesh], target_objects: Sequence[TargetObject]) -> list[Mesh]:
    """Return the `meshes` that equal no target object."""
    return [mesh for mesh in meshes if not any(_is_same_mesh(mesh, target.mesh) for target in target_objects)]


def convert_to_path_list(paths: PathLike | Sequence[PathLike]) -> list[Path]:
    """Convert one path, or several, to a list."""
    return [Path(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]


def parse_color(text: str) -> Vector3:
    """Parse 3 or 6 hexadecimal digits, with an optional "#", to RGB in [0, 1]."""
    match = re.fullmatch(r"#?([0-9a-f]{6}|[0-9a-f]{3})", text.strip(), re.IGNORECASE)
    if not match:
        raise InputError(f"color must be hexadecimal RGB, got {text!r}. Pass it in quotes, like '#d9b31a'.")
    digits = match[1] if len(match[1]) == 6 else "".join(2 * digit for digit in match[1])
    red, green, blue = bytes.fromhex(digits)
    return red / 255, green / 255, blue / 255


def _is_same_mesh(reject_mesh: Mesh, target_mesh: Mesh) -> bool:
    same_colors = target_mesh.colors is None or np.array_equal(reject_mesh.colors, target_mesh.colors)  # type: ignore[arg-type]
    return same_colors and np.array_equal(reject_mesh.vertices, target_mesh.vertices)


def _is_loaded(model: BopModel, target_objects: Sequence[TargetObject]) -> bool:
    """Return whether an object has the id and the bounding box of `model`."""
    sizes = [target.info.size for target in target_objects if target.info.id == model.id]
    return bool(sizes) and np.allclose(sizes[0], load_model_mesh(model).size, rtol=MAX_ERROR)


def _read_parts_file(path: Path) -> list[ObjectSpec]:
    if not path.is_file():
        raise InputError(f"There is no parts file at {path}. Check the path.")
    try:
        specs = msgspec.toml.decode(path.read_text(encoding="utf-8-sig"), type=_PartsFile).specs
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(
            f'{path}: {error}. Write UTF-8 TOML, with a [[part]] table and its mesh = "file" for each object.'
        ) from error
    return [msgspec.structs.replace(spec, mesh=str(path.parent / spec.mesh)) for spec in specs]


def _validate_specs(new_specs: Sequence[ObjectSpec], initial_objects: Sequence[TargetObject], max_count: int) -> None:
    specs = [*(ObjectSpec("", target.info.id, target.info.name) for target in initial_objects), *new_specs]
    if not 1 <= len(specs) <= max_count:
        raise InputError(f"A model takes 1 to {max_count} objects, got {len(specs)}.")
    values_by_field = {"id": [str(spec.id) for spec in specs], "name": [spec.get_name() for spec in specs]}
    for field, values in values_by_field.items():
        value, count = Counter(values).most_common(1)[0]
        if count > 1:
            hint = " The initial run's objects are kept, so pass only the new ones." if initial_objects else ""
            raise InputError(
                f"{count} objects have the {field} {value!r}. Assign unique {field}s in a parts file.{hint}"
            )


def _create_object(
    mesh: Mesh, spec: ObjectSpec, defaults: ObjectSpec, dataset_symmetry: Symmetry | None
) -> TargetObject:
    name = spec.get_name()
    color_text = spec.color or defaults.color
    color = parse_color(color_text) if color_text else None
    mesh = _drop_display_colors(mesh, name) if color is None else Mesh(mesh.vertices, mesh.faces)

    distance_range = spec.distance or defaults.distance
    if distance_range and not mesh.diameter / 2 < distance_range[0] <= distance_range[1] <= MAX_DISTANCE_METERS:
        raise InputError(
            f"distance is {distance_range[0]:g} to {distance_range[1]:g} for {name}. Pass the minimum and then the "
            f"maximum in meters, between {mesh.diameter / 2:.2f} and {MAX_DISTANCE_METERS}."
        )

    symmetry_text = spec.symmetry or defaults.symmetry
    finding = parse_symmetry(symmetry_text or "auto", mesh) if symmetry_text or dataset_symmetry is None else None
    symmetry = finding.symmetry if finding else dataset_symmetry or Symmetry()
    target = TargetObject.from_mesh(
        mesh, spec.id or 0, name, symmetry, color, distance_range, find_near_symmetry_transforms(mesh, symmetry)
    )

    size_text = " × ".join(f"{length * 1000:.1f}" for length in target.info.size)
    logger.info("%s: %s mm; symmetry: %s; distance: %.2f to %.2f m", name, size_text, symmetry, *target.info.distance)
    for near_symmetry in finding.near if finding else ():
        logger.warning(
            "%s is %s. If that does not matter, train with --symmetry auto,%s.",
            name,
            near_symmetry,
            near_symmetry.as_text(),
        )
    return replace(target, mesh=_reduce_mesh(mesh, name))


def _drop_display_colors(mesh: Mesh, name: str) -> Mesh:
    color_count = count_display_colors(mesh)
    if color_count:
        logger.info(
            "%s: ignoring %d flat vertex colors as CAD display colors; training for any color", name, color_count
        )
        return Mesh(mesh.vertices, mesh.faces)
    if mesh.colors is not None:
        logger.info("%s: using the mesh's colors as those of the real part", name)
    return mesh


def _reduce_mesh(mesh: Mesh, name: str) -> Mesh:
    """Decimate `mesh`, and fill its `simplified` cache, which render workers then receive with it."""
    mesh = mesh.decimate()
    face_count = len(mesh.simplified.faces)
    if face_count > MAX_FAST_FACE_COUNT:
        logger.warning(
            "%s needs %d faces to stay within %.1f%% of its diameter. Above %d faces, training and mask drawing are "
            "slow. Remove its interior bodies, threads or scan noise, or train for longer.",
            name,
            face_count,
            100 * MAX_ERROR,
            MAX_FAST_FACE_COUNT,
        )
    return mesh
