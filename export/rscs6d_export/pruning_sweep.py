"""Comparison of the latency and accuracy of one run at several pruning ratios and precisions."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
from matplotlib.figure import Figure

from rscs6d_runtime.atomic_io import PathLike, replace_atomically, require_new_path
from rscs6d_runtime.backends.factory import BackendName
from rscs6d_runtime.diagnostics.latency import measure_latency
from rscs6d_runtime.errors import ParityError
from rscs6d_runtime.estimation.estimator import Estimator, PoseEstimator
from rscs6d_runtime.progress import ProgressCallback, ignore_progress
from rscs6d_training.devices import DeviceName
from rscs6d_training.rng_streams import RngStream
from rscs6d_training.runs.run import Run
from rscs6d_training.runs.storage import load_run
from rscs6d_training.validation import AccuracyCounts, validate_estimator

from .exporter import export
from .pruning import prune, validate_ratios
from .tolerances import Precision
from .torch_reference import render_run_frames

DEFAULT_RATIOS = (0.2, 0.3, 0.4, 0.5)
ACCURACY_FRAME_COUNT = 300
LATENCY_FRAME_COUNT = 20
LATENCY_ROUND_COUNT = 5
MIN_LATENCY_REDUCTION = 0.03
"""The fraction by which a pruned or reduced-precision model must be faster to be recommended."""
GPU_BACKENDS = ("tensorrt", "cuda")
"""The backends that compute in `REDUCED_PRECISIONS`. The others convert them to FP32, which can only be slower."""
REDUCED_PRECISIONS: tuple[Precision, ...] = ("fp16", "int8")

_logger = logging.getLogger(__name__)


class PrunedBundle(NamedTuple):
    """The bundle of one pruning ratio and precision."""

    ratio: float
    parameter_count: int
    path: Path
    run_directory: Path
    precision: Precision = "fp32"


class SweepVariant(msgspec.Struct, frozen=True):
    """The measurements of one pruning ratio and precision."""

    ratio: float
    bundle: str
    parameters: int
    """The number of parameters in the networks."""
    median_ms: float
    accuracy: AccuracyCounts
    precision: Precision = "fp32"

    def list_regressions(self, baseline: "SweepVariant") -> list[str]:
        """List the respects in which this variant does not improve on `baseline`."""
        regressions = []
        if self.median_ms > baseline.median_ms:
            regressions.append("slower")
        elif self != baseline and self.median_ms > (1 - MIN_LATENCY_REDUCTION) * baseline.median_ms:
            regressions.append(f"under {MIN_LATENCY_REDUCTION:.0%} faster")
        return regressions + self.accuracy.list_regressions(baseline.accuracy)


class SweepResult(msgspec.Struct, frozen=True):
    """The result of `sweep`."""

    backend: str
    variants: list[SweepVariant]
    """The unpruned model is first. A variant that failed the quality gate or the parity gate is omitted."""
    recommended: float
    """The ratio of the fastest variant without a regression, which is 0 if that is the unpruned model."""
    plot: str
    """The plot's path."""
    recommended_precision: Precision = "fp32"
    """The fastest precision of that ratio without a regression. Only a GPU backend is tested with FP16 and INT8."""


def sweep(
    run: PathLike,
    *,
    output: PathLike,
    ratios: Sequence[float] = DEFAULT_RATIOS,
    minutes: float | None = None,
    steps: int | None = None,
    device: DeviceName = "auto",
    backend: BackendName = "auto",
    progress: ProgressCallback | None = None,
) -> SweepResult:
    """Prune, fine-tune and export at each ratio, measure every bundle on the same renders, and recommend a ratio.

    On a GPU backend, the recommended ratio is then also exported and measured in FP16 and INT8.

    Args:
        run: A finished run, which is not modified.
        output: A new directory for the runs, the bundles, the table and the plot.
        ratios: The fractions of the prunable channels to remove. Default: 0.2,0.3,0.4,0.5.
        minutes: The wall-clock budget for each ratio. Default: 5.
        steps: A budget in training steps instead.
        device: The device that trains the networks.
        backend: The backend that the bundles are measured on. The latencies apply only to this machine.
        progress: Called with a description of the current step and the completed fraction.
    """
    output_directory = require_new_path(output)
    source_run = load_run(run)
    ratios = validate_ratios(ratios)
    bundles = list(
        export_pruned_bundles(
            Path(run), output_directory, ratios, minutes=minutes, steps=steps, device=device, progress=progress
        )
    )
    backend_name, variants = _measure_variants(bundles, source_run, backend)
    ratio = recommend_ratio(variants)
    precision: Precision = "fp32"
    if backend_name in GPU_BACKENDS:
        fp32_bundle = next(bundle for bundle in bundles if bundle.ratio == ratio)
        # The FP32 bundle is measured again, because only interleaved latencies are comparable.
        _, precision_variants = _measure_variants([fp32_bundle, *_export_precisions(fp32_bundle)], source_run, backend)
        precision = _select_fastest_variant(precision_variants).precision
        variants += precision_variants[1:]
    result = SweepResult(backend_name, variants, ratio, str(output_directory / "sweep.png"), precision)
    with replace_atomically(output_directory / "sweep.json") as json_path, replace_atomically(result.plot) as plot_path:
        json_path.write_bytes(msgspec.json.format(msgspec.json.encode(result)))
        plot_sweep(result).savefig(plot_path)
    return result


