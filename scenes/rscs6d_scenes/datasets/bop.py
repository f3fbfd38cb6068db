"""Reader of datasets in the BOP layout. The files are in millimeters; every returned length is in meters."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Annotated, TypeVar

import msgspec
import numpy as np

from rscs6d_runtime.atomic_io import PathLike
from rscs6d_runtime.errors import InputError
from rscs6d_runtime.frame import Frame
from rscs6d_runtime.geometry.symmetry import Symmetry, SymmetryAxis, Vector3
from rscs6d_runtime.geometry.units import LENGTH_SCALES
from rscs6d_runtime.image_io import read_rgb
from rscs6d_runtime.sources.image_directory import FrameFolder

from ..meshes.mesh import Mesh
from ..meshes.mesh_io import MAX_DIAMETER, MIN_DIAMETER, read_mesh

MM_PER_METER = 1000
MIN_VISIBLE_FRACTION = 0.1
"""BOP's rule for datasets without a targets file: a less visible instance is not a target."""
MIN_PLAUSIBLE_DISTANCE = 0.02
"""In meters. If every pose is closer to the camera, the file's translations are in meters instead of millimeters."""
MAX_DIAMETER_RATIO = 2
"""If models_info.json and the mesh disagree on the diameter by a larger factor, their units differ."""

_TARGETS_FILE_VERSIONS = ("bop19", "bop24")
"""In order of preference. The first lists the objects of each image, and the second only the images."""
_MESH_NAME_PATTERN = re.compile(r"obj_(\d+)\.ply", re.IGNORECASE)
_Schema = TypeVar("_Schema")


@dataclass(frozen=True)
class BopModel:
    """An object of a dataset.

    Attributes:
        id: The object id.
        path: The mesh file, in millimeters.
        symmetry: None if models_info.json has no entry for the object.
        diameter: In meters. None if models_info.json does not give it.
    """

    id: int
    path: Path
    symmetry: Symmetry | None
    diameter: float | None = None


@dataclass(frozen=True, eq=False)
class GroundTruthInstance:
    """The ground-truth pose of one object in one image.

    Attributes:
        object_id: The dataset's object id.
        T_camera_object: (4, 4), in meters.
        visible_fraction: From 0 to 1. None if the dataset does not give it.
        is_target: Whether the instance counts in recall. A pose that matches a non-target is neither correct nor false.
    """

    object_id: int
    T_camera_object: np.ndarray
    visible_fraction: float | None = None
    is_target: bool = True


LabeledFrame = tuple[Frame, Sequence[GroundTruthInstance]]


@dataclass(frozen=True, eq=False)
class LabeledImage:
    """An image of a split, whose pixels are loaded on demand.

    Attributes:
        scene_id: The BOP scene id.
        image_id: The image id within the scene.
        instances: None if the scene has no ground truth.
        read_frame: Loads the color image, the depth image and the intrinsics.
        mask_paths: The path of each instance's visible mask. The files may not exist.
    """

    scene_id: int
    image_id: int
    instances: tuple[GroundTruthInstance, ...] | None
    read_frame: Callable[[], Frame] = field(repr=False)
    mask_paths: tuple[Path, ...] = field(default=(), repr=False)

    def read_instance_map(self) -> np.ndarray | None:
        """Combine the visible masks into one label image.

        Returns:
            (height, width) uint16: the 1-based index of the instance visible at each pixel, or 0. None unless every
            instance has a mask file.
        """
        if not (self.mask_paths and all(path.is_file() for path in self.mask_paths)):
            return None
        masks = np.array([read_rgb(path)[..., 0] > 0 for path in self.mask_paths])
        return ((masks.argmax(axis=0) + 1) * masks.any(axis=0)).astype(np.uint16)


class _ContinuousSymmetryEntry(msgspec.Struct):
    axis: Vector3
    offset: Vector3 = (0.0, 0.0, 0.0)


