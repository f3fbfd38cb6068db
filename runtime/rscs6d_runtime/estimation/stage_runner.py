"""The stage calls on one frame, and the conversion between their tensors and the pipeline's records."""

import math
import time
from collections.abc import Mapping, Sequence

import numpy as np

from ..backends.base import Tensors
from ..bundle import tensor_names
from ..gpu_frame import AnyFrame
from ..object_info import DisplayMesh, ObjectInfo
from ..pose import InstanceMask, Pose, PoseContext, convert_from_graph_pose
from .frame_loader import FrameLoader
from .hypotheses import Detections, InitialHypothesis, LocatedBatch, RefinedHypothesis, logit_to_probability
from .polish import polish_poses

_VALID_DEPTH_STRIDE = 8
_MIN_INLIER_WEIGHT = 0.5


class DeadlineError(Exception):
    """A stage was not started, because it would end after the deadline. The pipeline handles it."""


class StageRunner:
    """Runs the stages on one frame.

    The constructor loads the frame, so the runner needs exclusive use of the backend from then until its last call.

    Attributes:
        objects: The model's objects.
        frame_context: The frame data that poses retain.
        has_depth: Whether the frame has depth.
        deadline: The value of `time.perf_counter` by which the search must end.
        timings_ms: The total duration of each stage.
    """

    def __init__(
        self,
        loader: FrameLoader,
        objects: Sequence[ObjectInfo],
        meshes: Mapping[int, DisplayMesh],
        frame: AnyFrame,
        deadline: float = math.inf,
    ) -> None:
        self._backend = loader.backend
        self._meshes = meshes
        self._last_durations: dict[str, float] = {}
        self.objects = objects
        self.has_depth = frame.depth is not None
        self.deadline = deadline
        self.timings_ms: dict[str, float] = {}

        start_time = time.perf_counter()
        self.frame_context = loader.load_frame(frame)
        self._record_duration(tensor_names.PREPARE_STAGE, start_time)

    def get_object_index(self, object_id: int) -> int:
        """Return the index in `objects` of the object with `object_id`."""
        return next(index for index, info in enumerate(self.objects) if info.id == object_id)

    def detect_candidates(self, detect_inputs: Tensors) -> Detections:
        """Run the detect stage on the output of `build_detect_inputs`."""
        outputs = self._run_search_stage(tensor_names.DETECT_STAGE, detect_inputs)
        cell_votes = outputs.get(tensor_names.CELL_VOTES)
        return Detections(
            centers=outputs[tensor_names.CENTERS],
            object_indices=outputs[tensor_names.OBJECT_INDICES],
            scores=outputs[tensor_names.DETECTION_SCORES],
            feature_maps={name: outputs[name] for name in tensor_names.DETECTOR_MAPS if name in outputs},
            cell_votes=None if cell_votes is None else cell_votes.reshape(cell_votes.shape[1], -1),
        )

    def locate_candidates(
        self, detections: Detections, candidate_indices: np.ndarray, centers: np.ndarray
    ) -> LocatedBatch:
        """Run the locate stage on the candidates at `candidate_indices`, with crops around (n, 3) `centers`."""
        object_indices = detections.object_indices[candidate_indices]
        inputs = {
            tensor_names.CENTERS: centers,
            tensor_names.OBJECT_INDICES: object_indices,
            tensor_names.DETECTION_SCORES: detections.scores[candidate_indices],
            **detections.feature_maps,
        }
        outputs = self._run_search_stage(tensor_names.LOCATE_STAGE, inputs)
        return LocatedBatch(
            candidate_indices=candidate_indices,
            object_indices=object_indices,
            poses=outputs[tensor_names.POSES],
            logits=outputs[tensor_names.HYPOTHESIS_LOGITS],
            features=outputs[tensor_names.HYPOTHESIS_FEATURES],
            instance_masks=[self._get_instance_mask(outputs, row) for row in range(len(candidate_indices))],
        )

    def refine_hypotheses(
        self, hypotheses: Sequence[InitialHypothesis], rgbd_offset: np.ndarray | float = 0
    ) -> list[RefinedHypothesis]:
        """Refine and score `hypotheses` in one batch, and drop those whose results are not finite."""
        if not hypotheses:
            return []
        inputs = {
            tensor_names.PRIOR_POSES: np.array([initial.T_camera_center for initial in hypotheses], np.float32),
            tensor_names.OBJECT_INDICES: np.array([initial.object_index for initial in hypotheses], np.int32),
            tensor_names.HYPOTHESIS_FEATURES: np.array([initial.features for initial in hypotheses], np.float32),
            tensor_names.EXPECTED_RGBD_OFFSET: np.full((len(hypotheses), 2), rgbd_offset, np.float32),
        }
        stage = tensor_names.REFINE_STAGE if self.has_depth else tensor_names.ALIGN_STAGE
        outputs = self._run_search_stage(stage, inputs)
        is_finite = np.isfinite(outputs[tensor_names.POSES].sum(axis=(1, 2)) + outputs[tensor_names.POSE_LOGITS])
        return [
            self._create_refined_hypothesis(hypotheses[row], {name: values[row] for name, values in outputs.items()})
            for row in np.flatnonzero(is_finite).tolist()
        ]

    def polish_poses(self, poses: Sequence[Pose]) -> list[Pose]:
        """Run the polish stage on accepted poses, even after the deadline."""
        return polish_poses(poses, self.objects, self._run_stage)

    def create_unrefined_pose(self, initial: InitialHypothesis, logit: float = 0.0) -> Pose:
        """Wrap a hypothesis as an unverified pose whose score has the given `logit`."""
        info = self.objects[initial.object_index]
        return Pose(
            object=info,
            T_camera_object=convert_from_graph_pose(initial.T_camera_center, info),
            score=logit_to_probability(logit),
            residual=np.nan,
            visible_share=0.0,
            verified=False,
            _context=self._create_pose_context(initial),
        )

    def compute_valid_depth_fraction(self) -> float:
        """Estimate the fraction of the frame's pixels that have depth, from a subsample."""
        if self.frame_context.depth is None:
            return 0.0
        step = _VALID_DEPTH_STRIDE // self.frame_context.depth_stride
        sample = self.frame_context.depth[::step, ::step]
        return np.count_nonzero(sample) / sample.size

    def _get_instance_mask(self, locate_outputs: Tensors, row: int) -> InstanceMask | None:
        if self.has_depth:
            return None
        return InstanceMask(
            crop_to_ray=locate_outputs[tensor_names.CROP_TO_RAY][row],
            logits=locate_outputs[tensor_names.MASK_LOGITS][row, 0],
        )

    def _create_refined_hypothesis(self, initial: InitialHypothesis, outputs: Tensors) -> RefinedHypothesis:
        """Wrap one row of the refine stage's `outputs`."""
        info = self.objects[initial.object_index]
        logit = float(outputs[tensor_names.POSE_LOGITS])
        surface_points = outputs[tensor_names.SURFACE_POINTS][:3]
        inlier_weights = outputs[tensor_names.SURFACE_POINTS][3]
        visible_fraction = float(outputs[tensor_names.VISIBLE_FRACTIONS])
        if initial.instance_mask is not None:
            visible_fraction *= float(initial.instance_mask.contains_points(surface_points.T).mean())
        pose = Pose(
            object=info,
            T_camera_object=convert_from_graph_pose(outputs[tensor_names.POSES], info),
            score=logit_to_probability(logit),
            residual=float(outputs[tensor_names.RESIDUALS]) if self.has_depth else np.nan,
            visible_share=visible_fraction,
            verified=self.has_depth,
            track_id=initial.track_id,
            _context=self._create_pose_context(initial, outputs.get(tensor_names.APPLIED_RGBD_OFFSET)),
        )
        return RefinedHypothesis(
            pose=pose,
            logit=logit,
            ranking_score=float(outputs[tensor_names.RANKING_SCORES]),
            inlier_points=surface_points[:, inlier_weights > _MIN_INLIER_WEIGHT],
            inscribed_spheres=outputs[tensor_names.INSCRIBED_SPHERES],
            candidate_index=initial.candidate_index,
            rgbd_offset_logits=outputs[tensor_names.RGBD_OFFSET_LOGITS],
            log_scale=float(outputs[tensor_names.LOG_SCALES]) if tensor_names.LOG_SCALES in outputs else None,
            inherits_features=initial.inherits_features,
            extra_outputs={
                name: values for name, values in outputs.items() if name not in tensor_names.REFINE_SIGNATURE.outputs
            },
        )

    def _create_pose_context(self, initial: InitialHypothesis, rgbd_offset: np.ndarray | None = None) -> PoseContext:
        mesh = self._meshes[self.objects[initial.object_index].id]
        return PoseContext(
            mesh,
            self.frame_context,
            initial.features,
            initial.instance_mask,
            rgbd_offset,
            competitor_features=initial.competitor_features,
            initial_pose=initial.T_camera_center,
        )

    def _run_search_stage(self, stage: str, inputs: Tensors) -> dict[str, np.ndarray]:
        """Run `stage`, or raise DeadlineError if a call as long as its previous one would miss the deadline."""
        if time.perf_counter() + self._last_durations.get(stage, 0) > self.deadline:
            raise DeadlineError(stage)
        return self._run_stage(stage, inputs)

    def _run_stage(self, stage: str, inputs: Tensors) -> dict[str, np.ndarray]:
        start_time = time.perf_counter()
        outputs = self._backend.run_stage(stage, inputs)
        self._record_duration(stage, start_time)
        return outputs

    def _record_duration(self, stage: str, start_time: float) -> None:
        self._last_durations[stage] = time.perf_counter() - start_time
        self.timings_ms[stage] = self.timings_ms.get(stage, 0) + self._last_durations[stage] * 1e3