def export_pruned_bundles(
    run_directory: Path,
    output_directory: Path,
    ratios: Sequence[float],
    *,
    minutes: float | None,
    steps: int | None,
    device: DeviceName,
    ignore_verdict: bool = False,
    progress: ProgressCallback | None = None,
) -> Iterator[PrunedBundle]:
    """Export the unpruned run as ratio 0, and then prune and export it at each of `ratios`.

    A pruned run that fails the quality gate is skipped, unless `ignore_verdict` is true.
    """
    report_progress = progress or ignore_progress
    for index, ratio in enumerate((0, *ratios)):
        report_progress(f"Ratio {ratio:g}", index / (len(ratios) + 1))
        name = f"pruned-{100 * ratio:g}"
        variant_directory = output_directory / name if ratio else run_directory
        if ratio:
            summary = prune(
                run_directory, output=variant_directory, ratio=ratio, minutes=minutes, steps=steps, device=device
            )
            if summary.verdict.status == "failed" and not ignore_verdict:
                _logger.warning("Skipping ratio %g. %s", ratio, summary.verdict.message)
                continue
        bundle_path = output_directory / f"{name}.rscs6d"
        export(variant_directory, output=bundle_path, ignore_verdict=ignore_verdict)
        parameter_count = load_run(variant_directory).model.count_network_parameters()
        yield PrunedBundle(ratio, parameter_count, bundle_path, variant_directory)


def recommend_ratio(variants: Sequence[SweepVariant]) -> float:
    """Return the ratio of the fastest variant that has no regression from the first, unpruned one."""
    return _select_fastest_variant(variants).ratio


def find_baseline(variant: SweepVariant, variants: Sequence[SweepVariant]) -> SweepVariant:
    """Return the variant that `variant` must improve on: the unpruned one, or its own ratio in FP32."""
    ratio = 0 if variant.precision == "fp32" else variant.ratio
    return next(other for other in variants if (other.ratio, other.precision) == (ratio, "fp32"))


def plot_sweep(result: SweepResult) -> Figure:
    """Plot the parameter count, latency and recall in FP32 against the pruning ratio."""
    variants = [variant for variant in result.variants if variant.precision == "fp32"]
    curves = {
        "Parameters, millions": [variant.parameters / 1e6 for variant in variants],
        f"Latency on {result.backend}, ms": [variant.median_ms for variant in variants],
        "Correct on renders, %": [
            100 * variant.accuracy.correct / max(variant.accuracy.targets, 1) for variant in variants
        ],
    }
    figure = Figure((10.5, 3), layout="constrained")
    for axes, (title, values) in zip(figure.subplots(1, len(curves)), curves.items(), strict=True):
        axes.plot([variant.ratio for variant in variants], values, marker="o")
        axes.axvline(result.recommended, color="green", linestyle=":")
        axes.set(title=title, xlabel="pruning ratio (dotted: recommended)")
    return figure


def _select_fastest_variant(variants: Sequence[SweepVariant]) -> SweepVariant:
    acceptable_variants = [variant for variant in variants if not variant.list_regressions(variants[0])]
    return min(acceptable_variants, key=lambda variant: variant.median_ms)


def _export_precisions(fp32_bundle: PrunedBundle) -> Iterator[PrunedBundle]:
    """Export the run of `fp32_bundle` in each of `REDUCED_PRECISIONS` that passes the parity gate."""
    for precision in REDUCED_PRECISIONS:
        path = fp32_bundle.path.with_stem(f"{fp32_bundle.path.stem}-{precision}")
        try:
            export(fp32_bundle.run_directory, output=path, precision=precision)
        except ParityError as error:
            _logger.warning("Skipping %s. %s", precision, error)
        else:
            yield fp32_bundle._replace(path=path, precision=precision)


def _measure_variants(
    bundles: Sequence[PrunedBundle], run: Run, backend: BackendName
) -> tuple[str, list[SweepVariant]]:
    """Return the name of the backend that `backend` selects, and the measurements of each bundle on it."""
    estimators = [PoseEstimator(bundle.path, backend) for bundle in bundles]
    latencies_ms = _measure_latencies(estimators, run)
    accuracies = [_measure_accuracy(estimator, run) for estimator in estimators]
    return estimators[0].backend, [
        SweepVariant(bundle.ratio, str(bundle.path), bundle.parameter_count, latency_ms, accuracy, bundle.precision)
        for bundle, latency_ms, accuracy in zip(bundles, latencies_ms, accuracies, strict=True)
    ]


def _measure_latencies(estimators: Sequence[Estimator], run: Run) -> list[float]:
    """Return each estimator's median latency in ms. Rounds are interleaved, so that a load spike biases none."""
    frames = [frame for frame, _ in render_run_frames(run, RngStream.PRUNING_SWEEP, LATENCY_FRAME_COUNT)]
    rounds = [
        [measure_latency(estimator, frames, len(frames)).median_ms for estimator in estimators]
        for _ in range(LATENCY_ROUND_COUNT)
    ]
    return np.median(rounds, axis=0).tolist()


def _measure_accuracy(estimator: Estimator, run: Run) -> AccuracyCounts:
    frames = render_run_frames(run, RngStream.PRUNING_SWEEP, ACCURACY_FRAME_COUNT)
    return validate_estimator(estimator, run.target_objects, frames, run.config.training.tolerance).count_accuracy()
