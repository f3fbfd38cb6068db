"""The run fixtures have format version 1."""

import errno
import json
import shutil
from pathlib import Path

import pytest
import torch

from rscs6d_training.runs.checkpoint import HistoryEntry, TrainingState
from rscs6d_training.runs.migrations import migrate_model_keys, migrate_trainer_keys, migrate_training_state
from rscs6d_training.runs.storage import load_run, load_unfinished_run, save_checkpoint, save_weights


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def read_config(directory):
    return json.loads((directory / "config.json").read_text())


def assert_tensors_equal(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("model_name", "old_key", "expected_key"),
    [
        ("fast", "atlas.outline", "object_geometry.contour_templates"),
        ("fast", "refiner.outline.layers.0.weight", "depth_refiner.contour_net.layers.0.weight"),
        ("fast", "detector.screen.output.weight", "detector.proposal_classifier.output.weight"),
        ("deep6dpose", "aligner.scorer.output", "contour_refiner.scorer.output_weight"),
        ("paper", "locator.net.shift_join.shares.0", "locator.net.translation_fusion.projections.0"),
    ],
)
def test_model_key_is_renamed_by_parent_module(model_name, old_key, expected_key):
    assert migrate_model_keys({old_key: 1}, model_name, version=1) == {expected_key: 1}
    assert migrate_model_keys({old_key: 1}, model_name, version=2) == {old_key: 1}


def test_task_names_and_optimizer_keys_are_renamed():
    tensors = dict.fromkeys(["color outline/muon.12", "outline/inner.0.exp_avg", "heads/weight"])
    assert list(migrate_trainer_keys(tensors, version=1)) == [
        "color_contour/muon.12.momentum_buffer",
        "contour/base.0.exp_avg",
        "auxiliary_heads/weight",
    ]
    state = TrainingState(history=[HistoryEntry(40, 1.0, {"locator": 1.0, "registration": 2.0}, 0.5)])
    assert migrate_training_state(state, version=1).history[0].losses == {"locator": 1.0, "rgbd_registration": 2.0}


def test_loading_leaves_version_1_files_unchanged(trained_run, unfinished_run):
    original_files = read_files(trained_run) | read_files(unfinished_run)
    load_run(trained_run)
    load_unfinished_run(unfinished_run)
    assert read_files(trained_run) | read_files(unfinished_run) == original_files


@pytest.mark.parametrize("fixture_name", ["trained_run", "paper_run", "deep6dpose_run"])
def test_saving_weights_upgrades_finished_run(request, tmp_path, fixture_name):
    directory = shutil.copytree(request.getfixturevalue(fixture_name), tmp_path / "run")
    old_config = read_config(directory)
    run = load_run(directory)
    save_weights(run)
    new_config = read_config(directory)
    assert (old_config.pop("format_version"), new_config.pop("format_version")) == (1, 3)
    assert list(new_config.pop("widths").values()) == list(old_config.pop("widths").values())
    assert new_config.pop("recipe").items() >= old_config.pop("recipe").items()
    new_fields = {"noise_by_pixel": False, "family_representatives": [], "has_verifier": False, "has_polish": False}
    assert new_config == old_config | new_fields
    assert_tensors_equal(load_run(directory).model.state_dict(), run.model.state_dict())


@pytest.mark.parametrize("killed_before_config_rename", [False, True])
def test_saving_checkpoint_upgrades_unfinished_run(unfinished_run, killed_before_config_rename):
    old_config = (unfinished_run / "config.json").read_bytes()
    run, checkpoint = load_unfinished_run(unfinished_run)
    save_checkpoint(run, checkpoint)
    assert read_config(unfinished_run)["format_version"] == 3
    if killed_before_config_rename:
        (unfinished_run / "config.json").write_bytes(old_config)

    reloaded_run, reloaded_checkpoint = load_unfinished_run(unfinished_run)
    assert checkpoint.trainer_tensors
    assert reloaded_checkpoint.state == checkpoint.state
    assert_tensors_equal(reloaded_checkpoint.trainer_tensors, checkpoint.trainer_tensors)
    assert_tensors_equal(reloaded_run.model.state_dict(), run.model.state_dict())


def test_failed_checkpoint_write_leaves_version_1_files_unchanged(unfinished_run, monkeypatch):
    original_files = read_files(unfinished_run)
    run, checkpoint = load_unfinished_run(unfinished_run)
    write_bytes = Path.write_bytes

    def fail_on_tensor_file(path, content):
        if path.suffix == ".safetensors":
            raise OSError(errno.ENOSPC, "No space left on device")
        return write_bytes(path, content)

    monkeypatch.setattr(Path, "write_bytes", fail_on_tensor_file)
    with pytest.raises(OSError, match="No space"):
        save_checkpoint(run, checkpoint)
    assert read_files(unfinished_run) == original_files
