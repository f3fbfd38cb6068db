"""Writer of meshes, frames and ground-truth poses as a dataset in the BOP layout."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

import cv2
import msgspec
import numpy as np
import trimesh

from rscs6d_runtime.atomic_io import PathLike, create_atomically
from rscs6d_runtime.errors import InputError
from rscs6d_runtime.frame import Frame
from rscs6d_runtime.geometry.symmetry import Symmetry

from ..meshes.mesh import Mesh
from .bop import MM_PER_METER, GroundTruthInstance, LabeledFrame

SCENE_ID = 1
FINEST_DEPTH_SCALE_MM = 0.1
"""Millimeters per depth unit. It is multiplied by 10 until the image's largest depth fits in `MAX_DEPTH_VALUE`."""
MAX_DEPTH_VALUE = 65534
"""The largest 16-bit depth value that is not read as saturated."""


def write_dataset(
    output_directory: PathLike,
    meshes: Mapping[int, Mesh],
    symmetries: Mapping[int, Symmetry],
    labeled_frames: Iterable[LabeledFrame],
    split: str = "test",
    min_target_visibility: float | None = None,
) -> None:
    """Write a new dataset with one scene.

    Args:
        output_directory: The dataset's root, which must not exist.
        meshes: By object id, in meters.
        symmetries: By object id. An object without an entry has no symmetry.
        labeled_frames: The frames with their instances. A generator is consumed one frame at a time.
        split: The name of the split's directory.
        min_target_visibility: If given, a targets file counts the instances with at least this visible fraction.
    """
    with create_atomically(output_directory) as temporary_path:
        write_models(temporary_path / "models", meshes, symmetries)
        instances_by_image = write_scene(temporary_path / split / f"{SCENE_ID:06d}", labeled_frames)
        if min_target_visibility is not None:
            targets = _list_target_entries(instances_by_image, meshes, min_target_visibility)
            (temporary_path / f"{split}_targets_bop19.json").write_bytes(msgspec.json.encode(targets))


def write_models(models_directory: Path, meshes: Mapping[int, Mesh], symmetries: Mapping[int, Symmetry]) -> None:
    """Write a new `models` directory. An object without an entry in `symmetries` has no symmetry."""
    models_directory.mkdir(parents=True)
    entries = {}
    for object_id, mesh in meshes.items():
        colors = None if mesh.colors is None else np.rint(mesh.colors * 255).astype(np.uint8)
        mesh_mm = trimesh.Trimesh(mesh.vertices * MM_PER_METER, mesh.faces, vertex_colors=colors, process=False)
        mesh_mm.export(models_directory / f"obj_{object_id:06d}.ply")
        entries[object_id] = _create_model_info_entry(mesh, symmetries.get(object_id, Symmetry()))
    (models_directory / "models_info.json").write_bytes(msgspec.json.encode(entries))


def write_scene(scene_directory: Path, labeled_frames: Iterable[LabeledFrame]) -> list[Sequence[GroundTruthInstance]]:
    """Write a new scene directory, with image ids from 0, and return the instances of each image."""
    scene_directory.mkdir(parents=True)
    instances_by_image = []
    cameras = {}
    ground_truth = {}
    visibility = {}
    for image_id, (frame, instances) in enumerate(labeled_frames):
        instances_by_image.append(instances)
        cameras[image_id] = _write_frame(scene_directory, f"{image_id:06d}.png", frame)
        ground_truth[image_id] = [_create_ground_truth_entry(instance) for instance in instances]
        visible_fractions = [instance.visible_fraction for instance in instances]
        if None not in visible_fractions:
            visibility[image_id] = [{"visib_fract": fraction} for fraction in visible_fractions]
    for name, table in {"scene_camera": cameras, "scene_gt": ground_truth, "scene_gt_info": visibility}.items():
        (scene_directory / f"{name}.json").write_bytes(msgspec.json.encode(table, enc_hook=float))
    return instances_by_image


def _list_target_entries(
    instances_by_image: Sequence[Sequence[GroundTruthInstance]], object_ids: Collection[int], min_visibility: float
) -> list[dict[str, int]]:
    """List the entries of a targets file. Counts of 0 are included, because an unlisted image is not evaluated."""
    entries = []
    for image_id, instances in enumerate(instances_by_image):
        counts = Counter(each.object_id for each in instances if (each.visible_fraction or 0) >= min_visibility)
        entries += [
            {"scene_id": SCENE_ID, "im_id": image_id, "obj_id": object_id, "inst_count": counts[object_id]}
            for object_id in object_ids
        ]
    return entries


def _write_frame(scene_directory: Path, file_name: str, frame: Frame) -> dict[str, object]:
    """Write a frame's color and depth images, and return its entry of scene_camera.json."""
    if any(frame.intrinsics.distortion):
        raise InputError(
            f"The BOP layout cannot store lens distortion, got distortion={frame.intrinsics.distortion}. "
            "Undistort the frames first."
        )
    images = {"rgb": cv2.cvtColor(frame.rgb, cv2.COLOR_RGB2BGR)}
    depth = frame.depth_metres()
    depth_scale_mm = FINEST_DEPTH_SCALE_MM
    if depth is not None:
        while depth.max() * MM_PER_METER / depth_scale_mm > MAX_DEPTH_VALUE:
            depth_scale_mm *= 10
        images["depth"] = np.rint(depth * (MM_PER_METER / depth_scale_mm)).astype(np.uint16)
    for modality, image in images.items():
        (scene_directory / modality).mkdir(exist_ok=True)
        (scene_directory / modality / file_name).write_bytes(cv2.imencode(".png", image)[1].tobytes())
    return {"cam_K": frame.intrinsics.as_matrix().ravel().tolist(), "depth_scale": depth_scale_mm}


def _create_ground_truth_entry(instance: GroundTruthInstance) -> dict[str, object]:
    T = instance.T_camera_object
    return {
        "obj_id": int(instance.object_id),
        "cam_R_m2c": T[:3, :3].ravel().tolist(),
        "cam_t_m2c": (T[:3, 3] * MM_PER_METER).tolist(),
    }


def _create_model_info_entry(mesh: Mesh, symmetry: Symmetry) -> dict[str, object]:
    entry: dict[str, object] = {"diameter": float(mesh.diameter) * MM_PER_METER}
    for axis_name, minimum, size in zip("xyz", mesh.vertices.min(axis=0), mesh.size, strict=True):
        entry[f"min_{axis_name}"] = float(minimum) * MM_PER_METER
        entry[f"size_{axis_name}"] = float(size) * MM_PER_METER
    if symmetry.discrete:
        transforms = np.reshape(symmetry.discrete, (-1, 4, 4))
        transforms[:, :3, 3] *= MM_PER_METER
        entry["symmetries_discrete"] = transforms.reshape(-1, 16).tolist()
    if symmetry.axes:
        entry["symmetries_continuous"] = [
            {"axis": list(map(float, axis.direction)), "offset": np.multiply(axis.point, MM_PER_METER).tolist()}
            for axis in symmetry.axes
        ]
    return entry
