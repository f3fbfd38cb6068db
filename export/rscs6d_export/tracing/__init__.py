"""Conversion of a torch module to an ONNX graph, by recording the torch functions that one call executes.

`torch.onnx.export` is not used. It traces twice on symbolic shapes and then optimizes the result, which takes minutes
for these stages, and its TorchScript predecessor is deprecated. The stages use few operators and have no data-dependent
control flow, so recording them through `torch.overrides.TorchFunctionMode` takes about a second.
"""
