"""Traced graphs against torch, at sizes other than the two that were traced."""

import numpy as np
import pytest
import torch
from onnx import helper
from torch import nn
from torch.nn import functional as F

from rscs6d_export.onnx_export import IR_VERSION, OPSET_VERSION
from rscs6d_export.tracing.tracer import GraphInput, trace_graph
from rscs6d_runtime.backends.onnx_runtime import create_session

TEST_SHAPES = [(1, 4, 6, 10), (4, 4, 12, 8)]


def trace_function(function):
    image = GraphInput(torch.zeros(3, 4, 14, 22), torch.zeros(2, 4, 26, 38), {0: "batch", 2: "height", 3: "width"})
    return trace_graph(lambda x: [function(x)], {"image": image}, ["result"])


def list_operators(function):
    return [node.op_type for node in trace_function(function).node]


def create_layers(*layers):
    """Put `layers` in evaluation mode, with random positive weights and statistics."""
    module = nn.Sequential(*layers).eval()
    generator = torch.Generator().manual_seed(0)
    for tensor in module.state_dict().values():
        if tensor.is_floating_point():
            tensor.uniform_(0.1, 0.5, generator=generator)
    return module


FUNCTIONS = {
    "identity": lambda x: x,
    "reflected arithmetic": lambda x: 1 - x + 2 / (x.abs() + 1) + 0 * x + (0 - x) ** 3,
    "type promotion": lambda x: (x > 0) * 2 + x.long() / 3 + (x.int() >= 0.5) + ((x != 0) & ~(x < 1)),
    "clamp": lambda x: x.clamp(min=0) + x.clamp(max=0.5) + x.clamp(x[:, :1], 1 + x[:, :1]) + torch.max(x, -x),
    "reductions": lambda x: x.sum((1, 3), keepdim=True) + x.mean() + x.amin(-1)[..., None] + x.norm(dim=1)[:, None],
    "extrema": lambda x: x.max(1).indices + x.argmin(1) + x.min(1).values + (x > 1).any(1),
    "topk": lambda x: x.flatten(1).topk(5, largest=False).indices,
    "indexing": lambda x: x[:, -1, None, 1::2, ..., :-1] + x[0, 1, 2, 3],
    "dynamic slice": lambda x: F.pad(x, (1, 2, 3, 0), value=1)[..., 1 : 1 + x.shape[2], : x.shape[3]],
    "size arithmetic": lambda x: torch.arange(x.shape[0])[:, None] * x.shape[3] + x[:, :, 0, 0] / (x.shape[2] - 1),
    "shifted dynamic axes": lambda x: x[None].flatten(3).unflatten(3, x.shape[2:]).unflatten(2, (2, 2)).squeeze(0),
    "merged batch": lambda x: x.flatten(0, 1).mT.reshape(x.shape[0], -1, x.shape[2]),
    "expand": lambda x: x[:1, :, :1, :1].expand_as(x) + torch.ones(2).expand(x.shape[0], 2).sum(),
    "fill": lambda x: torch.full_like(x, 2).cumsum(2) + torch.zeros(x.shape[3]) + torch.ones_like(x[0, :, :1, :1]),
    "split": lambda x: torch.stack([*x.split([1, 3], dim=1)[1].unbind(1), x.chunk(2, 1)[1][:, 0]], -1),
    "roll and repeat": lambda x: x.roll(-1, 1).permute(0, 2, 3, 1).repeat(1, 2, 1, 1),
    "gather": lambda x: x.gather(1, x.argmax(1, keepdim=True)) + x.index_select(1, torch.tensor([2])),
    "softmax": lambda x: x.softmax(1) + x.log_softmax(-1) + F.normalize(x, dim=1),
    "pixel unshuffle": lambda x: F.pixel_unshuffle(x, 2),
    "pooling": lambda x: F.avg_pool2d(x, 3, 2, 1) + F.max_pool2d(x, 2) + F.adaptive_avg_pool2d(x, 1),
    "resize to reference": lambda x: F.interpolate(x[..., ::4, ::3], x.shape[2:], mode="bilinear"),
    "resize by factor": lambda x: F.interpolate(F.pad(x, (1, 0, 0, 1), mode="replicate"), scale_factor=2.0),
    "convolution": create_layers(nn.Conv2d(4, 6, (3, 1), 2, (1, 0), groups=2), nn.BatchNorm2d(6), nn.Hardswish(True)),
    "normalization": create_layers(nn.BatchNorm2d(4, affine=False), nn.Hardsigmoid(), nn.ConvTranspose2d(4, 2, 2, 2)),
    "linear": create_layers(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(), nn.Linear(4, 3), nn.Tanh()),
}


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_graph_matches_torch_at_other_sizes(function):
    opsets = [helper.make_opsetid("", OPSET_VERSION)]
    model = helper.make_model(trace_function(function), ir_version=IR_VERSION, opset_imports=opsets)
    session = create_session(model.SerializeToString(), "cpu")
    for shape in TEST_SHAPES:
        image = torch.randn(shape, generator=torch.Generator().manual_seed(0))
        (actual,) = session.run(None, {"image": image.numpy()})
        np.testing.assert_allclose(actual, function(image).numpy(force=True), rtol=1e-4, atol=1e-5, strict=True)


def test_repeated_unused_and_constant_calls_add_no_nodes():
    def compute(x):
        x.sin()
        return x.exp() + x.exp() * torch.eye(4).sum().sqrt() + 0

    assert list_operators(compute) == ["Exp", "Mul", "Add"]


def test_consecutive_reshapes_are_one_node_without_shape_arithmetic():
    assert list_operators(lambda x: x.flatten(2)[:, None].unflatten(2, (2, 2))) == ["Reshape"]


def test_batch_normalization_is_folded_into_the_convolution():
    assert list_operators(create_layers(nn.Conv2d(4, 4, 1), nn.BatchNorm2d(4))) == ["Conv"]


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (lambda x: x * len(x), "len"),
        (lambda x: x * float(x.shape[2]), "float"),
        (lambda x: x * int(x.shape[2]), "int"),
        (lambda x: x * x.sum().item(), "item"),
        (lambda x: x if x.sum() > 0 else -x, "bool"),
        (lambda x: x.clone().add_(1), "add_"),
        (lambda x: x[x > 0], "getitem"),
        (lambda x: x.div(2, rounding_mode="floor"), "div"),
        (lambda x: F.interpolate(x, scale_factor=2.0, mode="bilinear", align_corners=True), "interpolate"),
    ],
)
def test_call_that_the_graph_cannot_reproduce_is_rejected(function, name):
    with pytest.raises(NotImplementedError, match=f"torch's {name} "):
        trace_function(function)