class _ModelInfoEntry(msgspec.Struct):
    diameter: Annotated[float, msgspec.Meta(gt=0)] | None = None
    symmetries_discrete: list[Annotated[list[float], msgspec.Meta(min_length=16, max_length=16)]] = []
    symmetries_continuous: list[_ContinuousSymmetryEntry] = []


class _GroundTruthEntry(msgspec.Struct):
    obj_id: int
    cam_R_m2c: Annotated[list[float], msgspec.Meta(min_length=9, max_length=9)]
    cam_t_m2c: Vector3


class _VisibilityEntry(msgspec.Struct):
    visib_fract: float


class _TargetEntry(msgspec.Struct):
    scene_id: int
    im_id: int
    obj_id: int | None = None
    inst_count: int = 1


def create_transform_from_mm(R: Sequence[float] | np.ndarray, t: Sequence[float] | np.ndarray) -> np.ndarray:
    """Create a (4, 4) transform in meters from BOP's row-major rotation `R` and translation `t` in millimeters."""
    T = np.eye(4)
    T[:3, :3] = np.reshape(R, (3, 3))
    T[:3, 3] = np.divide(t, MM_PER_METER)
    return T


def require_millimeters(poses: Iterable[np.ndarray], path: PathLike, field_name: str) -> None:
    """Raise InputError if the (4, 4) `poses`, read as millimeters from `field_name` of `path`, were in meters."""
    max_distance = max((np.linalg.norm(T[:3, 3]) for T in poses), default=0)
    if 0 < max_distance < MIN_PLAUSIBLE_DISTANCE:
        raise InputError(
            f"No pose of {path} is more than {max_distance * MM_PER_METER:.2g} mm from the camera. "
            f"Write {field_name} in mm, not in meters."
        )


def load_model_mesh(model: BopModel) -> Mesh:
    """Load the mesh of a dataset's object in meters, and check that its file is in millimeters."""
    mesh_mm, _ = read_mesh(model.path)
    mesh = replace(mesh_mm, vertices=mesh_mm.vertices * LENGTH_SCALES["mm"])
    if not MIN_DIAMETER <= mesh.diameter <= MAX_DIAMETER:
        raise InputError(
            f"{model.path} has a diameter of {mesh.diameter * MM_PER_METER:.4g} mm, outside "
            f"{MIN_DIAMETER * MM_PER_METER:g} to {MAX_DIAMETER * MM_PER_METER:g} mm. "
            "Export it in mm, the unit of the BOP format."
        )
    if model.diameter and not 1 / MAX_DIAMETER_RATIO <= mesh.diameter / model.diameter <= MAX_DIAMETER_RATIO:
        raise InputError(
            f"{model.path} has a diameter of {mesh.diameter * MM_PER_METER:.4g}, but models_info.json gives "
            f"{model.diameter * MM_PER_METER:.4g}. Write both in mm, the unit of the BOP format."
        )
    return mesh


def read_models(
    dataset_directory: PathLike, object_ids: Iterable[int] | None = None, *, for_metrics: bool = False
) -> list[BopModel]:
    """List the objects of a dataset.

    Args:
        dataset_directory: The root of a BOP dataset.
        object_ids: The objects to return, in order. Default: all.
        for_metrics: Prefer the `models_eval` directory, which BOP computes its metrics with.
    """
    models_directory = _find_models_directory(dataset_directory, for_metrics)
    mesh_paths = _find_mesh_paths(models_directory)
    available_ids = sorted(mesh_paths)
    requested_ids = available_ids if object_ids is None else list(dict.fromkeys(object_ids))
    missing_ids = [object_id for object_id in requested_ids if object_id not in mesh_paths]
    if missing_ids:
        raise InputError(f"{models_directory} has no mesh for the ids {missing_ids}. Choose from {available_ids}.")
    entries = _read_optional_json(models_directory / "models_info.json", dict[int, _ModelInfoEntry]) or {}
    return [_create_model(object_id, mesh_paths[object_id], entries.get(object_id)) for object_id in requested_ids]


