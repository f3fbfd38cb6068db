import json
import resource
import signal
import socket
import subprocess
import sys

import pytest
import torch

from rscs6d import InputError, Rscs6dError, train
from rscs6d_scenes.meshes.demo_mesh import create_demo_mesh
from rscs6d_training import training_loop
from rscs6d_training.crop_validation import measure_crop_accuracy, render_validation_crops
from rscs6d_training.runs.storage import load_run, load_unfinished_run, lock_run, save_checkpoint
from rscs6d_training.validation import render_labeled_frames, validate_estimator

pytestmark = pytest.mark.slow

SCRIPT_KILLED_DURING_CHECKPOINT = """
import os, signal, sys
from rscs6d import train
from rscs6d_training import training_loop

def kill_at_next_fsync(message, progress):
    if message.endswith("step 2"):
        os.fsync = lambda descriptor: os.kill(os.getpid(), signal.SIGKILL)

training_loop.CHECKPOINT_INTERVAL_SECONDS = 0
train(sys.argv[1], units="m", symmetry="none", steps=4, seed=3, output=sys.argv[2], progress=kill_at_next_fsync)
"""


def test_smoke_short_run_learns_and_writes_reports(tmp_path):
    """The bounds only show that training works. The next tests check a fully trained model's quality."""
    create_demo_mesh().as_trimesh().export(tmp_path / "bracket.stl")
    run_directory = tmp_path / "run"
    train(tmp_path / "bracket.stl", units="m", distance=(0.3, 0.6), steps=300, output=run_directory)

    summary = json.loads((run_directory / "summary.json").read_text())
    held_out = summary["held_out"]
    assert held_out["correct"] > 0.25 * held_out["targets"] > 10
    assert held_out["false_poses"] <= 0.1 * held_out["accepted"]
    assert summary["history"][-1]["accuracy"] > max(0.65, summary["history"][0]["accuracy"])
    report = (run_directory / "report.html").read_text(encoding="utf-8")
    assert report.count("<img") >= 3
    assert summary["verdict"]["message"] in report
    assert f"{summary['errors']['translation_mm']['total_p95']:.2f}" in report
    assert (run_directory / "previews.jpg").stat().st_size > 10_000


def test_trained_run_has_high_recall_and_few_wrong_poses(trained_run):
    run = load_run(trained_run)
    _, source = run.create_view_sources()
    frames = render_labeled_frames(source, ((1000, index) for index in range(60)))
    counts = validate_estimator(run.create_estimator(), run.target_objects, frames, tolerance=None).count_accuracy()
    assert counts.targets >= 60
    assert counts.correct >= 0.8 * counts.targets
    assert counts.false_poses <= 0.04 * counts.accepted


def test_trained_run_has_high_crop_accuracy(trained_run):
    run = load_run(trained_run)
    _, source = run.create_view_sources()
    assert measure_crop_accuracy(run, render_validation_crops(source, seed=1000)) >= 0.75  # Release 0.1.0: 51 of 64.


def test_seeded_run_is_reproducible_and_resumes_after_sigkill(tmp_path, monkeypatch):
    mesh_path = tmp_path / "<b>&.stl"
    create_demo_mesh().as_trimesh().export(mesh_path)
    killed_directory = tmp_path / "killed"
    interrupted_directory = tmp_path / "interrupted"
    monkeypatch.setattr(training_loop, "CHECKPOINT_INTERVAL_SECONDS", 0)

    def interrupt_at_step_2(message, progress):
        if message.endswith("step 2"):
            raise KeyboardInterrupt

    options = {"units": "m", "symmetry": "none", "steps": 4, "seed": 3}
    with subprocess.Popen(
        [sys.executable, "-c", SCRIPT_KILLED_DURING_CHECKPOINT, mesh_path, killed_directory]
    ) as process:
        with pytest.raises(KeyboardInterrupt):
            train(mesh_path, output=interrupted_directory, progress=interrupt_at_step_2, **options)
        assert process.wait() == -signal.SIGKILL
    killed_run, checkpoint = load_unfinished_run(killed_directory)
    interrupted_run, _ = load_unfinished_run(interrupted_directory)
    assert checkpoint.state.step == 2
    assert checkpoint.trainer_tensors["locator/muon.0.momentum_buffer"].any()
    torch.testing.assert_close(killed_run.model.state_dict(), interrupted_run.model.state_dict(), rtol=0, atol=0)

    with pytest.raises(InputError, match="--resume"):
        load_run(killed_directory)
    with pytest.raises(InputError, match="--resume"):
        train(mesh_path, units="m", output=killed_directory)
    with lock_run(killed_directory), pytest.raises(InputError, match="another process"):
        train(output=killed_directory, resume=True)

    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("training opened a network connection"))
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    # This simulates a disk that fills during the next checkpoint.
    resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, original_limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            train(output=killed_directory, resume=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)

    killed_run.model.locator.net.anchor_embeddings.data[0, 0, 0] = torch.nan
    with pytest.raises(Rscs6dError, match="last valid checkpoint"):
        save_checkpoint(killed_run, checkpoint)

    messages = []
    summary = train(output=killed_directory, resume=True, progress=lambda message, progress: messages.append(message))
    assert summary.steps == 4
    assert [message for message in messages if "step" in message] == ["Training, step 2", "Training, step 3"]
    assert "<td>&lt;b&gt;&amp;" in (killed_directory / "report.html").read_text()
    with pytest.raises(InputError, match="nothing to resume"):
        train(output=killed_directory, resume=True)
