"""The labeled real frames that a run trains on, in addition to renders."""

from collections.abc import Sequence
from dataclasses import replace

import msgspec
import numpy as np

from rscs6d_runtime.errors import InputError
from rscs6d_scenes.datasets.bop import GroundTruthInstance, LabeledImage, read_split
from rscs6d_scenes.datasets.real_views import RealViewSource, find_target_instances
from rscs6d_scenes.meshes.target_object import TargetObject

HELD_OUT_STRIDE = 7
"""The image of every n-th instance of each object is held out."""
UNUSED_OBJECT_ID = -1


class RealDatasetConfig(msgspec.Struct, frozen=True):
    """A split of a BOP dataset.

    Attributes:
        dataset: An absolute path, because resuming and pruning read the dataset again.
        split: The split's name.
        fraction: The fraction of the views that come from the split. The others are rendered.
        sensor: The sensor whose images are used, in a dataset that has several.
        object_ids: The objects whose labels are used, or None for all. The others are only rendered.
    """

    dataset: str
    split: str
    fraction: float = msgspec.field(name="share")
    sensor: str | None = None
    object_ids: tuple[int, ...] | None = None

    def read_labeled_images(self) -> list[LabeledImage]:
        """List the split's images that have ground-truth poses."""
        images = [image for image in read_split(self.dataset, self.split, self.sensor) if image.instances is not None]
        if not images:
            raise InputError(
                f"The split {self.split} of {self.dataset} has no ground-truth poses. Pass one with scene_gt.json."
            )
        return [
            replace(image, instances=tuple(map(self._hide_unused_label, image.instances or ()))) for image in images
        ]

    def create_view_sources(self, target_objects: Sequence[TargetObject]) -> tuple[RealViewSource, RealViewSource]:
        """Divide the images into a training source and a held-out source, which contains every object."""
        images = self.read_labeled_images()
        object_ids = self.object_ids or [target.info.id for target in target_objects]
        held_out_indices = {
            image_index
            for object_id in object_ids
            for image_index, _ in find_target_instances(images, object_id)[::HELD_OUT_STRIDE]
        }
        training_images = [image for index, image in enumerate(images) if index not in held_out_indices]
        held_out_images = [images[index] for index in sorted(held_out_indices)]
        for object_id in object_ids:
            if not find_target_instances(training_images, object_id):
                raise InputError(
                    f"Too few labeled frames show object {object_id}. "
                    "Add labeled frames, or train with an --objects list that omits it."
                )
        return RealViewSource(target_objects, training_images), RealViewSource(target_objects, held_out_images)

    def _hide_unused_label(self, instance: GroundTruthInstance) -> GroundTruthInstance:
        """Remove the id of an unused object, which a mesh that was added to the run may also have."""
        is_used = self.object_ids is None or instance.object_id in self.object_ids
        return instance if is_used else replace(instance, object_id=UNUSED_OBJECT_ID)


def extend_distance_range(target: TargetObject, images: Sequence[LabeledImage]) -> TargetObject:
    """Return `target` with its distance range extended to include all its labeled instances."""
    poses = [
        (images[image_index].instances or ())[instance_index].T_camera_object
        for image_index, instance_index in find_target_instances(images, target.info.id)
    ]
    centers = np.reshape(poses, (-1, 4, 4))[:, :3] @ (*target.info.center, 1)
    distances = [*target.info.distance, *np.linalg.norm(centers, axis=1).tolist()]
    return replace(target, info=msgspec.structs.replace(target.info, distance=(min(distances), max(distances))))