def read_split(dataset_directory: PathLike, split: str | None = None, sensor: str | None = None) -> list[LabeledImage]:
    """List the images of a split, or only those in its targets file if it has one.

    Args:
        dataset_directory: The root of a BOP dataset.
        split: The name of the split's directory. Default: the test split.
        sensor: The suffix of one sensor's files, required if there are several sensors.
    """
    return list_labeled_images(FrameFolder(dataset_directory, split=split, sensor=sensor))


def list_labeled_images(frames: FrameFolder) -> list[LabeledImage]:
    """List the images of an opened directory with their ground truth, as `read_split` does."""
    suffix = frames.sensor_suffix
    ground_truth = {scene_id: _read_ground_truth(directory, suffix) for scene_id, directory in frames.scenes.items()}
    target_counts = _read_target_counts(frames)
    images = []
    for scene_id, image_id in sorted(target_counts) or frames.ids:
        instances = ground_truth[scene_id].get(image_id)
        if instances is not None and target_counts.get((scene_id, image_id)):
            instances = _mark_targets(instances, target_counts[scene_id, image_id])
        mask_directory = frames.scenes[scene_id] / f"mask_visib{suffix}"
        mask_paths = tuple(mask_directory / f"{image_id:06d}_{index:06d}.png" for index in range(len(instances or ())))
        read_frame = partial(frames.read, scene_id, image_id)
        images.append(LabeledImage(scene_id, image_id, instances, read_frame, mask_paths))
    return images


def _find_models_directory(dataset_directory: PathLike, for_metrics: bool) -> Path:
    names = ("models_eval", "models", "models_cad") if for_metrics else ("models", "models_cad")
    for name in names:
        if Path(dataset_directory, name).is_dir():
            return Path(dataset_directory, name)
    raise InputError(
        f"{dataset_directory} has no models directory. Pass the root of a BOP dataset, which contains "
        "models/obj_000001.ply."
    )


def _find_mesh_paths(models_directory: Path) -> dict[int, Path]:
    mesh_paths = {}
    for path in sorted(models_directory.iterdir()):
        match = _MESH_NAME_PATTERN.fullmatch(path.name)
        if match:
            mesh_paths[int(match[1])] = path
    if not mesh_paths:
        raise InputError(f"{models_directory} contains no mesh. Use BOP's file names: obj_000001.ply and so on.")
    return mesh_paths


def _create_model(object_id: int, mesh_path: Path, entry: _ModelInfoEntry | None) -> BopModel:
    if entry is None:
        return BopModel(object_id, mesh_path, None)
    if any(not any(continuous.axis) for continuous in entry.symmetries_continuous):
        raise InputError(
            f"{mesh_path.parent}/models_info.json gives object {object_id} the symmetry axis [0, 0, 0]. "
            "The axis must be nonzero."
        )
    if entry.diameter is not None and entry.diameter <= MAX_DIAMETER:
        raise InputError(
            f"{mesh_path.parent}/models_info.json gives object {object_id} the diameter {entry.diameter:.4g}. "
            "Write the file and the meshes in mm, not in meters."
        )
    transforms_mm = np.reshape(entry.symmetries_discrete, (-1, 4, 4))
    transforms = [create_transform_from_mm(T[:3, :3], T[:3, 3]) for T in transforms_mm]
    symmetry = Symmetry(
        tuple(tuple(T.ravel().tolist()) for T in transforms),
        tuple(_create_symmetry_axis(continuous) for continuous in entry.symmetries_continuous),
    )
    diameter = None if entry.diameter is None else entry.diameter / MM_PER_METER
    return BopModel(object_id, mesh_path, symmetry, diameter)


def _create_symmetry_axis(entry: _ContinuousSymmetryEntry) -> SymmetryAxis:
    direction = np.array(entry.axis) / np.linalg.norm(entry.axis)
    point = np.divide(entry.offset, MM_PER_METER)
    return SymmetryAxis(tuple(direction.tolist()), tuple(point.tolist()))


