"""Images of a recording's model labels, for the user to check."""

from pathlib import Path

import cv2
import numpy as np

from rscs6d_runtime.image_io import encode_jpeg
from rscs6d_runtime.visualization import draw_poses

from ..runs.run import Run
from .labeling import restore_poses
from .recording import Recording

LABEL_IMAGE_DIRECTORY = "model_labels"
IGNORED_BRIGHTNESS = 0.45
CAPTION_ORIGIN = (8, 20)
CAPTION_SCALE = 0.5
CAPTION_COLOR = (255, 255, 0)


def write_label_images(directory: Path, recording: Recording, run: Run) -> None:
    """Write each frame but the empty cell's with its labels drawn, and with the pixels that training ignores dimmed."""
    directory.mkdir(exist_ok=True)
    for record in recording.index.records:
        if record.is_empty:
            continue
        frame = recording.read_frame(record)
        poses = restore_poses(record.labels, frame, run)
        is_decided = np.zeros(frame.rgb.shape[:2], bool)
        if poses:
            background = recording.read_background_mask(record, run.config.objects)
            is_decided = np.any([background, *(pose.mask for pose in poses)], axis=0)
        rgb = np.where(is_decided[..., None], frame.rgb, IGNORED_BRIGHTNESS * frame.rgb).astype(np.uint8)
        image = draw_poses(rgb, poses)
        caption = "model-labeled, held out" if record.is_held_out else "model-labeled"
        cv2.putText(image, caption, CAPTION_ORIGIN, cv2.FONT_HERSHEY_SIMPLEX, CAPTION_SCALE, CAPTION_COLOR)
        (directory / f"{record.stem}.jpg").write_bytes(encode_jpeg(image))
