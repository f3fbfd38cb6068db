"""ONNX's element-wise operators. A keyword parameter is the attribute of that name."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
from onnx import TensorProto

from .schedule import Schedule, Value
from .tensors import FLOAT, INTEGER, Tensor, require_support

_UNARY_OPERATORS = ("Sqrt", "Floor", "Ceil", "Round", "Exp", "Log", "Tanh", "Sin", "Cos", "Tan", "Acos")
_VARIADIC_OPCODES = {"Sum": "add"} | {
    name: name.lower() for name in ("Add", "Sub", "Mul", "Div", "Min", "Max", "And", "Or")
}
_CAST_TYPES: dict[int, str] = {
    TensorProto.FLOAT: FLOAT,
    TensorProto.FLOAT16: FLOAT,  # onnxruntime's CPU provider also computes it in FP32.
    TensorProto.INT32: INTEGER,
    TensorProto.INT64: INTEGER,
    TensorProto.BOOL: INTEGER,
}


def read_constant(value: Value | None) -> np.ndarray:
    """Return an input that must be known at compile time."""
    require_support(isinstance(value, np.ndarray), "a shape or parameter that depends on the data")
    return np.asarray(value)


def _lower_unary(opcode: str, schedule: Schedule, x: Value) -> Value:
    return schedule.apply(opcode, x)


def _lower_variadic(opcode: str, schedule: Schedule, *operands: Value) -> Value:
    return reduce(partial(schedule.apply, opcode), operands)


def _lower_modulo(schedule: Schedule, dividend: Value, divisor: Value, *, fmod: int = 0) -> Value:
    tensor = schedule.convert_to_tensor(dividend)
    require_support(tensor.dtype == INTEGER and not fmod, "a floating-point Mod")
    remainder = schedule.apply("sub", tensor, schedule.apply("mul", schedule.apply("div", tensor, divisor), divisor))
    is_negative = schedule.apply("less", remainder, 0)
    return schedule.apply("where", is_negative, schedule.apply("add", remainder, divisor), remainder)


def _lower_power(schedule: Schedule, base: Value, exponent: Value) -> Value:
    tensor = schedule.convert_to_tensor(base)
    power = exponent.item() if isinstance(exponent, np.ndarray) and exponent.ndim == 0 else None
    if power in (2, 3, 4):
        return _lower_variadic("mul", schedule, *[tensor] * int(power))
    if power == 0.5:
        return schedule.apply("sqrt", tensor)
    return schedule.apply("pow", tensor, exponent if power is None else power)


def _lower_cast(schedule: Schedule, x: Value, *, to: int, saturate: int = 1) -> Value:
    require_support(to in _CAST_TYPES, f"a Cast to the type {to}")
    tensor = schedule.convert_to_tensor(x)
    if to == TensorProto.BOOL:
        return schedule.apply("equal", schedule.apply("equal", tensor, 0), 0)
    if tensor.dtype == _CAST_TYPES[to]:
        return tensor
    return schedule.apply("to_float" if tensor.dtype == INTEGER else "to_integer", tensor)


def _lower_clip(
    schedule: Schedule, x: Value, lower: Value | float | None = None, upper: Value | float | None = None
) -> Value:
    clipped = x if lower is None else schedule.apply("max", x, lower)
    return clipped if upper is None else schedule.apply("min", clipped, upper)


def lower_absolute(schedule: Schedule, x: Value) -> Tensor:
    """Return the absolute value."""
    tensor = schedule.convert_to_tensor(x)
    if tensor.dtype == FLOAT:
        return schedule.apply("abs", tensor)
    return schedule.apply("max", tensor, schedule.apply("mul", tensor, -1))


def _lower_sign(schedule: Schedule, x: Value) -> Value:
    tensor = schedule.convert_to_tensor(x)
    nonpositive_sign = schedule.apply("where", schedule.apply("less", tensor, 0), -1, tensor)
    return schedule.apply("where", schedule.apply("less", 0, tensor), 1, nonpositive_sign)


def _lower_leaky_relu(schedule: Schedule, x: Value, *, alpha: float = 0.01) -> Value:
    tensor = schedule.convert_to_tensor(x)
    return schedule.apply("where", schedule.apply("less", tensor, 0), schedule.apply("mul", tensor, alpha), tensor)


def _lower_sigmoid(schedule: Schedule, x: Value) -> Value:
    return schedule.apply("div", 1, schedule.apply("add", schedule.apply("exp", schedule.apply("mul", x, -1)), 1))


def _lower_softplus(schedule: Schedule, x: Value) -> Value:
    tensor = schedule.convert_to_tensor(x)
    decay = schedule.apply("exp", schedule.apply("mul", schedule.apply("abs", tensor), -1))
    return schedule.apply(
        "add", schedule.apply("max", tensor, 0), schedule.apply("log", schedule.apply("add", decay, 1))
    )


def _lower_hard_sigmoid(schedule: Schedule, x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return _lower_clip(schedule, schedule.apply("add", schedule.apply("mul", x, alpha), beta), 0, 1)


def _lower_hard_swish(schedule: Schedule, x: Value) -> Value:
    tensor = schedule.convert_to_tensor(x)
    return schedule.apply("mul", tensor, _lower_hard_sigmoid(schedule, tensor, alpha=1 / 6))


def _lower_batch_normalization(
    schedule: Schedule, x: Value, *statistics: Value, epsilon: float = 1e-5, momentum: float = 0, training_mode: int = 0
) -> Value:
    require_support(not training_mode, "BatchNormalization in training mode")
    channel_shape = (-1, *[1] * (len(x.shape) - 2))
    scale, bias, mean, variance = (read_constant(each).astype(np.float32).reshape(channel_shape) for each in statistics)
    factor = scale / np.sqrt(variance + epsilon)
    return schedule.apply("add", schedule.apply("mul", x, factor), bias - mean * factor)


def _read_quantization(scale: Value, zero_point: Value | None) -> tuple[np.ndarray, np.ndarray]:
    scales = read_constant(scale)
    offsets = np.zeros((), np.uint8) if zero_point is None else read_constant(zero_point)
    require_support(scales.size == 1 and offsets.dtype in (np.int8, np.uint8), "this quantization of activations")
    return scales.reshape(()), offsets.reshape(())


def _lower_quantization(
    schedule: Schedule, x: Value, scale: Value, zero_point: Value | None = None, *, axis: int = 1, saturate: int = 1
) -> Value:
    """The quantized values stay floats: the results of INT8 are reproduced, but not its speed."""
    step, offset = _read_quantization(scale, zero_point)
    limits = np.iinfo(offset.dtype)
    levels = schedule.apply("add", schedule.apply("round", schedule.apply("div", x, step)), int(offset))
    return _lower_clip(schedule, levels, limits.min, limits.max)


def _lower_dequantization(
    schedule: Schedule, x: Value, scale: Value, zero_point: Value | None = None, *, axis: int = 1
) -> Value:
    step, offset = _read_quantization(scale, zero_point)
    return schedule.apply(
        "mul", schedule.apply("sub", _lower_cast(schedule, x, to=TensorProto.FLOAT), int(offset)), step
    )


ELEMENTWISE_OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: partial(_lower_unary, name.lower()) for name in _UNARY_OPERATORS},
    **{name: partial(_lower_variadic, opcode) for name, opcode in _VARIADIC_OPCODES.items()},
    "Abs": lower_absolute,
    "BatchNormalization": _lower_batch_normalization,
    "Cast": _lower_cast,
    "Clip": _lower_clip,
    "DequantizeLinear": _lower_dequantization,
    "Equal": lambda schedule, left, right: schedule.apply("equal", left, right),
    "Greater": lambda schedule, left, right: schedule.apply("less", right, left),
    "GreaterOrEqual": lambda schedule, left, right: schedule.apply("less_equal", right, left),
    "HardSigmoid": _lower_hard_sigmoid,
    "HardSwish": _lower_hard_swish,
    "Identity": lambda schedule, x: x,
    "LeakyRelu": _lower_leaky_relu,
    "Less": lambda schedule, left, right: schedule.apply("less", left, right),
    "LessOrEqual": lambda schedule, left, right: schedule.apply("less_equal", left, right),
    "Mod": _lower_modulo,
    "Neg": lambda schedule, x: schedule.apply("mul", x, -1),
    "Not": lambda schedule, x: schedule.apply("equal", x, 0),
    "Pow": _lower_power,
    "QuantizeLinear": _lower_quantization,
    "Reciprocal": lambda schedule, x: schedule.apply("div", 1, x),
    "Relu": lambda schedule, x: schedule.apply("max", x, 0),
    "Sigmoid": _lower_sigmoid,
    "Sign": _lower_sign,
    "Softplus": _lower_softplus,
    "Where": lambda schedule, condition, if_true, if_false: schedule.apply("where", condition, if_true, if_false),
}
