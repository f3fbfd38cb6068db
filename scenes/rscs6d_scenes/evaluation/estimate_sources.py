"""The sources of the poses under evaluation: a bundle, or a BOP results file."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import NamedTuple, Protocol

import numpy as np

from rscs6d_runtime.atomic_io import PathLike
from rscs6d_runtime.errors import InputError
from rscs6d_runtime.estimation.estimator import FrameTrace, PoseEstimator
from rscs6d_runtime.estimation.nms import compute_relative_add
from rscs6d_runtime.frame import Frame
from rscs6d_runtime.geometry.symmetry import Symmetry
from rscs6d_runtime.object_info import CORRECT_ADD_THRESHOLD, ObjectInfo
from rscs6d_runtime.pose import FrameContext, Pose, PoseContext, RejectionReason

from ..datasets.bop import BopModel, LabeledImage, load_model_mesh, read_models
from ..datasets.bop_results import Estimate, read_results
from ..meshes.mesh import Mesh
from ..meshes.target_object import TargetObject
from ..symmetry.detection import find_symmetry
from .matching import ReferenceObject
from .misses import SUPPRESSED_REASON, TRUNCATED_REASON, DiscardedPose

BOX_TOLERANCE = 0.02
"""A bundle's object is a dataset's object if their bounding boxes agree within this fraction of the diameter."""
UNKNOWN_OBJECT_ID = -1
"""The id given to estimates of an object that the dataset does not have."""

_logger = logging.getLogger(__name__)


class ImageEstimates(NamedTuple):
    """The estimates of one image.

    Attributes:
        estimates: With the dataset's object ids.
        discarded_poses: The poses that were computed but not returned, with the same ids.
        get_poses: Returns `estimates` as `Pose` objects, for drawing.
    """

    estimates: list[Estimate]
    discarded_poses: list[DiscardedPose]
    get_poses: Callable[[], Sequence[Pose]]


class EstimateSource(Protocol):
    """Provides the estimated poses of each image of a dataset."""

    @property
    def references(self) -> Mapping[int, ReferenceObject]:
        """The objects under evaluation, by the dataset's ids."""

    @property
    def min_score(self) -> float | None:
        """The score threshold, or None if every pose counts."""

    @property
    def min_color_score(self) -> float | None:
        """The threshold for frames without depth, if the source has a separate one."""

    def get_estimates(self, image: LabeledImage, frame: Frame) -> ImageEstimates:
        """Return the estimates of `image`, whose decoded content is `frame`."""


class BundleEstimateSource:
    """An `EstimateSource` that runs an estimator.

    Args:
        estimator: The bundle's estimator.
        models: The dataset's objects, or None for an unlabeled dataset.
        object_ids: The bundle's ids to evaluate, or None for all.
    """

    def __init__(
        self, estimator: PoseEstimator, models: list[BopModel] | None, object_ids: Sequence[int] | None
    ) -> None:
        objects = [info for info in estimator.objects if object_ids is None or info.id in object_ids]
        if object_ids is not None and len(objects) < len(set(object_ids)):
            bundle_ids = [info.id for info in estimator.objects]
            raise InputError(f"objects must be among the bundle's ids {bundle_ids}, got {list(object_ids)}.")
        self.min_score = estimator.min_score
        self.min_color_score = estimator.min_color_score
        self._estimator = estimator
        self._object_ids = object_ids
        self.references: dict[int, ReferenceObject] = {}
        self._dataset_ids: dict[int, int] = {}
        for info in objects:
            self._dataset_ids[info.id] = info.id if models is None else self._register_object(info, models)

    def get_estimates(self, image: LabeledImage, frame: Frame) -> ImageEstimates:
        """Run the estimator on `frame`."""
        start_time = time.perf_counter()
        trace = self._estimator.trace_frame(frame, objects=self._object_ids)
        seconds = time.perf_counter() - start_time

        def create_estimate(pose: Pose) -> Estimate:
            object_id = self._dataset_ids.get(pose.object_id, UNKNOWN_OBJECT_ID)
            return Estimate(image.scene_id, image.image_id, object_id, pose.score, pose.T_camera_object, seconds)

        discarded_poses = [DiscardedPose(create_estimate(pose), reason) for pose, reason in list_discarded_poses(trace)]
        return ImageEstimates(list(map(create_estimate, trace.poses)), discarded_poses, lambda: trace.poses)

    def _register_object(self, info: ObjectInfo, models: Sequence[BopModel]) -> int:
        """Add the dataset's counterpart of `info` to `references`, and return its id or `UNKNOWN_OBJECT_ID`."""
        match = _find_matching_model(info, [model for model in models if model.id not in self.references])
        if match is None:
            _logger.warning("No object of the dataset has the size of %s, so all its poses count as false.", info.name)
            return UNKNOWN_OBJECT_ID
        model, mesh = match
        self.references[model.id] = _create_reference(model, mesh, info.symmetry)
        return model.id


