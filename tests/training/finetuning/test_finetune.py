import json
import shutil

import pytest
import torch

from rscs6d import InputError, RecordingCounts, finetune_run, prune, train, write_snapshot
from rscs6d.cli import main
from rscs6d_training.finetuning.comparison import list_regressions
from rscs6d_training.runs.storage import load_run
from rscs6d_training.validation import AccuracyCounts


def has_same_weights(first_directory, second_directory):
    first, second = (load_run(directory).model.state_dict() for directory in (first_directory, second_directory))
    return all(torch.equal(first[key], second[key]) for key in first)


@pytest.mark.slow
def test_interrupted_finetuning_resumes_and_its_run_can_be_pruned(trained_run, labeled_video, empty_video, tmp_path):
    def interrupt_training(description, fraction):
        if description == "Training, step 1":
            raise KeyboardInterrupt

    output = tmp_path / "cell"
    frames = [frame for frame, _ in labeled_video]
    with pytest.raises(KeyboardInterrupt):
        finetune_run(trained_run, frames, output=output, empty=empty_video, steps=2, progress=interrupt_training)
    with pytest.raises(InputError, match="no run at"):
        load_run(output)
    with pytest.raises(InputError, match="rscs6d finetune --resume"):
        train(output=output, resume=True)

    summary = finetune_run(output=output, resume=True)
    assert summary.outcome == "updated"
    assert list(summary.model_labels.values()) == [6]
    assert summary.before == summary.after == RecordingCounts(frames=3, labels=2, found=2, accepted=2, wrong=0)
    assert not has_same_weights(output, trained_run)
    assert len(list((output / "model_labels").iterdir())) == 6

    moved_output = shutil.move(output, tmp_path / "moved")
    prune(moved_output, output=tmp_path / "pruned", steps=1)
    assert (tmp_path / "pruned/recording/labels.json").is_file()


@pytest.mark.slow
def test_degraded_model_is_discarded(trained_run, labeled_video, tmp_path, monkeypatch):
    monkeypatch.setattr("rscs6d_training.finetuning.finetune.LEARNING_RATE", 4)
    summary = finetune_run(trained_run, [frame for frame, _ in labeled_video], output=tmp_path / "cell", steps=2)
    assert summary.outcome == "worse"
    assert summary.after.found < summary.before.found
    assert has_same_weights(tmp_path / "cell", trained_run)


@pytest.mark.slow
def test_recording_without_the_part_keeps_the_model_and_says_so(trained_run, empty_video, tmp_path, capsys):
    for index, frame in enumerate(empty_video):
        write_snapshot(frame, tmp_path / "take" / f"{index}.npz")
    arguments = ["finetune", str(trained_run), "--source", str(tmp_path / "take"), "-o", str(tmp_path / "cell")]
    assert main([*arguments, "--json"]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert summary["outcome"] == "no_labels"
    assert summary["message"].startswith("No pose was learned")
    assert has_same_weights(tmp_path / "cell", trained_run)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"source": None}, "Pass a run and --source"),
        ({"source": []}, "has 0 frames, but needs at least 5"),
        ({"source": [], "frames": 0}, "frames must be at least 5, got 0"),
        ({"source": "absent.db3"}, "does not exist"),
        ({"resume": True}, "nothing to resume"),
    ],
)
def test_invalid_input_creates_no_output(trained_run, tmp_path, options, expected_message):
    with pytest.raises(InputError, match=expected_message):
        finetune_run(trained_run, output=tmp_path / "cell", **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("found_count", "wrong_count", "rendered_correct_count", "rendered_wrong_count", "expected_regressions"),
    [
        (9, 0, 77, 2, []),
        (7, 0, 80, 1, ["finds fewer labels in the recording"]),
        (10, 1, 80, 1, ["accepts more wrong poses in the recording"]),
        (10, 0, 50, 9, ["misses more parts in renders", "accepts more wrong poses in renders"]),
    ],
)
def test_regressions(found_count, wrong_count, rendered_correct_count, rendered_wrong_count, expected_regressions):
    before = RecordingCounts(frames=10, labels=10, found=8, accepted=8, wrong=0)
    after = RecordingCounts(10, 10, found_count, found_count + wrong_count, wrong_count)
    rendered_before = AccuracyCounts(frames=50, targets=100, correct=80, accepted=81, false_poses=1)
    rendered_after = AccuracyCounts(50, 100, rendered_correct_count, 90, rendered_wrong_count)
    assert list_regressions(before, after, rendered_before, rendered_after) == expected_regressions
