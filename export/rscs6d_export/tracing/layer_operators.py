"""Translations of `torch.nn.functional`'s layers in evaluation mode. Each has the parameters of its torch function."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from .call import Call, Operand
from .graph import Value
from .tensor_operators import Translation, translate_unary

Pair = int | Sequence[int]

ACTIVATIONS = ("Relu", "Sigmoid", "HardSwish", "Tanh", "Softplus")
PAD_MODES = {"constant": "constant", "replicate": "edge"}
RESIZE_ATTRIBUTES = {
    "bilinear": {"mode": "linear", "coordinate_transformation_mode": "half_pixel"},
    "nearest": {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"},
}


def _require_defaults(**options: Any) -> None:
    """Raise NotImplementedError if one of `options`, which the translation ignores, is set."""
    if set_names := [name for name, value in options.items() if value]:
        raise NotImplementedError(f"{', '.join(set_names)} is set")


def _expand_pair(pair: Pair) -> list[int]:
    return np.broadcast_to(pair, 2).tolist()


def _translate_convolution(
    op_type: str,
    call: Call,
    input: Operand,
    weight: Operand,
    bias: Operand | None = None,
    stride: Pair = 1,
    padding: Pair = 0,
    dilation: Pair = 1,
    groups: int = 1,
) -> Value:
    return call.add_node(
        op_type,
        input,
        weight,
        *([bias] if bias else []),
        kernel_shape=[size.example for size in weight.shape[2:]],
        strides=_expand_pair(stride),
        pads=_expand_pair(padding) * 2,
        dilations=_expand_pair(dilation),
        group=groups,
    )


def _translate_conv_transpose2d(
    call: Call,
    input: Operand,
    weight: Operand,
    bias: Operand,
    stride: Pair,
    padding: Pair,
    output_padding: Pair,
    groups: int,
    dilation: Pair,
) -> Value:
    _require_defaults(output_padding=np.any(output_padding))
    return _translate_convolution("ConvTranspose", call, input, weight, bias, stride, padding, dilation, groups)


def _translate_linear(call: Call, input: Operand, weight: Operand, bias: Operand | None = None) -> Value:
    product = call.add_node("MatMul", input, _get_array(weight.value).T)
    return call.add_node("Add", product, bias) if bias else product


def _translate_batch_norm(
    call: Call,
    input: Operand,
    running_mean: Operand,
    running_var: Operand,
    weight: Operand | None,
    bias: Operand | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Value:
    """Fold the normalization into the convolution that precedes it, as TensorRT 10.3 requires for FP16."""
    _require_defaults(training=training)
    mean = _get_array(running_mean.value)
    gain = _get_array(weight.value) if weight else np.ones_like(mean)
    offset = _get_array(bias.value) if bias else np.zeros_like(mean)
    producer = input.value.node
    if producer.op_type != "Conv":
        return call.add_node("BatchNormalization", input, gain, offset, running_mean, running_var, epsilon=eps)
    image, kernel, *conv_bias = producer.inputs
    gain = gain / np.sqrt(_get_array(running_var.value) + eps)
    offset = offset + (sum(map(_get_array, conv_bias)) - mean) * gain
    return call.add_node("Conv", image, _get_array(kernel) * gain[:, None, None, None], offset, **producer.attributes)


def _get_array(value: Value | None) -> np.ndarray:
    if value is None or value.array is None:
        raise NotImplementedError("a weight depends on the inputs")
    return value.array


def _translate_hardsigmoid(call: Call, input: Operand, inplace: bool) -> Value:
    return call.add_node("HardSigmoid", input, alpha=1 / 6, beta=0.5)


def _translate_dropout(call: Call, input: Operand, p: float, training: bool, inplace: bool) -> Value:
    _require_defaults(training=training)
    return input.value


def _add_pooling(
    op_type: str, call: Call, input: Operand, kernel_size: Pair, stride: Pair | None, padding: Pair, **attributes: int
) -> Value:
    return call.add_node(
        op_type,
        input,
        kernel_shape=_expand_pair(kernel_size),
        strides=_expand_pair(stride or kernel_size),
        pads=_expand_pair(padding) * 2,
        **attributes,
    )


def _translate_max_pool2d(
    call: Call,
    input: Operand,
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Pair = 0,
    dilation: Pair = 1,
    **options: bool,
) -> Value:
    _require_defaults(dilation=dilation != 1, **options)
    return _add_pooling("MaxPool", call, input, kernel_size, stride, padding)


def _translate_avg_pool2d(
    call: Call,
    input: Operand,
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Pair = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Value:
    _require_defaults(ceil_mode=ceil_mode, divisor_override=divisor_override)
    include_pad = int(count_include_pad)
    return _add_pooling("AveragePool", call, input, kernel_size, stride, padding, count_include_pad=include_pad)


def _translate_adaptive_avg_pool2d(call: Call, input: Operand, output_size: Pair) -> Value:
    _require_defaults(output_size=output_size != 1)
    return call.add_node("GlobalAveragePool", input)


def _translate_interpolate(
    call: Call, input: Operand, size: Any, scale_factor: float | None, mode: str, **options: bool | None
) -> Value:
    _require_defaults(mode=mode not in RESIZE_ATTRIBUTES, **options)
    if scale_factor is None:
        return call.add_node("Resize", input, None, None, call.concatenate_sizes(call.shape), **RESIZE_ATTRIBUTES[mode])
    scales = np.array([1, 1, scale_factor, scale_factor], np.float32)
    return call.add_node("Resize", input, None, scales, **RESIZE_ATTRIBUTES[mode])


def _translate_grid_sample(
    call: Call, input: Operand, grid: Operand, mode: str, padding_mode: str, align_corners: bool | None
) -> Value:
    attributes = {"mode": mode, "padding_mode": padding_mode, "align_corners": int(bool(align_corners))}
    return call.add_node("GridSample", input, grid, **attributes)


def _translate_pad(call: Call, input: Operand, pad: Sequence[int], mode: str, value: float | None) -> Value:
    _require_defaults(mode=mode not in PAD_MODES)
    pairs = np.zeros((input.rank, 2), np.int64)
    pairs[: len(pad) // 2] = np.reshape(pad, (-1, 2))
    return call.add_node("Pad", input, pairs[::-1].T.ravel(), call.cast(value or 0), mode=PAD_MODES[mode])


def _translate_pixel_unshuffle(call: Call, input: Operand, downscale_factor: int) -> Value:
    blocks = call.add_node("SpaceToDepth", input, blocksize=downscale_factor)
    channel_count = input.shape[1].example
    if channel_count == 1:
        return blocks
    # In ONNX the channel varies fastest, and in torch the position in the block.
    channel_order = np.arange(call.shape[1].example, dtype=np.int64).reshape(-1, channel_count).T.ravel()
    return call.add_node("Gather", blocks, channel_order, axis=1)


def _translate_embedding(
    call: Call, input: Operand, weight: Operand, max_norm: float | None, **_gradient_options: Any
) -> Value:
    _require_defaults(max_norm=max_norm)
    return call.add_node("Gather", weight, input, axis=0)


def _translate_normalize(call: Call, input: Operand, p: float, dim: int, eps: float, out: None) -> Value:
    _require_defaults(p=p != 2)
    norm = call.add_node("ReduceL2", input, [dim], keepdims=1)
    return call.add_node("Div", input, call.add_node("Clip", norm, call.cast(eps)))


LAYER_TRANSLATIONS: dict[str, Translation] = {
    **{op_type.lower(): partial(translate_unary, op_type) for op_type in ACTIVATIONS},
    "conv2d": partial(_translate_convolution, "Conv"),
    "conv_transpose2d": _translate_conv_transpose2d,
    "linear": _translate_linear,
    "batch_norm": _translate_batch_norm,
    "hardsigmoid": _translate_hardsigmoid,
    "dropout": _translate_dropout,
    "max_pool2d": _translate_max_pool2d,
    "avg_pool2d": _translate_avg_pool2d,
    "adaptive_avg_pool2d": _translate_adaptive_avg_pool2d,
    "interpolate": _translate_interpolate,
    "grid_sample": _translate_grid_sample,
    "pad": _translate_pad,
    "pixel_unshuffle": _translate_pixel_unshuffle,
    "embedding": _translate_embedding,
    "normalize": _translate_normalize,
}
"""By the name of the torch function."""
