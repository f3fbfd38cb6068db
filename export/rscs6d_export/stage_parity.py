"""Comparison of each stage of a bundle with torch on torch's own inputs, which localizes a divergence."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import msgspec
import numpy as np
import onnx
from polygraphy.comparator import IterationResult, SimpleCompareFunc
from polygraphy.logger import G_LOGGER

from rscs6d_models.architectures.stages import Stage
from rscs6d_runtime.backends.factory import create_backend
from rscs6d_runtime.bundle import tensor_names as names
from rscs6d_runtime.bundle.archive import Bundle
from rscs6d_runtime.diagnostics.parity import StageParity

from .fp16 import find_overflowing_tensor
from .onnx_editing import create_tensor_spec, expose_tensors
from .tolerances import STAGE_TOLERANCES
from .torch_reference import StageCall

TensorPair = tuple[np.ndarray, np.ndarray]
"""Torch's and the bundle's value of one output in one call."""

SCORE_ERROR_DIVISOR = 30
"""Scores amplify rounding errors, so their limit is this many times higher."""
INFORMATION_ERROR_DIVISOR = 1e4
"""The typical magnitude of an information matrix's elements."""
ERROR_DIVISORS = {
    names.DETECTOR_LOGITS: 1,
    names.SEGMENTATION_MAP: 1,
    names.FEATURE_MAP: 1,
    names.MASK_LOGITS: 1,
    names.HYPOTHESIS_FEATURES: 1,
    names.POSES: 1,
    names.POSE_LOGITS: SCORE_ERROR_DIVISOR,
    names.RANKING_SCORES: SCORE_ERROR_DIVISOR,
    names.INFORMATION_MATRICES: INFORMATION_ERROR_DIVISOR,
}
"""The tensors that are compared element-wise, because their row order is stable, and the divisor of each error."""
MASK_TENSORS = (names.DETECTOR_LOGITS, names.SEGMENTATION_MAP, names.MASK_LOGITS)
OVERFLOW_CALL_COUNT = 8
"""The number of calls per stage that are checked for FP16 overflow."""


class StageComparator:
    """Accumulates the outputs of torch and a bundle one frame at a time, because each call holds its whole frame.

    Args:
        bundle: The bundle under test.
        stages: The torch stages, by name.
        backend_name: The backend that runs the bundle.
    """

    def __init__(self, bundle: Bundle, stages: Mapping[str, Stage], backend_name: str) -> None:
        self._bundle = bundle
        self._stages = stages
        self._backend = create_backend(_expose_debug_outputs(bundle, stages), backend_name)
        self._output_pairs: dict[str, dict[str, list[TensorPair]]] = defaultdict(lambda: defaultdict(list))
        self._overflow_calls: dict[str, list[StageCall]] = defaultdict(list)

    def replay_calls(self, calls: Iterable[StageCall]) -> None:
        """Run the bundle on the inputs of each of torch's `calls`, and store both outputs."""
        for call in calls:
            self._backend.load_frame(call.frame_inputs)
            for name, values in self._backend.run_stage(call.stage, call.stage_inputs).items():
                if name in ERROR_DIVISORS or name == names.KEYPOINTS:
                    self._output_pairs[call.stage][name].append((call.outputs[name], values))
            if len(self._overflow_calls[call.stage]) < OVERFLOW_CALL_COUNT:
                self._overflow_calls[call.stage].append(call)

    def compute_results(self) -> tuple[StageParity, ...]:
        """Return the result of each stage that was called, in execution order."""
        called_stages = [stage for stage in self._bundle.manifest.stages if stage in self._output_pairs]
        return tuple(map(self._evaluate_stage, called_stages))

    def _evaluate_stage(self, stage: str) -> StageParity:
        pairs = self._output_pairs[stage]
        precision = self._bundle.manifest.precision if self._stages[stage].supports_reduced_precision else "fp32"
        tolerances = STAGE_TOLERANCES[precision]
        overflow_inputs = (call.graph_inputs for call in self._overflow_calls[stage])
        overflowing_tensor = find_overflowing_tensor(self._bundle.graphs[stage], overflow_inputs)
        mask_iou = _compute_mask_iou([pair for name in MASK_TENSORS for pair in pairs[name]])
        keypoint_overlap = _compute_keypoint_overlap(pairs[names.KEYPOINTS])
        tensor_errors, tensor_failures = _compare_tensors(pairs, tolerances.max_tensor_error)
        failures = (
            *([f"FP16 overflows at {overflowing_tensor}"] if overflowing_tensor else []),
            *_check_minimum("mask IoU", mask_iou, tolerances.min_mask_iou),
            *_check_minimum("keypoint overlap", keypoint_overlap, tolerances.min_keypoint_overlap),
            *tensor_failures,
        )
        return StageParity(stage, failures, mask_iou, keypoint_overlap, tensor_errors)


