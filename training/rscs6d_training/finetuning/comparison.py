"""Comparison of the initial and the fine-tuned model on frames that neither was trained on."""

import math

from rscs6d_scenes.evaluation.matching import match_poses

from ..runs.run import Run
from ..validation import AccuracyCounts, create_match_references
from .labeling import are_overlapping, restore_poses
from .recording import Recording
from .summary import RecordingCounts
from .thorough_search import list_unrefuted_poses

MIN_SIGNIFICANT_STD_COUNT = 2
"""A smaller difference between two counts on random renders, in standard deviations, is noise."""


def count_held_out_results(run: Run, recording: Recording, initial_run: Run) -> RecordingCounts:
    """Run the default estimator of `run` on the held-out frames. `initial_run` verifies poses that have no label."""
    estimator = run.create_estimator()
    verifier = initial_run.create_estimator()
    references = create_match_references(run.target_objects)
    records = [record for record in recording.index.records if record.is_held_out]
    found_count = 0
    accepted_count = 0
    wrong_count = 0
    for record in records:
        frame = recording.read_frame(record)
        poses = estimator(frame)
        matches = match_poses(poses, [label.as_instance() for label in record.labels], references)
        unmatched_poses = [pose for pose, match in zip(poses, matches, strict=True) if match is None]
        label_poses = restore_poses(record.labels, frame, run)
        accepted_count += len(poses)
        found_count += len(poses) - len(unmatched_poses)
        wrong_count += sum(
            record.is_empty
            or any(are_overlapping(pose, label_pose) for label_pose in label_poses)
            or not list_unrefuted_poses(verifier.refine_priors(frame, [pose]))
            for pose in unmatched_poses
        )
    label_count = sum(len(record.labels) for record in records)
    return RecordingCounts(len(records), label_count, found_count, accepted_count, wrong_count)


def list_regressions(
    before: RecordingCounts, after: RecordingCounts, rendered_before: AccuracyCounts, rendered_after: AccuracyCounts
) -> list[str]:
    """Describe each way in which the fine-tuned model is worse. Each description completes "The model ..."."""
    regressions = {
        "finds fewer labels in the recording": after.found < before.found,
        "accepts more wrong poses in the recording": after.wrong > before.wrong,
        "misses more parts in renders": _is_significantly_larger(
            rendered_after.targets - rendered_after.correct, rendered_before.targets - rendered_before.correct
        ),
        "accepts more wrong poses in renders": _is_significantly_larger(
            rendered_after.false_poses, rendered_before.false_poses
        ),
    }
    return [description for description, is_regression in regressions.items() if is_regression]


def _is_significantly_larger(count: int, baseline_count: int) -> bool:
    return count - baseline_count > MIN_SIGNIFICANT_STD_COUNT * math.sqrt(count + baseline_count)
