"""Comparison of a bundle with the torch model that it was exported from."""

from collections.abc import Iterable, Sequence
from itertools import chain

import msgspec

from rscs6d_runtime.atomic_io import PathLike
from rscs6d_runtime.backends.factory import BackendName, create_backend
from rscs6d_runtime.bundle.archive import Bundle, read_bundle
from rscs6d_runtime.bundle.manifest import ExpectedPose
from rscs6d_runtime.diagnostics.parity import Parity, Recall, StageParity, compare_poses
from rscs6d_runtime.errors import InputError
from rscs6d_runtime.estimation.estimator import Estimator
from rscs6d_runtime.pose import Poses
from rscs6d_runtime.sources.image_directory import FrameFolder
from rscs6d_scenes.evaluation.matching import MatchCounts, count_matches, match_poses
from rscs6d_training.rng_streams import RngStream
from rscs6d_training.runs.run import Run
from rscs6d_training.runs.storage import load_run
from rscs6d_training.validation import create_match_references

from .stage_parity import StageComparator
from .torch_reference import TorchReference, record_torch_references, render_run_frames

PARITY_FRAME_COUNT = 32
EXTRA_FRAME_FACTOR = 4
"""A failure of the pose limits is decided on the first frames together with this many times as many."""


def validate_against_run(
    bundle: PathLike, run: PathLike, data: PathLike | None = None, backend: BackendName = "auto"
) -> Parity:
    """Compare a bundle with a run on the frames in the directory `data`, or else on renders that export did not use."""
    loaded_bundle = read_bundle(bundle)
    loaded_run = load_run(run)
    if loaded_bundle.manifest.objects != loaded_run.config.objects:
        raise InputError(f"{bundle} and {run} have different objects. Pass the run that the bundle was exported from.")
    center_step = loaded_bundle.manifest.settings.center_step
    if data:
        references = record_torch_references(loaded_run, ((frame, ()) for frame in FrameFolder(data)), center_step)
        return compare_with_torch(loaded_bundle, loaded_run, references, backend)
    labeled_frames = render_run_frames(loaded_run, RngStream.RUN_COMPARISON, PARITY_FRAME_COUNT)
    rendered_references = list(record_torch_references(loaded_run, labeled_frames, center_step))
    return compare_on_renders(loaded_bundle, loaded_run, rendered_references, RngStream.RUN_COMPARISON, backend)


def compare_on_renders(
    bundle: Bundle, run: Run, references: Sequence[TorchReference], stream: RngStream, backend_name: str
) -> Parity:
    """Compare a bundle with the `references` of the first frames of `stream`, and with more if only poses differ.

    The search is not continuous: on any two processors, rounding occasionally changes a sampled pixel and with it a
    pose. The limits are fractions and medians, which a few poses cannot measure, so one such change must not decide.
    """
    parity = compare_with_torch(bundle, run, references, backend_name)
    if parity.passed or not parity.compared or any(stage.failures for stage in parity.stages):
        return parity
    extra_frames = render_run_frames(run, stream, EXTRA_FRAME_FACTOR * len(references), start_index=len(references))
    extra_references = record_torch_references(run, extra_frames, bundle.manifest.settings.center_step)
    return compare_with_torch(bundle, run, chain(references, extra_references), backend_name)


def compare_with_torch(bundle: Bundle, run: Run, references: Iterable[TorchReference], backend_name: str) -> Parity:
    """Compare a bundle's stages and poses with `references`. The first failure names the first stage that diverges."""
    manifest = bundle.manifest
    estimator = create_bundle_estimator(bundle, backend_name)
    stage_comparator = StageComparator(bundle, run.model.create_stages(), estimator.backend)
    reference_objects = create_match_references(run.target_objects)

    def count_found_instances(poses: Poses, reference: TorchReference) -> MatchCounts:
        return count_matches(match_poses(poses, reference.ground_truth, reference_objects), reference.ground_truth)

    expected_poses = []
    actual_poses = []
    torch_counts = MatchCounts()
    bundle_counts = MatchCounts()
    for reference in references:
        stage_comparator.replay_calls(reference.calls)
        poses = estimator(reference.frame)
        expected_poses.append(convert_to_expected_poses(reference.poses))
        actual_poses.append(convert_to_expected_poses(poses))
        torch_counts += count_found_instances(reference.poses, reference)
        bundle_counts += count_found_instances(poses, reference)

    pose_parity = compare_poses(
        expected_poses,
        actual_poses,
        manifest.objects,
        manifest.tolerances,
        estimator.score_thresholds,
        estimator.backend,
    )
    stages = stage_comparator.compute_results()
    failures = (*_describe_first_divergence(stages), *pose_parity.failures)
    recall = Recall(
        instances=torch_counts.target_count,
        torch=torch_counts.correct_count,
        bundle=bundle_counts.correct_count,
        accepted=bundle_counts.pose_count,
        false_poses=bundle_counts.false_pose_count,
    )
    return msgspec.structs.replace(
        pose_parity, passed=not failures, failures=failures, stages=stages, recall=recall if recall.instances else None
    )


def create_bundle_estimator(bundle: Bundle, backend_name: str) -> Estimator:
    """Create an estimator for a `bundle` that need not have been written."""
    manifest = bundle.manifest
    return Estimator(create_backend(bundle, backend_name), manifest.objects, bundle.meshes, manifest.settings)


def convert_to_expected_poses(poses: Poses) -> tuple[ExpectedPose, ...]:
    """Keep only the fields that parity compares. A `Pose` also holds a reference to its frame."""
    return tuple(
        ExpectedPose(pose.object_id, pose.score, tuple(pose.T_camera_object.ravel().tolist())) for pose in poses
    )


def _describe_first_divergence(stages: Iterable[StageParity]) -> list[str]:
    for stage in stages:
        if stage.failures:
            return [f"{stage.stage} is the first stage to diverge: {', '.join(stage.failures)}"]
    return []
