"""The server's Prometheus metrics."""

from collections.abc import Callable, Sequence
from typing import Literal, get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest

from .status import CellStatus

Stage = Literal["capture", "estimate", "plan"]

_DURATION_BUCKETS_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5)


class CellMetrics:
    """The metrics of one server. No label takes its value from a request, so the number of series is fixed."""

    def __init__(self, version: str, bundle_ids: Sequence[str], is_camera_available: Callable[[], bool]) -> None:
        registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        responses = Counter("rscs6d_responses", "Responses by status.", ["status"], registry=registry)
        self._response_counters = {status.label: responses.labels(status.label) for status in CellStatus}
        durations = Histogram(
            "rscs6d_stage_duration_seconds",
            "The duration of each stage of a request.",
            ["stage"],
            buckets=_DURATION_BUCKETS_SECONDS,
            registry=registry,
        )
        self._histograms = {stage: durations.labels(stage) for stage in get_args(Stage)}
        camera_up = Gauge("rscs6d_camera_up", "Whether the most recent camera read succeeded.", registry=registry)
        camera_up.set_function(is_camera_available)
        bundle_info = Gauge("rscs6d_bundle_info", "The loaded bundles.", ["bundle_id", "version"], registry=registry)
        for bundle_id in bundle_ids:
            bundle_info.labels(bundle_id, version).set(1)
        self._registry = registry

    def count_response(self, status_label: str) -> None:
        """Count one response."""
        self._response_counters[status_label].inc()

    def record_duration(self, stage: Stage, seconds: float) -> None:
        """Add one observation to the histogram of `stage`."""
        self._histograms[stage].observe(seconds)

    def get_response_counts(self) -> dict[str, int]:
        """Return the number of responses of each status that has occurred."""
        counts = {
            label: int(self._registry.get_sample_value("rscs6d_responses_total", {"status": label}) or 0)
            for label in self._response_counters
        }
        return {label: count for label, count in counts.items() if count}

    def encode_text(self) -> bytes:
        """Encode all metrics in Prometheus's text format, version 0.0.4."""
        return generate_latest(self._registry)
