"""The gate must tolerate a rare change by rounding, and still reject a frequent one."""

from dataclasses import replace

import msgspec
import pytest

from rscs6d_export import pose_parity
from rscs6d_export.exporter import create_fp32_bundle
from rscs6d_export.reference_cases import attach_reference_cases
from rscs6d_export.torch_reference import record_torch_references, render_run_frames
from rscs6d_training.rng_streams import RngStream
from rscs6d_training.runs.storage import load_run

pytestmark = pytest.mark.slow

STREAM = RngStream.RUN_COMPARISON
FRAME_COUNT = 5


@pytest.fixture(scope="module")
def run(trained_run):
    return load_run(trained_run)


@pytest.fixture(scope="module")
def bundle(run):
    return create_fp32_bundle(run)


@pytest.fixture(scope="module")
def references(run):
    return list(record_torch_references(run, render_run_frames(run, STREAM, FRAME_COUNT)))


def remove_best_pose(reference):
    return replace(reference, poses=list(reference.poses)[1:])


def test_refinement_does_not_amplify_rounding_errors(bundle, run, references):
    parity = pose_parity.compare_on_renders(bundle, run, references, STREAM, "cpu")
    assert (parity.passed, parity.frames) == (True, FRAME_COUNT)
    assert parity.median_degrees < 2e-4
    assert parity.stages[-1].tensor_gaps["poses"] < 1e-6


def test_one_changed_pose_among_few_is_decided_on_more_frames(bundle, run, references):
    index = max(range(FRAME_COUNT), key=lambda index: len(references[index].poses))
    changed_references = [*references[:index], remove_best_pose(references[index]), *references[index + 1 :]]
    assert not pose_parity.compare_with_torch(bundle, run, changed_references, "cpu").passed
    parity = pose_parity.compare_on_renders(bundle, run, changed_references, STREAM, "cpu")
    assert (parity.passed, parity.frames, parity.gained) == (True, 5 * FRAME_COUNT, 1)


def test_frequently_changed_poses_fail_on_more_frames(bundle, run, references):
    settings = msgspec.structs.replace(bundle.manifest.settings, min_score=0.0)
    permissive_bundle = replace(bundle, manifest=msgspec.structs.replace(bundle.manifest, settings=settings))
    parity = pose_parity.compare_on_renders(permissive_bundle, run, references[:2], STREAM, "cpu")
    assert not parity.passed
    assert parity.frames == 10


def test_bundle_stores_only_frames_that_it_reproduces(bundle, references):
    stored_frames = attach_reference_cases(bundle, references).reference_frames
    changed_references = [
        remove_best_pose(reference) if reference.frame is stored_frames[0] else reference for reference in references
    ]
    replacement_frames = attach_reference_cases(bundle, changed_references).reference_frames
    assert len(replacement_frames) == 2
    assert not any(frame is stored_frames[0] for frame in replacement_frames)


def test_crop_centers_are_rounded_in_a_new_run(run):
    new_run = replace(run, config=msgspec.structs.replace(run.config, noise_by_pixel=True))
    references = record_torch_references(new_run, render_run_frames(new_run, STREAM, 2))
    step = new_run.settings.center_step * run.config.objects[0].diameter
    calls = [call for reference in references for call in reference.calls if call.stage == "locate"]
    step_counts = [count for call in calls for count in call.stage_inputs["centers"].ravel() / step]
    assert step > 0
    assert step_counts
    assert step_counts == pytest.approx([round(count) for count in step_counts], abs=1e-3)