def _read_ground_truth(scene_directory: Path, sensor_suffix: str) -> dict[int, tuple[GroundTruthInstance, ...]]:
    """Read the instances of each image of a scene, by image id."""
    ground_truth_path = scene_directory / f"scene_gt{sensor_suffix}.json"
    visibility_path = scene_directory / f"scene_gt_info{sensor_suffix}.json"
    visibility = _read_optional_json(visibility_path, dict[int, list[_VisibilityEntry]]) or {}
    ground_truth = _read_optional_json(ground_truth_path, dict[int, list[_GroundTruthEntry]]) or {}
    instances = {}
    for image_id, entries in ground_truth.items():
        visible_fractions = [entry.visib_fract for entry in visibility.get(image_id, [])]
        if visible_fractions and len(visible_fractions) != len(entries):
            raise InputError(
                f"For image {image_id}, {ground_truth_path} lists {len(entries)} instances and "
                f"{visibility_path.name} {len(visible_fractions)}. Regenerate or delete {visibility_path.name}."
            )
        instances[image_id] = tuple(
            _create_instance(entry, fraction) for entry, fraction in zip_longest(entries, visible_fractions)
        )
    poses = (instance.T_camera_object for image_instances in instances.values() for instance in image_instances)
    require_millimeters(poses, ground_truth_path, "cam_t_m2c")
    return instances


def _create_instance(entry: _GroundTruthEntry, visible_fraction: float | None) -> GroundTruthInstance:
    T_camera_object = create_transform_from_mm(entry.cam_R_m2c, entry.cam_t_m2c)
    is_target = visible_fraction is None or visible_fraction >= MIN_VISIBLE_FRACTION
    return GroundTruthInstance(entry.obj_id, T_camera_object, visible_fraction, is_target)


def _read_target_counts(frames: FrameFolder) -> dict[tuple[int, int], dict[int, int]]:
    """Read the split's targets file as {(scene_id, image_id): {object_id: count}}, which is empty without the file.

    The counts of an image are empty if the file lists only images.
    """
    split_directory = next(iter(frames.scenes.values())).parent
    split_name = split_directory.name.split("_")[0]
    paths = [split_directory.parent / f"{split_name}_targets_{version}.json" for version in _TARGETS_FILE_VERSIONS]
    targets_path = next(filter(Path.is_file, paths), paths[0])
    target_counts: dict[tuple[int, int], dict[int, int]] = defaultdict(dict)
    for entry in _read_optional_json(targets_path, list[_TargetEntry]) or []:
        image_counts = target_counts[entry.scene_id, entry.im_id]
        if entry.obj_id is not None:
            image_counts[entry.obj_id] = entry.inst_count
    missing_images = target_counts.keys() - set(frames.ids)
    if missing_images:
        scene_id, image_id = min(missing_images)
        raise InputError(
            f"{targets_path} lists {len(missing_images)} images that are missing from {frames.path}, starting "
            f"with scene {scene_id} image {image_id}. Add them, or remove the targets file to use the existing images."
        )
    return target_counts


def _mark_targets(
    instances: tuple[GroundTruthInstance, ...], target_counts: dict[int, int]
) -> tuple[GroundTruthInstance, ...]:
    """Mark the `target_counts[object_id]` most visible instances of each object as targets, and no others."""
    by_visibility = sorted(instances, key=lambda instance: -(instance.visible_fraction or 0))
    targets = set()
    for object_id, target_count in target_counts.items():
        object_instances = [instance for instance in by_visibility if instance.object_id == object_id]
        targets.update(object_instances[:target_count])
    return tuple(replace(instance, is_target=instance in targets) for instance in instances)


def _read_optional_json(path: Path, schema: type[_Schema]) -> _Schema | None:
    if not path.is_file():
        return None
    try:
        return msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=schema, strict=False)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} does not follow the BOP format: {error}. Correct or replace the file.") from error
