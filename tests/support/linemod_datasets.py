"""Small rendered datasets of one object in LINEMOD's two layouts."""

import json
import shutil
from itertools import cycle, islice

import cv2
import numpy as np
import yaml

from rscs6d_scenes.datasets.bop import read_split
from rscs6d_scenes.datasets.bop_writer import write_dataset
from rscs6d_scenes.rendering.synthetic_views import SyntheticViewSource
from rscs6d_scenes.rendering.view import SMALL_INTRINSICS
from rscs6d_training.validation import label_view


def write_linemod(output_directory, target_object, image_count, scene_count=3):
    """Write images that cycle through single-instance scenes, in the BOP and `Linemod_preprocessed` layouts.

    Returns:
        The root directories of the two layouts.
    """
    object_id = target_object.info.id
    bop_directory = output_directory / "bop"
    preprocessed_directory = output_directory / "preprocessed"
    labeled_frames = islice(cycle(_render_scenes(target_object, scene_count)), image_count)
    write_dataset(bop_directory, {object_id: target_object.mesh}, {}, labeled_frames)
    (bop_directory / "test/000001").rename(bop_directory / f"test/{object_id:06d}")
    _convert_to_preprocessed(bop_directory, preprocessed_directory, object_id, image_count)
    return bop_directory, preprocessed_directory


def _render_scenes(target_object, scene_count):
    view_source = SyntheticViewSource([target_object])
    rng = np.random.default_rng(0)
    labeled_frames = []
    while len(labeled_frames) < scene_count:
        view = view_source.sample_frame(rng, SMALL_INTRINSICS)
        if view.visible_fractions[0] > 0.8 and len(view.get_ground_truth([target_object])) == 1:
            labeled_frames.append(label_view(view, [target_object]))
    return labeled_frames


def _convert_to_preprocessed(bop_directory, output_directory, object_id, image_count):
    scene_directory = bop_directory / f"test/{object_id:06d}"
    sequence_directory = output_directory / f"data/{object_id:02d}"
    for directory in (sequence_directory / "rgb", sequence_directory / "depth", output_directory / "models"):
        directory.mkdir(parents=True)
    shutil.copy(bop_directory / f"models/obj_{object_id:06d}.ply", output_directory / f"models/obj_{object_id:02d}.ply")
    for image in read_split(bop_directory):
        frame = image.read_frame()
        file_name = f"{image.image_id:04d}.png"
        depth_mm = np.rint(frame.depth_metres() * 1000).astype(np.uint16)
        cv2.imwrite(str(sequence_directory / "rgb" / file_name), frame.rgb[..., ::-1])
        cv2.imwrite(str(sequence_directory / "depth" / file_name), depth_mm)

    # As in LINEMOD's benchvise sequence, each image also has a label of another object.
    ground_truth = {
        int(image_id): [{**entries[0], "obj_id": object_id + 1}, *entries]
        for image_id, entries in json.loads((scene_directory / "scene_gt.json").read_text()).items()
    }
    cameras = {
        int(image_id): {"cam_K": entry["cam_K"]}
        for image_id, entry in json.loads((scene_directory / "scene_camera.json").read_text()).items()
    }
    (sequence_directory / "gt.yml").write_text(yaml.safe_dump(ground_truth))
    (sequence_directory / "info.yml").write_text(yaml.safe_dump(cameras))
    for split, is_training in (("train", True), ("test", False)):
        image_ids = [image_id for image_id in range(image_count) if (image_id % 20 < 3) == is_training]
        (sequence_directory / f"{split}.txt").write_text("".join(f"{image_id:04d}\r\n" for image_id in image_ids))
