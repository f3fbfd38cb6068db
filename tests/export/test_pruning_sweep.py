from pathlib import Path
from types import SimpleNamespace

import msgspec
import pytest

from rscs6d import ParityError, QualityVerdict, sweep, validate
from rscs6d_export import pruning_sweep
from rscs6d_export.pruning_sweep import SweepResult, SweepVariant, find_baseline, plot_sweep, recommend_ratio
from rscs6d_training.validation import AccuracyCounts


def make_variant(ratio, median_ms, correct_count, false_pose_count):
    return SweepVariant(ratio, "", 1, median_ms, AccuracyCounts(300, 1000, correct_count, 1000, false_pose_count))


def test_recommends_fastest_variant_without_regression():
    variants = [
        make_variant(0, 10, 900, 2),
        make_variant(0.1, 9.9, 900, 2),
        make_variant(0.2, 11, 905, 2),
        make_variant(0.3, 8, 895, 3),
        make_variant(0.4, 7, 900, 30),
        make_variant(0.5, 6, 870, 2),
    ]
    assert [variant.list_regressions(variants[0]) for variant in variants] == [
        [],
        ["under 3% faster"],
        ["slower"],
        [],
        ["wrong more often"],
        ["less accurate"],
    ]
    assert recommend_ratio(variants) == 0.3
    assert recommend_ratio(variants[:3]) == 0
    assert len(plot_sweep(SweepResult("cpu", variants, 0.3, "")).axes) == 3


def test_ratio_that_fails_the_quality_gate_is_not_exported(trained_run, tmp_path, monkeypatch):
    exported_runs = []
    summary = SimpleNamespace(verdict=QualityVerdict("failed", (0.1, 0.9), "Failed.", ()))
    monkeypatch.setattr(pruning_sweep, "prune", lambda *_, **__: summary)
    monkeypatch.setattr(pruning_sweep, "export", lambda run, **_: exported_runs.append(run))
    bundles = pruning_sweep.export_pruned_bundles(trained_run, tmp_path, [0.5], minutes=1, steps=None, device="cpu")
    assert [bundle.ratio for bundle in bundles] == [0]
    assert exported_runs == [trained_run]


@pytest.mark.parametrize(
    ("backend", "expected_precisions", "expected_choice"),
    [("tensorrt", ["fp32", "fp32", "int8"], "int8"), ("cpu", ["fp32", "fp32"], "fp32")],
)
def test_gpu_sweep_measures_the_precisions_that_pass_parity(
    trained_run, tmp_path, monkeypatch, backend, expected_precisions, expected_choice
):
    """There is no GPU to measure, so the latencies are scripted."""
    latencies_ms = {"pruned-0": 10, "pruned-50": 7, "pruned-50-int8": 5}

    def export_bundle(_run, output, precision="fp32", **_):
        output.parent.mkdir(exist_ok=True)
        if precision == "fp16":
            raise ParityError("FP16 overflows")

    def prune_run(run, output, **_):
        output.symlink_to(run)
        return SimpleNamespace(verdict=SimpleNamespace(status="passed"))

    monkeypatch.setattr(pruning_sweep, "export", export_bundle)
    monkeypatch.setattr(pruning_sweep, "prune", prune_run)
    monkeypatch.setattr(pruning_sweep, "PoseEstimator", lambda path, name: SimpleNamespace(path=path, backend=name))
    monkeypatch.setattr(
        pruning_sweep, "_measure_latencies", lambda estimators, _: [latencies_ms[each.path.stem] for each in estimators]
    )
    monkeypatch.setattr(pruning_sweep, "_measure_accuracy", lambda *_: AccuracyCounts(300, 1000, 900, 1000, 2))
    result = sweep(trained_run, output=tmp_path / "sweep", ratios=[0.5], backend=backend)
    assert [variant.precision for variant in result.variants] == expected_precisions
    assert (result.recommended, result.recommended_precision) == (0.5, expected_choice)
    assert find_baseline(result.variants[-1], result.variants) == result.variants[-2]


@pytest.mark.slow
def test_sweep_measures_each_ratio(trained_run, tmp_path, monkeypatch):
    monkeypatch.setattr(pruning_sweep, "ACCURACY_FRAME_COUNT", 20)
    monkeypatch.setattr(pruning_sweep, "LATENCY_FRAME_COUNT", 3)
    fractions = []
    result = sweep(
        trained_run,
        output=tmp_path / "sweep",
        ratios=[0.2, 0.2],
        steps=40,
        backend="cpu",
        progress=lambda _, fraction: fractions.append(fraction),
    )
    unpruned, pruned = result.variants
    assert (unpruned.ratio, pruned.ratio) == (0, 0.2)
    assert fractions == [0, 0.5]
    assert pruned.parameters < unpruned.parameters
    assert pruned.accuracy.targets == unpruned.accuracy.targets
    for variant in result.variants:
        assert variant.median_ms > 0
        assert variant.accuracy.correct > 0
        assert validate(variant.bundle, backend="cpu").passed
    assert result.recommended == (0 if pruned.list_regressions(unpruned) else 0.2)
    assert msgspec.json.decode((tmp_path / "sweep" / "sweep.json").read_bytes(), type=SweepResult) == result
    assert Path(result.plot).read_bytes().startswith(b"\x89PNG")
