"""Element-wise functions as vector instructions. A NaN operand gives a NaN result, as in onnxruntime."""

import math
from collections.abc import Sequence

from .function_builder import FunctionBuilder, Vector, create_literal
from .tensors import FLOAT, INTEGER, require_support

_INSTRUCTIONS = {
    FLOAT: {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv"},
    INTEGER: {"add": "add", "sub": "sub", "mul": "mul", "div": "sdiv", "and": "and", "or": "or"},
}
_PREDICATES = {
    FLOAT: {"equal": "fcmp oeq", "less": "fcmp olt", "less_equal": "fcmp ole"},
    INTEGER: {"equal": "icmp eq", "less": "icmp slt", "less_equal": "icmp sle"},
}
_FLOAT_INTRINSICS = {"abs": "fabs", "round": "rint"} | {
    name: name for name in ("sqrt", "floor", "ceil", "sin", "cos", "tan", "acos", "pow")
}

_MANTISSA_BITS = 23
_EXPONENT_BIAS = 127
_SQRT_HALF_BITS = 0x3F3504F3
_LN_2_HIGH = 0.693359375
"""ln 2 rounded to 9 bits, so that its product with an exponent is exact."""
_EXP_ARGUMENT_RANGE = (-88.0, 89.0)
"""The results at these bounds are 0 and infinity."""
_EXP_SERIES = [1 / math.factorial(power) for power in range(8)]
_ATANH_SERIES = [1 / power for power in range(1, 11, 2)]
_TANH_SERIES = [1, -1 / 3, 2 / 15, -17 / 315, 62 / 2835]
_MAX_TANH_SERIES_ARGUMENT = 0.25


class VectorMath:
    """Emits the opcodes of `Operation` into one function."""

    def __init__(self, builder: FunctionBuilder) -> None:
        self._builder = builder

    def apply(self, opcode: str, *arguments: Vector | float) -> Vector:
        """Emit `opcode`. A number takes the type of the last vector."""
        _, dtype, width = [argument for argument in arguments if isinstance(argument, Vector)][-1]
        operands = [each if isinstance(each, Vector) else create_literal(each, dtype, width) for each in arguments]
        if opcode in _INSTRUCTIONS[dtype]:
            return self._emit_instruction(_INSTRUCTIONS[dtype][opcode], *operands)
        if opcode in _PREDICATES[dtype]:
            return self._emit_conversion("zext", self._emit_comparison(opcode, *operands), INTEGER)
        if opcode in ("max", "min"):
            return self._emit_extremum(opcode, *operands)
        if opcode == "where":
            return self.emit_select(self._emit_comparison("equal", operands[0], 0), operands[2], operands[1])
        if opcode == "to_float":
            return self._emit_conversion("sitofp", operands[0], FLOAT)
        require_support(dtype == FLOAT, f"{opcode} of integers")
        if opcode in _FLOAT_INTRINSICS:
            return self._builder.emit_intrinsic(_FLOAT_INTRINSICS[opcode], *operands)
        functions = {"to_integer": self._emit_integer, "exp": self._emit_exp, "log": self._emit_log}
        return (functions | {"tanh": self._emit_tanh})[opcode](*operands)

    def emit_select(self, condition: Vector, if_true: Vector, if_false: Vector) -> Vector:
        """Choose by a vector of i1."""
        return if_true._replace(text=self._builder.emit_value(f"select {condition}, {if_true}, {if_false}"))

    def emit_valid_index(self, index: Vector, extent: Vector) -> Vector:
        """Wrap a negative `index` as ONNX does, and clamp whatever is still outside [0, `extent`)."""
        wrapped = self.emit_select(self._emit_comparison("less", index, 0), self.apply("add", index, extent), index)
        return self._builder.emit_intrinsic("umin", wrapped, self.apply("sub", extent, 1))

    def _emit_instruction(self, name: str, left: Vector, right: Vector | float) -> Vector:
        operand = right if isinstance(right, Vector) else create_literal(right, left.dtype, left.width)
        return left._replace(text=self._builder.emit_value(f"{name} {left}, {operand.text}"))

    def _emit_comparison(self, opcode: str, left: Vector, right: Vector | float) -> Vector:
        return self._emit_instruction(_PREDICATES[left.dtype][opcode], left, right)._replace(dtype="i1")

    def _emit_conversion(self, name: str, operand: Vector, dtype: str) -> Vector:
        return self._builder.emit_vector(f"{name} {operand} to <{operand.width} x {dtype}>", dtype, operand.width)

    def _emit_integer(self, operand: Vector) -> Vector:
        # The conversion of NaN is poison, which would let LLVM remove the clamp of an index.
        converted = self._emit_conversion("fptosi", operand, INTEGER)
        return converted._replace(text=self._builder.emit_value(f"freeze {converted}"))

    def _emit_extremum(self, opcode: str, left: Vector, right: Vector) -> Vector:
        if right.text.startswith("splat"):
            left, right = right, left
        smaller, larger = (right, left) if opcode == "max" else (left, right)
        extremum = self.emit_select(self._emit_comparison("less", smaller, larger), left, right)
        if left.dtype == INTEGER or left.text.startswith("splat"):
            return extremum
        return self.emit_select(self._emit_comparison("equal", left, left), extremum, left)

    def _emit_multiply_add(self, left: Vector, right: Vector | float, addend: Vector) -> Vector:
        factor = right if isinstance(right, Vector) else create_literal(right, FLOAT, left.width)
        return self._builder.emit_intrinsic("fmuladd", left, factor, addend)

    def _emit_polynomial(self, x: Vector, coefficients: Sequence[float]) -> Vector:
        """Evaluate a polynomial by Horner's rule. The constant term is first."""
        literals = [create_literal(coefficient, FLOAT, x.width) for coefficient in coefficients]
        result = literals.pop()
        for literal in reversed(literals):
            result = self._emit_multiply_add(result, x, literal)
        return result

    def _emit_exp(self, x: Vector) -> Vector:
        """Use exp(x) = 2^n · exp(x - n ln 2)."""
        lower, upper = _EXP_ARGUMENT_RANGE
        x = self.apply("min", self.apply("max", x, lower), upper)
        exponent = self.apply("round", self.apply("mul", x, 1 / math.log(2)))
        remainder = self._emit_multiply_add(exponent, -_LN_2_HIGH, x)
        remainder = self._emit_multiply_add(exponent, _LN_2_HIGH - math.log(2), remainder)
        biased_exponent = self.apply("add", self._emit_integer(exponent), _EXPONENT_BIAS)
        power = self._emit_conversion("bitcast", self._emit_instruction("shl", biased_exponent, _MANTISSA_BITS), FLOAT)
        return self.apply("mul", self._emit_polynomial(remainder, _EXP_SERIES), power)

    def _emit_log(self, x: Vector) -> Vector:
        """Use log(2^n · m) = n ln 2 + 2 atanh((m - 1) / (m + 1)). A subnormal number gives about -88."""
        bits = self._emit_conversion("bitcast", x, INTEGER)
        exponent = self._emit_instruction("ashr", self.apply("sub", bits, _SQRT_HALF_BITS), _MANTISSA_BITS)
        mantissa_bits = self.apply("sub", bits, self._emit_instruction("shl", exponent, _MANTISSA_BITS))
        mantissa = self._emit_conversion("bitcast", mantissa_bits, FLOAT)
        ratio = self.apply("div", self.apply("sub", mantissa, 1), self.apply("add", mantissa, 1))
        series = self._emit_polynomial(self.apply("mul", ratio, ratio), [2 * each for each in _ATANH_SERIES])
        result = self._emit_multiply_add(
            self.apply("to_float", exponent), math.log(2), self.apply("mul", ratio, series)
        )
        result = self.emit_select(self._emit_comparison("less", x, math.inf), result, x)
        result = self.emit_select(self._emit_comparison("less", x, 0), create_literal(math.nan, FLOAT, x.width), result)
        return self.emit_select(self._emit_comparison("equal", x, 0), create_literal(-math.inf, FLOAT, x.width), result)

    def _emit_tanh(self, x: Vector) -> Vector:
        """Use 1 - 2 / (exp(2x) + 1), and near 0, where that cancels, the Taylor series."""
        denominator = self.apply("add", self._emit_exp(self.apply("add", x, x)), 1)
        far_result = self.apply("sub", 1, self.apply("div", 2, denominator))
        square = self.apply("mul", x, x)
        near_result = self.apply("mul", x, self._emit_polynomial(square, _TANH_SERIES))
        is_near = self._emit_comparison("less", square, _MAX_TANH_SERIES_ARGUMENT**2)
        return self.emit_select(is_near, near_result, far_result)
