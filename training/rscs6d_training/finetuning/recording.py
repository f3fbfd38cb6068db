"""The frames and model labels that a fine-tuned run stores, so that it needs no other file to be trained further."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgspec
import numpy as np

from rscs6d_runtime.atomic_io import replace_atomically
from rscs6d_runtime.errors import InputError
from rscs6d_runtime.frame import Frame
from rscs6d_runtime.geometry.symmetry import Vector3
from rscs6d_runtime.object_info import ObjectInfo
from rscs6d_runtime.snapshot import SNAPSHOT_SUFFIX, read_snapshot
from rscs6d_scenes.datasets.bop import GroundTruthInstance, LabeledImage
from rscs6d_scenes.datasets.real_views import PartiallyLabeledImage

from .background import find_background

RECORDING_DIRECTORY = "recording"
INDEX_FILENAME = "labels.json"

BLOCK_COUNT = 10
HELD_OUT_BLOCKS = (2, 7)
"""Adjacent frames are nearly identical, so whole blocks of consecutive frames are held out."""


class ModelLabel(msgspec.Struct, frozen=True):
    """A pose that verification confirmed. `T_camera_object` is 4×4, in meters."""

    object_id: int
    T_camera_object: list[list[float]]
    score: float
    visible_fraction: float

    def as_instance(self) -> GroundTruthInstance:
        """Convert to the type that training and matching read."""
        return GroundTruthInstance(self.object_id, np.array(self.T_camera_object), self.visible_fraction)


class FrameRecord(msgspec.Struct):
    """What is known about one stored frame.

    Attributes:
        source_index: The frame's index in its source.
        is_empty: Whether it is from the recording of the empty cell.
        is_held_out: Whether it is reserved for comparing models.
        search_count: The number of thorough searches of it.
        labels: The confirmed poses.
        undecided_centers: The camera-frame centers of the candidates that were not confirmed, in meters.
    """

    source_index: int
    is_empty: bool
    is_held_out: bool
    search_count: int = 0
    labels: list[ModelLabel] = []
    undecided_centers: list[Vector3] = []

    @property
    def stem(self) -> str:
        """The frame's file name without a suffix."""
        return f"{'empty' if self.is_empty else 'frame'}-{self.source_index:06d}"


class RecordingIndex(msgspec.Struct):
    """The schema of `labels.json`.

    Attributes:
        object_ids: The objects that were searched for.
        records: In the order of each source.
        round_count: The number of completed labeling rounds.
    """

    object_ids: list[int]
    records: list[FrameRecord]
    round_count: int = 0


@dataclass(frozen=True, eq=False)
class Recording:
    """A directory of snapshots with their `index`."""

    directory: Path
    index: RecordingIndex

    @classmethod
    def create(
        cls,
        directory: Path,
        objects: Sequence[ObjectInfo],
        snapshots: Mapping[int, bytes],
        empty_snapshots: Mapping[int, bytes],
    ) -> "Recording":
        """Write the results of `select_frames` to a new directory, with no labels."""
        directory.mkdir()
        recording = cls(directory, RecordingIndex([info.id for info in objects], []))
        for is_empty, source_snapshots in ((False, snapshots), (True, empty_snapshots)):
            for position, (source_index, snapshot) in enumerate(source_snapshots.items()):
                block_index = int((position + 0.5) * BLOCK_COUNT / len(source_snapshots))
                record = FrameRecord(source_index, is_empty, is_held_out=block_index in HELD_OUT_BLOCKS)
                recording.index.records.append(record)
                recording._get_frame_path(record).write_bytes(snapshot)
        recording.save_index()
        return recording

    @classmethod
    def load(cls, directory: Path) -> "Recording":
        """Read the index of an existing directory."""
        try:
            return cls(directory, msgspec.json.decode((directory / INDEX_FILENAME).read_bytes(), type=RecordingIndex))
        except (OSError, msgspec.DecodeError) as error:
            raise InputError(
                f"The recording at {directory} is corrupt ({error}). Copy it again, or delete it to use only renders."
            ) from error

    def save_index(self) -> None:
        """Replace `labels.json` atomically."""
        with replace_atomically(self.directory / INDEX_FILENAME) as temporary_path:
            temporary_path.write_bytes(msgspec.json.encode(self.index))

    def read_frame(self, record: FrameRecord) -> Frame:
        """Read a frame, with its depth aligned to color."""
        return read_snapshot(self._get_frame_path(record)).aligned()

    def read_background_mask(self, record: FrameRecord, objects: Sequence[ObjectInfo]) -> np.ndarray:
        """Compute the (height, width) pixels that certainly show none of `objects`.

        There are none if an object was added to the run after the recording was labeled.
        """
        frame = self.read_frame(record)
        if not self._has_searched_for(objects):
            return np.zeros(frame.rgb.shape[:2], bool)
        return find_background(frame, objects, record.undecided_centers)

    def list_training_images(self, objects: Sequence[ObjectInfo]) -> list[LabeledImage]:
        """List the frames that are not held out, and that have labels or are known to show none of `objects`."""
        images: list[LabeledImage] = []
        for record in self.index.records:
            if record.is_held_out:
                continue
            read_frame = partial(self.read_frame, record)
            if record.labels:
                instances = tuple(label.as_instance() for label in record.labels)
                read_mask = partial(self.read_background_mask, record, objects)
                images.append(
                    PartiallyLabeledImage(0, record.source_index, instances, read_frame, read_background_mask=read_mask)
                )
            elif record.is_empty and self._has_searched_for(objects):
                images.append(LabeledImage(1, record.source_index, (), read_frame))
        return images

    def _has_searched_for(self, objects: Sequence[ObjectInfo]) -> bool:
        return all(info.id in self.index.object_ids for info in objects)

    def _get_frame_path(self, record: FrameRecord) -> Path:
        return self.directory / f"{record.stem}{SNAPSHOT_SUFFIX}"
