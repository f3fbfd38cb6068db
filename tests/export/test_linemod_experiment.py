from dataclasses import replace
from importlib import import_module

import msgspec
import pytest

from rscs6d import InputError, linemod
from rscs6d_export import linemod_experiment, pruning_sweep
from rscs6d_training.runs.storage import load_run, save_weights
from tests.support.linemod_datasets import write_linemod

pytestmark = pytest.mark.slow

IMAGE_COUNT = 40
SCENE_COUNT = 10
"""Without refinement, the stored model is correct in only some scenes."""


@pytest.fixture(scope="module")
def dataset_directory(paper_run, tmp_path_factory):
    """The demo bracket as LINEMOD's object 1, the ape."""
    (target,) = load_run(paper_run).target_objects
    bop_directory, _ = write_linemod(tmp_path_factory.mktemp("linemod"), target, IMAGE_COUNT, SCENE_COUNT)
    return bop_directory


def test_linemod_trains_exports_and_evaluates_each_ratio(dataset_directory, paper_run, tmp_path, monkeypatch):
    """Training and pruning run for a few steps, and their weights are then replaced by those of a trained model."""
    train_module = import_module("rscs6d_training.train")
    prune = pruning_sweep.prune
    pruning_options = []

    def restore_trained_weights(run_directory):
        save_weights(replace(load_run(run_directory), model=load_run(paper_run).model))

    def train_briefly(**options):
        train_module.train(**options)
        restore_trained_weights(options["output"])

    def prune_briefly(run_directory, **options):
        pruning_options.append(options)
        summary = prune(run_directory, **options)
        restore_trained_weights(options["output"])
        return summary

    monkeypatch.setattr(train_module, "create_model", lambda *_, **__: load_run(paper_run).model.train())
    monkeypatch.setattr("rscs6d_export.pruning.prune_channels", lambda model, ratio: None)
    monkeypatch.setattr(linemod_experiment, "train", train_briefly)
    monkeypatch.setattr(pruning_sweep, "prune", prune_briefly)
    monkeypatch.setattr(linemod_experiment, "LATENCY_RUN_COUNT", 2)
    result = linemod(dataset_directory, output=tmp_path / "experiment", ratios=[0.3], steps=5, device="cpu")

    (ape,) = result.objects
    assert (ape.id, ape.name, ape.size) == (1, "ape", "reduced")
    assert (len(ape.training_images), ape.test_images) == (6, 34)
    assert ape.recipe.real_dataset.fraction == 1
    assert [(options["ratio"], options["steps"]) for options in pruning_options] == [(0.3, 2)]
    assert [cell.ratio for cell in ape.cells] == [0, 0.3]
    for cell in ape.cells:
        assert 0 < cell.add_or_s <= 1
        assert cell.frames_per_second > 0
        assert cell.parameters == load_run(paper_run).model.count_network_parameters()
    stored_result = (tmp_path / "experiment" / "results.json").read_bytes()
    assert msgspec.json.decode(stored_result, type=linemod_experiment.LinemodResult) == result


def test_missing_object_is_rejected(dataset_directory, tmp_path):
    with pytest.raises(InputError, match=r"objects \[5\]. Choose from \[1\]"):
        linemod(dataset_directory, output=tmp_path / "experiment", objects=[5])
    assert not list(tmp_path.iterdir())