class FileEstimateSource:
    """An `EstimateSource` that reads a BOP results file.

    Args:
        path: The results file.
        dataset_directory: The root of the BOP dataset.
        images: The images under evaluation.
        object_ids: The ids to evaluate, or None for all.
        min_score: Rows with a lower score count as rejected. None keeps every row.
    """

    def __init__(
        self,
        path: PathLike,
        dataset_directory: PathLike,
        images: Sequence[LabeledImage],
        object_ids: Sequence[int] | None,
        min_score: float | None,
    ) -> None:
        estimates = read_results(path)
        models = read_models(dataset_directory, object_ids, for_metrics=True)
        model_ids = [model.id for model in models]
        image_keys = {(image.scene_id, image.image_id) for image in images}
        ignored_count = sum((estimate.scene_id, estimate.image_id) not in image_keys for estimate in estimates)
        unknown_ids = sorted({estimate.object_id for estimate in estimates} - set(model_ids))
        if estimates and ignored_count == len(estimates):
            raise InputError(
                f"No row of {path} refers to an image of {dataset_directory}. Check the dataset and the split."
            )
        if object_ids is None and unknown_ids:
            raise InputError(
                f"{path} has poses of the objects {unknown_ids}, but {dataset_directory} has only {model_ids}. "
                "Check the dataset."
            )
        if ignored_count:
            _logger.warning("Ignoring %d rows of %s whose images are not targets of this split.", ignored_count, path)

        self.min_score = min_score
        self.min_color_score = None
        self._estimates_by_image = defaultdict(list)
        self._discarded_poses_by_image = defaultdict(list)
        for estimate in estimates:
            image_key = (estimate.scene_id, estimate.image_id)
            if estimate.object_id not in model_ids:
                continue
            if min_score is None or estimate.score >= min_score:
                self._estimates_by_image[image_key].append(estimate)
            else:
                self._discarded_poses_by_image[image_key].append(
                    DiscardedPose(estimate, RejectionReason.LOW_SCORE.value)
                )
        self.references = {model.id: _create_reference(model, load_model_mesh(model), None) for model in models}
        self._get_display_mesh = cache(lambda object_id: self.references[object_id].mesh.decimate().as_display_mesh())

    def get_estimates(self, image: LabeledImage, frame: Frame) -> ImageEstimates:
        """Return the file's rows for `image`."""
        estimates = self._estimates_by_image[image.scene_id, image.image_id]
        discarded_poses = self._discarded_poses_by_image[image.scene_id, image.image_id]
        return ImageEstimates(
            estimates, discarded_poses, lambda: [self._create_pose(estimate, frame) for estimate in estimates]
        )

    def _create_pose(self, estimate: Estimate, frame: Frame) -> Pose:
        object_id = estimate.object_id
        reference = self.references[object_id]
        frame_context = FrameContext(frame.intrinsics, frame.depth_metres(), None, None)
        return Pose(
            object=TargetObject.from_mesh(reference.mesh, object_id, f"object {object_id}", reference.symmetry).info,
            T_camera_object=estimate.T_camera_object,
            score=estimate.score,
            residual=np.nan,
            visible_share=np.nan,
            verified=False,
            _context=PoseContext(self._get_display_mesh(object_id), frame_context),
        )


def list_discarded_poses(trace: FrameTrace) -> list[tuple[Pose, str]]:
    """List the poses that the estimator computed but did not return, with their reasons. The survivors come first."""
    rejections = [(rejection.pose, rejection.reason.value) for rejection in trace.poses.rejected]
    reported_poses = [*trace.poses, *(pose for pose, _ in rejections)]
    # A hypothesis is copied to change its score, so only the matrix identifies it. Polishing changes the matrix too.
    survivor_matrices = {hypothesis.pose.T_camera_object.tobytes() for hypothesis in trace.best_hypotheses}
    truncated = []
    suppressed = []
    for hypothesis in trace.hypotheses:
        pose = hypothesis.pose
        if pose.T_camera_object.tobytes() not in survivor_matrices:
            suppressed.append((pose, SUPPRESSED_REASON))
        elif trace.poses.truncated and all(
            compute_relative_add(pose, reported) >= CORRECT_ADD_THRESHOLD for reported in reported_poses
        ):
            truncated.append((pose, TRUNCATED_REASON))
    return truncated + rejections + suppressed


def _find_matching_model(info: ObjectInfo, models: Sequence[BopModel]) -> tuple[BopModel, Mesh] | None:
    """Find the model with the bounding box of `info`.

    Ids only break ties: they collide between datasets, and a bundle trained from a mesh file has its own.
    """
    tolerance = BOX_TOLERANCE * info.diameter
    diameter_errors = {model: abs((model.diameter or info.diameter) - info.diameter) for model in models}
    candidates = [model for model in models if diameter_errors[model] < tolerance]
    candidates.sort(key=lambda model: (model.id != info.id, diameter_errors[model]))
    for model in candidates:
        mesh = load_model_mesh(model)
        if np.allclose([mesh.size, mesh.center], [info.size, info.center], rtol=0, atol=tolerance):
            return model, mesh
        if np.allclose(sorted(mesh.size), sorted(info.size), rtol=0, atol=tolerance / 10):
            raise InputError(
                f"{info.name} has the size of {model.path} but a different origin or axes, so their poses cannot be "
                "compared. Train from the dataset's own mesh, with `rscs6d train --dataset`."
            )
    return None


def _create_reference(model: BopModel, mesh: Mesh, fallback_symmetry: Symmetry | None) -> ReferenceObject:
    symmetry = model.symmetry or fallback_symmetry or find_symmetry(mesh).symmetry
    return ReferenceObject(mesh, symmetry, model.diameter or mesh.diameter)