def _check_minimum(metric: str, value: float | None, minimum: float) -> list[str]:
    if value is None or value >= minimum:
        return []
    return [f"the {metric} is {value:.3f}, below the limit of {minimum}"]


def _compute_mask_iou(logit_pairs: Iterable[TensorPair]) -> float | None:
    intersection = 0
    union = 0
    for pair in logit_pairs:
        expected, actual = map(_convert_to_labels, pair)
        intersection += int(np.sum((expected == actual) & (expected > 0)))
        union += int(np.sum((expected > 0) | (actual > 0)))
    return intersection / union if union else None


def _convert_to_labels(logits: np.ndarray) -> np.ndarray:
    """Convert (b, classes, h, w) logits with the background first, or (b, 1, h, w) binary logits, to (b, h, w)."""
    return logits.argmax(1) if logits.shape[1] > 1 else logits[:, 0] > 0


def _compute_keypoint_overlap(index_pairs: Iterable[TensorPair]) -> float | None:
    """Return the mean fraction of a candidate's keypoints in torch that the bundle also selects."""
    overlaps = [
        np.isin(expected, actual).mean() for pair in index_pairs for expected, actual in zip(*pair, strict=True)
    ]
    return float(np.mean(overlaps)) if overlaps else None


def _compare_tensors(pairs: Mapping[str, Sequence[TensorPair]], max_error: float) -> tuple[dict[str, float], list[str]]:
    """Return each tensor's scaled median absolute error, and a message for each that exceeds `max_error`."""
    expected = {}
    actual = {}
    for name, divisor in ERROR_DIVISORS.items():
        if pairs.get(name):
            expected[name] = np.concatenate([values.ravel() / divisor for values, _ in pairs[name]])
            actual[name] = np.concatenate([values.ravel() / divisor for _, values in pairs[name]])
    with G_LOGGER.verbosity(G_LOGGER.CRITICAL):
        compare_outputs = SimpleCompareFunc(atol=max_error, rtol=0, check_error_stat="median")
        results = compare_outputs(IterationResult(expected), IterationResult(actual))
    errors = {name: float(result.median_absdiff) for name, result in results.items()}
    failures = [
        f"the median error of {name} is {errors[name]:.2g}, above the limit of {max_error}"
        for name, passed in results.items()
        if not passed
    ]
    return errors, failures


def _expose_debug_outputs(bundle: Bundle, stages: Mapping[str, Stage]) -> Bundle:
    """Return a copy of `bundle` whose graphs also return their debug outputs."""
    graphs = dict(bundle.graphs)
    specs = dict(bundle.manifest.stages)
    for name, stage in stages.items():
        model = onnx.load_from_string(graphs[name])
        debug_outputs = [
            create_tensor_spec(info) for info in model.graph.value_info if info.name in stage.debug_output_names
        ]
        graphs[name] = expose_tensors(model, [tensor.name for tensor in debug_outputs]).SerializeToString()
        specs[name] = msgspec.structs.replace(specs[name], outputs=(*specs[name].outputs, *debug_outputs))
    return replace(bundle, graphs=graphs, manifest=msgspec.structs.replace(bundle.manifest, stages=specs))
