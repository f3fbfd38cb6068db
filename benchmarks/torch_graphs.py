"""A torch backend that replays each stage as a CUDA graph: the GPU baseline without an inference library."""

from collections.abc import Callable, Mapping

import numpy as np
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from rscs6d_models.architectures.stages import Stage
from rscs6d_runtime.backends.base import Tensors

NamedTensors = dict[str, torch.Tensor]


class TorchGraphBackend:
    """An `InferenceBackend`. On a CPU it runs the traced stages without graph capture."""

    name = "torch graphs"

    def __init__(self, stages: Mapping[str, Stage], device: str) -> None:
        self._stages = stages
        self._device = device
        self._buffers: dict[tuple, torch.Tensor] = {}
        self._launchers: dict[tuple, Callable[[], NamedTensors]] = {}
        self._frame_tensors: NamedTensors = {}

    def load_frame(self, tensors: Tensors) -> None:
        """Upload the inputs that all stages share."""
        self._frame_tensors = self._upload_arrays("frame", tensors)

    def run_stage(self, stage: str, inputs: Tensors) -> dict[str, np.ndarray]:
        """Run a stage. The first call at each combination of input shapes traces and captures it."""
        module = self._stages[stage].eval()
        tensors = self._frame_tensors | self._upload_arrays(stage, inputs)
        key = stage, *(tensor.shape for tensor in tensors.values())
        if key not in self._launchers:
            with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
                # A stage creates constants while it runs, which cannot be captured. Tracing makes them buffers.
                traced = make_fx(lambda named: module.run(named))(tensors).requires_grad_(False)
                self._launchers[key] = lambda: traced(tensors)
                if self._device == "cuda":
                    self._launchers[key] = _capture_cuda_graph(self._launchers[key])
        outputs = self._launchers[key]()
        return {name: outputs[name].numpy(force=True).copy() for name in module.output_names}

    def _upload_arrays(self, buffer_group: str, arrays: Tensors) -> NamedTensors:
        """Copy arrays into buffers whose addresses never change."""
        tensors = {}
        for name, array in arrays.items():
            source = torch.from_numpy(np.require(array, requirements="CW"))
            key = buffer_group, name, array.shape
            if key not in self._buffers:
                self._buffers[key] = torch.empty_like(source, device=self._device)
            tensors[name] = self._buffers[key].copy_(source)
        return tensors


def _capture_cuda_graph(run: Callable[[], NamedTensors]) -> Callable[[], NamedTensors]:
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        run()  # Libraries initialize in their first call, which cannot be captured.
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        outputs = run()

    def replay_graph(_: object = run) -> NamedTensors:  # The default keeps the traced constants allocated.
        graph.replay()
        return outputs

    return replay_graph
