import shutil

import msgspec
import pytest
from scipy.stats import binom

from rscs6d import InputError, export
from rscs6d_export import exporter
from rscs6d_training.budget import Budget
from rscs6d_training.reporting.summary import read_verdict
from rscs6d_training.reporting.verdict import judge_quality
from rscs6d_training.runs.config import TrainingConfig
from rscs6d_training.validation import AccuracyCounts

CONFIG = TrainingConfig(budget=Budget(20, None), seed=0, learning_rate=0.01)


def judge_counts(wrong_count, accepted_count, **options):
    correct_count = accepted_count - wrong_count
    return judge_quality(
        AccuracyCounts(100, correct_count, correct_count, accepted_count, wrong_count), CONFIG, **options
    )


@pytest.mark.parametrize(
    ("wrong_count", "accepted_count", "expected_status"),
    [
        (2, 3, "failed"),
        (13, 303, "failed"),
        (7, 250, "failed"),
        (6, 250, "inconclusive"),
        (3, 250, "inconclusive"),
        (0, 0, "inconclusive"),
        (0, 367, "inconclusive"),
        (0, 368, "passed"),
        (3, 1000, "passed"),
    ],
)
def test_status_follows_the_confidence_interval(wrong_count, accepted_count, expected_status):
    verdict = judge_counts(wrong_count, accepted_count)
    assert verdict.status == expected_status
    assert (f"{wrong_count} of {accepted_count} accepted" if accepted_count else "No pose") in verdict.message
    assert bool(verdict.advice) == (expected_status != "passed")


@pytest.mark.parametrize("accepted_count", [3, 40, 250])
def test_model_at_the_limit_rarely_fails(accepted_count):
    first_failing_count = next(count for count in range(10) if judge_counts(count, accepted_count).status == "failed")
    assert binom.sf(first_failing_count - 1, accepted_count, 0.01) <= 0.025


def test_advice_names_the_options():
    advice = judge_counts(2, 3, symmetry_advice=["Pass --symmetry z:inf."], is_pruned=True).advice
    assert advice[:2] == ("Pass --symmetry z:inf.", "Lower `rscs6d prune --ratio`, or prune with --minutes 40 or more.")
    low_recall_verdict = judge_quality(AccuracyCounts(500, 1000, 500, 500, 0), CONFIG)
    assert low_recall_verdict.status == "passed"
    assert "Only 500 of 1000" in low_recall_verdict.advice[0]


def test_export_refuses_only_a_failed_verdict(trained_run, tmp_path, monkeypatch, caplog):
    def interrupt_export(run):
        raise InterruptedError

    monkeypatch.setattr(exporter, "_record_parity_references", interrupt_export)
    run_directory = shutil.copytree(trained_run, tmp_path / "run")
    summary_path = run_directory / "summary.json"
    output_path = tmp_path / "part.rscs6d"

    summary_path.write_bytes(msgspec.json.encode({"verdict": judge_counts(2, 3)}))
    with pytest.raises(InputError, match=r"2 of 3 accepted.*--minutes 40.*--ignore-verdict"):
        export(run_directory, output=output_path)
    assert list(tmp_path.iterdir()) == [run_directory]
    with pytest.raises(InterruptedError):
        export(run_directory, output=output_path, ignore_verdict=True)
    assert "2 of 3 accepted" in caplog.text

    version_1_summary = {"held_out": AccuracyCounts(8, 9, 1, 3, 2)}
    for summary in (version_1_summary, {"verdict": judge_counts(3, 250)}):
        summary_path.write_bytes(msgspec.json.encode(summary))
        with pytest.raises(InterruptedError):
            export(run_directory, output=output_path)


def test_truncated_summary_is_an_error(tmp_path):
    (tmp_path / "summary.json").write_bytes(msgspec.json.encode({"verdict": judge_counts(2, 3)})[:-9])
    with pytest.raises(InputError, match="corrupt"):
        read_verdict(tmp_path)
