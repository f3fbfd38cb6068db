"""Conversion of LINEMOD, in the BOP or `Linemod_preprocessed` layout, to one BOP dataset per object.

Each dataset has the train and test split of the papers.
"""

from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import yaml

from rscs6d_runtime.atomic_io import create_atomically
from rscs6d_runtime.errors import InputError

from ..meshes.mesh_io import load_mesh
from .bop import MM_PER_METER, read_models

OBJECT_NAMES = {
    1: "ape",
    2: "benchvise",
    4: "camera",
    5: "can",
    6: "cat",
    8: "driller",
    9: "duck",
    10: "eggbox",
    11: "glue",
    12: "holepuncher",
    13: "iron",
    14: "lamp",
    15: "phone",
}
SYMMETRIC_OBJECT_IDS = (10, 11)
"""The papers evaluate these objects with ADD-S and all others with ADD, whatever a `models_info` file says."""
TRAINING_FRACTION = 0.15
BOP_RENDER_COUNT = 1313
"""The `train` split that BOP distributes has this many renders per object, and none of the papers' real images."""


class _Split(NamedTuple):
    """The `image_ids` of one object's images in `directory`. `cameras` and `ground_truth` are keyed by image id."""

    directory: Path
    cameras: dict[int, Any]
    ground_truth: dict[int, list[Any]]
    image_ids: list[int]


def find_linemod_objects(linemod_directory: Path) -> list[int]:
    """Return the ids of the papers' objects whose images are in `linemod_directory`."""
    object_ids = [
        object_id
        for object_id in OBJECT_NAMES
        if (linemod_directory / f"data/{object_id:02d}").is_dir()
        or (linemod_directory / f"test/{object_id:06d}").is_dir()
    ]
    if not object_ids:
        raise InputError(
            f"{linemod_directory} is not LINEMOD. Pass the directory that contains data/01 and models, or "
            "test/000001 and models."
        )
    return object_ids


def create_object_dataset(linemod_directory: Path, object_id: int, output_directory: Path, seed: int) -> list[int]:
    """Create a BOP dataset of one object, with `train` and `test` splits whose images are symbolic links.

    Args:
        linemod_directory: LINEMOD, in either layout.
        object_id: A key of `OBJECT_NAMES`.
        output_directory: The new dataset's root, which must not exist.
        seed: Seed of the random split of a BOP dataset that has no real training images of the object.

    Returns:
        The ids of the training images.
    """
    try:
        if (linemod_directory / "data").is_dir():
            mesh_path = linemod_directory / f"models/obj_{object_id:02d}.ply"
            splits = _read_preprocessed_splits(linemod_directory, object_id)
        else:
            mesh_path = read_models(linemod_directory, [object_id])[0].path
            splits = _read_bop_splits(linemod_directory, object_id, seed)
        with create_atomically(output_directory) as temporary_path:
            _write_model(temporary_path / "models", mesh_path, object_id)
            for split_name, split in splits.items():
                _write_scene(temporary_path / split_name / f"{object_id:06d}", split, object_id)
    except (FileNotFoundError, KeyError, TypeError, yaml.YAMLError, msgspec.DecodeError) as error:
        raise InputError(
            f"Object {object_id} of {linemod_directory} is incomplete or corrupt ({error!r}). "
            "Extract the dataset again."
        ) from error
    return splits["train"].image_ids


def _read_preprocessed_splits(linemod_directory: Path, object_id: int) -> dict[str, _Split]:
    directory = linemod_directory / f"data/{object_id:02d}"
    cameras = yaml.safe_load((directory / "info.yml").read_bytes())
    ground_truth = yaml.safe_load((directory / "gt.yml").read_bytes())
    splits = {}
    for split_name in ("train", "test"):
        tokens = (directory / f"{split_name}.txt").read_text(encoding="utf-8-sig").split()
        image_ids = [int(token) for token in tokens if token.isdecimal()]
        splits[split_name] = _Split(directory, cameras, ground_truth, image_ids)
    return splits


def _read_bop_splits(linemod_directory: Path, object_id: int, seed: int) -> dict[str, _Split]:
    """Read the dataset's own two splits, or divide its test images if it has no real training images."""
    test_split = _read_bop_scene(linemod_directory / f"test/{object_id:06d}")
    training_directory = linemod_directory / f"train/{object_id:06d}"
    if training_directory.is_dir():
        training_split = _read_bop_scene(training_directory)
        if len(training_split.image_ids) != BOP_RENDER_COUNT:
            return {"train": training_split, "test": test_split}
    shuffled_ids = np.random.default_rng(seed).permutation(test_split.image_ids).tolist()
    training_count = round(TRAINING_FRACTION * len(shuffled_ids))
    return {
        "train": test_split._replace(image_ids=sorted(shuffled_ids[:training_count])),
        "test": test_split._replace(image_ids=sorted(shuffled_ids[training_count:])),
    }


def _read_bop_scene(directory: Path) -> _Split:
    ground_truth = _read_image_table(directory / "scene_gt.json")
    return _Split(directory, _read_image_table(directory / "scene_camera.json"), ground_truth, sorted(ground_truth))


def _read_image_table(path: Path) -> dict[int, Any]:
    return msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=dict[int, Any])


def _write_model(models_directory: Path, mesh_path: Path, object_id: int) -> None:
    """Link the mesh. A symmetric object gets a 180° rotation about the z axis through its center."""
    models_directory.mkdir(parents=True)
    (models_directory / f"obj_{object_id:06d}.ply").symlink_to(mesh_path.resolve(strict=True))
    x, y, _ = (2 * MM_PER_METER * load_mesh(mesh_path, "mm").center).tolist()
    rotation_180 = [-1, 0, 0, x, 0, -1, 0, y, 0, 0, 1, 0, 0, 0, 0, 1]
    entry = {"symmetries_discrete": [rotation_180] if object_id in SYMMETRIC_OBJECT_IDS else []}
    (models_directory / "models_info.json").write_bytes(msgspec.json.encode({object_id: entry}))


def _write_scene(scene_directory: Path, split: _Split, object_id: int) -> None:
    for modality in ("rgb", "depth"):
        _link_images(split.directory / modality, scene_directory / modality, set(split.image_ids))
    cameras = {image_id: {"depth_scale": 1.0, **split.cameras[image_id]} for image_id in split.image_ids}
    ground_truth = {
        image_id: [entry for entry in split.ground_truth[image_id] if entry["obj_id"] == object_id]
        for image_id in split.image_ids
    }
    (scene_directory / "scene_camera.json").write_bytes(msgspec.json.encode(cameras))
    (scene_directory / "scene_gt.json").write_bytes(msgspec.json.encode(ground_truth))


def _link_images(source_directory: Path, output_directory: Path, image_ids: set[int]) -> None:
    for path in source_directory.iterdir():
        if path.stem.isdecimal() and int(path.stem) in image_ids:
            output_directory.mkdir(parents=True, exist_ok=True)
            (output_directory / f"{int(path.stem):06d}{path.suffix}").symlink_to(path.resolve())
