"""The self-contained HTML report of a finished run."""

import io
from base64 import b64encode
from collections.abc import Sequence
from html import escape

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rscs6d_runtime.image_io import encode_jpeg
from rscs6d_runtime.object_info import ObjectInfo
from rscs6d_scenes.datasets.bop import MM_PER_METER
from rscs6d_scenes.evaluation.error_statistics import TABLE_COLUMNS
from rscs6d_scenes.evaluation.mistakes import draw_mistake_crop
from rscs6d_scenes.evaluation.tolerance import Tolerance

from ..runs.checkpoint import HistoryEntry
from ..runs.run import Run
from ..validation import MIN_TARGET_VISIBILITY, ValidationResult, WorstCase
from .summary import TrainingSummary

FIGURE_SIZE_INCHES = (10.5, 3)
BIN_COUNT = 5

PAGE_TEMPLATE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width"><title>{title}</title>
<style>
body {{ font: 16px/1.5 system-ui, sans-serif; max-width: 64rem; margin: 2rem auto; padding: 0 1rem; color: #222 }}
img {{ max-width: 100% }} td, th {{ padding-right: 1.5rem; text-align: left }} caption {{ text-align: left }}
.errors {{ margin-bottom: 1rem; font-variant-numeric: tabular-nums }} .errors :is(td, th[scope]) {{ text-align: right }}
.cases {{ display: grid; grid-template-columns: repeat(auto-fill, minmax(17rem, 1fr)); gap: 1rem }}
figure {{ margin: 0 }} figcaption {{ font-size: 0.85rem }}
.verdict {{ border-left: 6px solid; padding: 0.1rem 1rem; background: #f5f5f5 }}
.passed {{ border-color: #1a7f37 }} .inconclusive {{ border-color: #bf8700 }} .failed {{ border-color: #cf222e }}
</style>
<h1>{title}</h1>
<div class="verdict {status}"><p><strong>{verdict}</strong></p><ul>{advice}</ul></div>
<p><strong>{accuracy}</strong>, on {frame_count} held-out frames{depth_note}, counting the instances that are at least
{min_visibility:.0%} visible. A pose is accepted at a score of at least <strong>{min_score:g}</strong>, and is correct
at <strong>{tolerance}</strong>. ADD is the mean distance of the surface points from their true positions.
Renders differ from your camera's images, so also evaluate on real frames.</p>
<table><tr><th>Id<th>Name<th>Size<th>Symmetry<th>Trained distance<th>ADD limit</tr>{object_rows}</table>
<h2>Errors</h2>
<p>Along the camera's axes (x right, y down, z forward), at the center of the object and at its nearest symmetry.
Gross errors, which exceed both the tolerance and 0.1 of the diameter, are counted above and excluded here.</p>
{error_tables}
<h2>Training</h2>{history_figure}
<h2>Held-out frames</h2>{validation_figure}
<h2>Worst cases</h2>
<p>Wrong poses first, then the most visible missed instances. The ground truth is green and the estimate is magenta.</p>
<div class="cases">{worst_cases}</div>
<h2>Training data</h2>{preview_grid}
</html>
"""


def render_html_report(run: Run, summary: TrainingSummary, result: ValidationResult, preview_grid: np.ndarray) -> str:
    """Render the report, with all images embedded."""
    return PAGE_TEMPLATE.format(
        title=escape(f"rscs6d run {run.directory.name}"),
        status=summary.verdict.status,
        verdict=escape(summary.verdict.message),
        advice="".join(f"<li>{escape(advice)}" for advice in summary.verdict.advice),
        accuracy=summary.held_out,
        frame_count=result.frame_count,
        depth_note="" if summary.min_color_score is None else " without depth",
        min_visibility=MIN_TARGET_VISIBILITY,
        min_score=summary.min_score if summary.min_color_score is None else summary.min_color_score,
        tolerance=escape(str(summary.tolerance)),
        object_rows="".join(_format_object_row(info, summary.tolerance) for info in run.config.objects),
        error_tables="".join(_format_error_table(info, result) for info in run.config.objects),
        history_figure=_embed_figure(_plot_history(summary.history), "Losses and accuracy over time"),
        validation_figure=_embed_figure(
            _plot_validation(result), "Recall by distance and visibility, and score calibration"
        ),
        worst_cases="".join(map(_format_worst_case, result.worst_cases)) or "None.",
        preview_grid=_embed_rgb(preview_grid, "Rendered color and depth"),
    )


def _format_object_row(info: ObjectInfo, tolerance: Tolerance) -> str:
    size_text = " × ".join(f"{length * 1000:.0f}" for length in info.size) + " mm"
    distance_text = f"{info.distance[0]:.2f} to {info.distance[1]:.2f} m"
    limit_text = f"{tolerance.compute_add_limit(info.diameter) * MM_PER_METER:.1f} mm"
    cells = (info.id, info.name, size_text, info.symmetry, distance_text, limit_text)
    return "<tr>" + "".join(f"<td>{escape(str(cell))}" for cell in cells)


def _format_error_table(info: ObjectInfo, result: ValidationResult) -> str:
    errors = result.summarize_errors(info.id)
    if errors is None:
        return f"<p>{escape(info.name)}: no pose to measure.</p>"
    header = "<tr><td>" + "".join(f'<th scope="col">{heading}' for heading in TABLE_COLUMNS)
    rows = "".join(f"<tr><th>{label}<td>{'<td>'.join(values)}" for label, *values in errors.format_rows())
    return (
        f'<table class="errors"><caption>{escape(info.name)}, {errors.pose_count} poses</caption>{header}{rows}</table>'
    )


def _format_worst_case(case: WorstCase) -> str:
    image = _embed_rgb(draw_mistake_crop(case.frame, case.mistake), "The estimate and the ground truth")
    return f"<figure>{image}<figcaption>{escape(case.mistake.description)}</figcaption></figure>"


def _plot_history(history: Sequence[HistoryEntry]) -> Figure:
    figure = Figure(FIGURE_SIZE_INCHES, layout="constrained")
    loss_axes, accuracy_axes = figure.subplots(1, 2)
    minutes = [entry.seconds / 60 for entry in history]
    for task_name in history[-1].losses:
        loss_axes.plot(minutes, [entry.losses[task_name] for entry in history], marker=".", label=task_name)
    loss_axes.set(xlabel="minutes", title="Loss", ylim=0)
    loss_axes.legend()
    accuracy_axes.plot(minutes, [entry.accuracy for entry in history], marker=".")
    accuracy_axes.set(xlabel="minutes", title="Accuracy on held-out object crops", ylim=(0, 1.02))
    return figure


def _plot_validation(result: ValidationResult) -> Figure:
    figure = Figure(FIGURE_SIZE_INCHES, layout="constrained")
    distance_axes, visibility_axes, score_axes = figure.subplots(1, 3)

    by_distance = [(target.distance, target.found) for target in result.list_visible_targets()]
    _plot_success_rates(distance_axes, by_distance, max((distance for distance, _ in by_distance), default=1))
    distance_axes.set(xlabel="distance in diameters", title="Recall by distance")

    _plot_success_rates(visibility_axes, [(target.visible_fraction, target.found) for target in result.targets], 1)
    visibility_axes.set(xlabel="visible fraction", title="Recall by visibility")

    _plot_success_rates(score_axes, [(prediction.score, prediction.correct) for prediction in result.predictions], 1)
    score_axes.plot([0, 1], [0, 1], "k:")
    score_axes.set(xlabel="score", title="Precision by score")
    return figure


def _plot_success_rates(axes: Axes, samples: Sequence[tuple[float, bool]], max_value: float) -> None:
    """Bin (value, success) samples by value, and plot each bin's success rate, labeled with its counts."""
    values, successes = np.array(samples, float).reshape(-1, 2).T
    bin_edges = np.linspace(0, max_value, BIN_COUNT + 1)
    total_counts = np.histogram(values, bin_edges)[0]
    success_counts = np.histogram(values, bin_edges, weights=successes)[0]
    rates = success_counts / np.maximum(total_counts, 1)
    bars = axes.bar(bin_edges[:-1], rates, width=0.94 * np.diff(bin_edges), align="edge")
    labels = [f"{count:.0f}/{total}" for count, total in zip(success_counts, total_counts, strict=True)]
    axes.bar_label(bars, labels, fontsize=8)
    axes.set_ylim(0, 1.1)


def _embed_figure(figure: Figure, alt_text: str) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png")
    return _embed_image(buffer.getvalue(), "png", alt_text)


def _embed_rgb(rgb: np.ndarray, alt_text: str) -> str:
    return _embed_image(encode_jpeg(rgb), "jpeg", alt_text)


def _embed_image(content: bytes, image_format: str, alt_text: str) -> str:
    return f'<img alt="{alt_text}" src="data:image/{image_format};base64,{b64encode(content).decode()}">'
