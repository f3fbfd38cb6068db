"""A backend whose outputs are simple functions of a scene of boxes, for tests of the host's search logic."""

from dataclasses import dataclass, field

import msgspec
import numpy as np

from rscs6d_runtime.bundle import tensor_names
from rscs6d_runtime.bundle.manifest import ModelSettings
from rscs6d_runtime.estimation.estimator import Estimator
from rscs6d_runtime.estimation.rgbd_offset import RGBD_OFFSETS
from rscs6d_runtime.frame import Frame
from rscs6d_runtime.pose import get_pose_context
from tests.support.box_poses import CAMERA, make_box_pose, make_transform

FRAME = Frame(rgb=np.zeros((240, 320, 3), np.uint8), depth=np.full((240, 320), 0.5, np.float32), intrinsics=CAMERA)
FLIP = make_transform((0, 0, np.pi))
CONVERGENCE_RADIUS = 0.03
ABSENT_LOGIT = -8


def make_pose(x, rotation_vector=(0, 0, 0)):
    return make_transform(rotation_vector, (x, 0, 0.5))


@dataclass
class ScriptedBackend:
    """Refinement converges to a nearby true pose or its flip, and `calls` records each stage's row count.

    Attributes:
        located: For each true pose, the hypotheses of the locate stage; by default that pose.
        detected_count: The number of true poses that the detector proposes, although its cells show all; None for all,
            without cells.
    """

    true_poses: list
    located: list | None = None
    detection_score: float = 0.9
    hypothesis_logit: float = 2
    true_logit: float = 8
    flipped_logit: float = -2
    true_object_index: int = 0
    other_object_logit: float = ABSENT_LOGIT
    residual: float = 0.001
    detected_count: int | None = None
    calls: list = field(default_factory=list)
    name = "scripted"

    def load_frame(self, tensors):
        pass

    def run_stage(self, stage, inputs):
        self.calls.append((stage, len(inputs.get(tensor_names.OBJECT_INDICES, [0]))))
        return {"detect": self.run_detect, "locate": self.run_locate, "refine": self.run_refine}[stage](inputs)

    def find_instance(self, center):
        distances = [np.linalg.norm(T[:3, 3] - center) for T in self.true_poses]
        return next((index for index, distance in enumerate(distances) if distance < CONVERGENCE_RADIUS), None)

    def run_detect(self, inputs):
        centers = np.array([T[:3, 3] for T in self.true_poses], np.float32).reshape(-1, 3)
        count = len(centers[: self.detected_count])
        cells = np.column_stack([np.ones(len(centers)), np.zeros(len(centers)), centers, centers]).repeat(4, axis=0)
        return {
            **({} if self.detected_count is None else {tensor_names.CELL_VOTES: cells.T[None, :, None]}),
            tensor_names.CENTERS: centers[:count],
            tensor_names.OBJECT_INDICES: np.zeros(count, np.int32),
            tensor_names.DETECTION_SCORES: np.full(count, self.detection_score, np.float32),
        }

    def run_locate(self, inputs):
        located = self.located or [[T] for T in self.true_poses]
        centers = inputs[tensor_names.CENTERS]
        shape = (len(centers), len(located[0]) if located else 1)
        poses = np.zeros((*shape, 4, 4), np.float32)
        logits = np.zeros(shape, np.float32)
        for row, center in enumerate(centers):
            index = self.find_instance(center)
            poses[row] = make_transform(translation=center) if index is None else located[index]
            logits[row] = ABSENT_LOGIT if index is None else self.hypothesis_logit
        return {
            tensor_names.POSES: poses[:, :, :3],
            tensor_names.HYPOTHESIS_FEATURES: np.zeros((*shape, 10), np.float32),
            tensor_names.HYPOTHESIS_LOGITS: logits,
        }

    def refine_pose(self, prior, object_index):
        index = self.find_instance(prior[:, 3])
        if index is not None:
            T = self.true_poses[index]
            logit = self.true_logit if object_index == self.true_object_index else self.other_object_logit
            for minimum, minimum_logit in ((T, logit), (T @ FLIP, self.flipped_logit)):
                if np.abs(minimum[:3, :3] - prior[:, :3]).max() < 0.3:
                    return minimum[:3], minimum_logit
        return prior, ABSENT_LOGIT

    def run_refine(self, inputs):
        results = list(map(self.refine_pose, inputs[tensor_names.PRIOR_POSES], inputs[tensor_names.OBJECT_INDICES]))
        poses = np.array([pose for pose, _ in results], np.float32)
        logits = np.array([logit for _, logit in results], np.float32)
        count = len(poses)
        return {
            tensor_names.POSES: poses,
            tensor_names.POSE_LOGITS: logits,
            tensor_names.RANKING_SCORES: logits,
            tensor_names.RESIDUALS: np.full(count, self.residual),
            tensor_names.VISIBLE_FRACTIONS: np.ones(count),
            tensor_names.SURFACE_POINTS: np.column_stack([poses[..., 3], np.ones(count)])[..., None],
            tensor_names.INSCRIBED_SPHERES: np.zeros((count, 4, 1)),
            tensor_names.RGBD_OFFSET_LOGITS: np.zeros((count, RGBD_OFFSETS.shape[1])),
        }


def create_estimator(backend, near_symmetries=(), object_count=1, are_similar=False):
    """Create an estimator of the objects box1, box2, ..., with the ids 1, 2, ..."""
    object_ids = range(1, object_count + 1)
    boxes = [make_box_pose(np.eye(4), object_id=object_id, name=f"box{object_id}") for object_id in object_ids]
    objects = [
        msgspec.structs.replace(
            box.object,
            near_symmetries=tuple(tuple(T.flat) for T in near_symmetries),
            similar_object_ids=tuple(other for other in object_ids if are_similar and other != box.object_id),
        )
        for box in boxes
    ]
    meshes = {box.object_id: get_pose_context(box).mesh for box in boxes}
    return Estimator(backend, objects, meshes, ModelSettings(focal_length=300, min_score=0.9))
