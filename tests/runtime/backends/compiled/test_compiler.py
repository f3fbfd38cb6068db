"""The compiler against onnxruntime, on small graphs in ONNX's text syntax."""

import string
from concurrent.futures import ThreadPoolExecutor

import msgspec
import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rscs6d_runtime.backends.compiled.compiler import driver
from rscs6d_runtime.backends.compiled.compiler.graph_lowering import OPERATORS
from rscs6d_runtime.backends.compiled.compiler.kernel_emitter import emit_kernel
from rscs6d_runtime.backends.compiled.compiler.schedule import Schedule
from rscs6d_runtime.backends.compiled.compiler.tensors import FLOAT, Buffer, UnsupportedGraphError, View
from rscs6d_runtime.backends.compiled.llvm_target import get_host_target
from rscs6d_runtime.backends.compiled.program import CompileRequest, Program, RecordField, UnsupportedGraph
from rscs6d_runtime.backends.compiled.program_runner import Memory, ProgramRunner
from rscs6d_runtime.backends.onnx_runtime import create_session
from tests.support.toy_bundle import parse_onnx_model

RNG = np.random.default_rng(0)
SPECIAL_VALUES = np.float32([np.nan, np.inf, -np.inf, 0, -0.0, 1e-30, -1e-30, 0.5, -0.5, 1.5, 2.5, 100, -100, 3e38])


def sample_floats(*shape):
    return RNG.standard_normal(shape, np.float32)


def sample_indices(extent, *shape):
    return RNG.integers(-extent, extent, shape, np.int32)


def create_graph(body, inputs, constants=None):
    """Make a graph with the float output `y`. A constant given as Python numbers is int64 or float32."""
    declarations = ", ".join(
        f"{'float' if array.dtype == np.float32 else 'int32'}[{', '.join(['?'] * array.ndim)}] {name}"
        for name, array in inputs.items()
    )
    model = parse_onnx_model(f"g ({declarations}) => (float[] y) {{ {body} }}")
    for name, value in (constants or {}).items():
        array = np.asarray(value, np.float32 if isinstance(value, float) else None)
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model.SerializeToString()


def compile_graph(graph, inputs, target=None):
    fields = tuple(RecordField(name, each.dtype.name, each.shape) for name, each in inputs.items() if name != "depth")
    return driver.compile_graph(CompileRequest(graph, fields, None, target or get_host_target()))


def run_program(program, inputs, row_count=1, executor=None, thread_count=1):
    assert isinstance(program, Program), program
    depth = inputs.get("depth", np.zeros((1, 1)))
    images = Memory.from_array(np.zeros(depth.shape), "int32"), Memory.from_array(depth, "float32")
    return ProgramRunner(program, executor, thread_count).run_rows(row_count, inputs, *images)["y"]


def assert_matches_onnxruntime(body, inputs, constants=None):
    graph = create_graph(body, inputs, constants)
    (expected,) = create_session(graph, "cpu", optimized=False).run(None, inputs)
    (actual,) = run_program(compile_graph(graph, inputs), inputs)
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=3e-5)


X = {"x": sample_floats(3, 5, 19)}
PAIR = X | {"z": sample_floats(5, 1)}
IMAGE = {"x": sample_floats(2, 6, 9, 13)}
INTEGERS = {"i": sample_indices(50, 4, 11)}
TIES = {"x": RNG.integers(0, 4, (3, 21, 10)).astype(np.float32)}
TO_FLOAT = " y = Cast<to = 1>(r)"
UNARY_NAMES = [
    *("Abs", "Acos", "Ceil", "Cos", "Exp", "Floor", "HardSigmoid", "HardSwish", "Identity", "LeakyRelu", "Log", "Neg"),
    *("Reciprocal", "Relu", "Round", "Sigmoid", "Sign", "Sin", "Softplus", "Sqrt", "Tan", "Tanh"),
]
REDUCTION_NAMES = [f"Reduce{name}" for name in ("L1", "L2", "Max", "Mean", "Min", "Sum", "SumSquare")]
COMPARISON_NAMES = ["Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"]
CASES = [
    *((f"y = {name}(x)", X, {}) for name in UNARY_NAMES),
    *((f"y = {name}(x, z)", PAIR, {}) for name in ("Add", "Sub", "Mul", "Div", "Min", "Max", "Pow")),
    *((f"r = {name}(x, c)" + TO_FLOAT, TIES, {"c": 2.0}) for name in COMPARISON_NAMES),
    *((f"y = {name}(x, axes)", X, {"axes": axes}) for name in REDUCTION_NAMES for axes in ([-1], [0, 1])),
    *((f"y = {name}<axis = {axis}>(x)", X, {}) for name in ("Softmax", "LogSoftmax") for axis in (0, -1)),
    *((f"r = {name}<axis = {axis}>(x)" + TO_FLOAT, TIES, {}) for name in ("ArgMax", "ArgMin") for axis in (0, 1)),
    *(("y = Pow(x, c)", X, {"c": exponent}) for exponent in (2.0, 3.0, 0.5, -2.0)),
    *((f"r = {name}(i, c)" + TO_FLOAT, INTEGERS, {"c": np.int32(7)}) for name in ("Div", "Mod", "Max", "Mul")),
    *((f"r = {name}(i)" + TO_FLOAT, INTEGERS, {}) for name in ("Abs", "Sign", "Neg")),
    *((f"y = {name}(x)", IMAGE, {}) for name in ("GlobalAveragePool", "GlobalMaxPool", "Flatten", "Transpose")),
    ("y = Sum(x, z, x)", PAIR, {}),
    ("y = ReduceSum<keepdims = 0>(x)", X, {}),
    ("a = Less(x, z) b = Cast<to = 9>(z) c = And(a, b) d = Not(c) e = Or(d, a) y = Where(e, x, z)", PAIR, {}),
    ("s = Mul(x, c) r = Cast<to = 7>(s)" + TO_FLOAT, X, {"c": 9.0}),
    ("y = Clip(x, lower, upper)", X, {"lower": -0.5, "upper": 0.25}),
    ("y = Clip(x, , z)", X | {"z": np.array(0.5, np.float32)}, {}),
    ("q = QuantizeLinear(x, s, o) y = DequantizeLinear(q, s, o)", X, {"s": 0.01, "o": np.int8(3)}),
    ("y = BatchNormalization(x, a, b, b, a)", X, {"a": np.abs(sample_floats(5)), "b": sample_floats(5)}),
    ("v, r = TopK<axis = 1>(x, k)" + TO_FLOAT, TIES, {"k": [7]}),
    ("y, r = TopK<largest = 0>(x, k)", X, {"k": [19]}),
    ("y = CumSum(x, axis)", X, {"axis": 1}),
    ("y = CumSum<exclusive = 1, reverse = 1>(x, axis)", X, {"axis": -1}),
    ("y = MatMul(x, w)", X, {"w": sample_floats(19)}),
    ("y = MatMul(v, x)", X | {"v": sample_floats(5)}, {}),
    (
        "y = Gemm<transB = 1>(a, w, b)",
        {"a": sample_floats(7, 40)},
        {"w": sample_floats(48, 40), "b": sample_floats(48)},
    ),
    ('y = Einsum<equation = "bij,ik->kbj">(x, z)', X | {"z": sample_floats(5, 9)}, {}),
    ("y = Gather<axis = 1>(x, i)", X | {"i": sample_indices(5, 2, 9)}, {}),
    ("y = Gather<axis = 2>(x, i)", X, {"i": [-1, 12, 6]}),
    ("y = Gather<axis = 2>(x, i)", X, {"i": [3, 3, 0, 7]}),
    ("y = Gather(t, i)", {"i": sample_indices(1, 3)}, {"t": sample_floats(1, 9)}),
    ("r = Gather(t, i)" + TO_FLOAT, {"i": sample_indices(6, 11)}, {"t": sample_floats(6, 2).astype(np.float16)}),
    ("y = GatherElements<axis = 1>(x, i)", X | {"i": sample_indices(5, 2, 8, 17)}, {}),
    (
        "y = Slice(x, starts, ends, axes, steps)",
        X,
        {"starts": [-2, 1], "ends": [-99, 4], "axes": [2, 1], "steps": [-3, 2]},
    ),
    ("a, b, c = Split<axis = -1, num_outputs = 3>(x) y = Concat<axis = 2>(c, a, b)", X, {}),
    ("a, y = Split<axis = 1>(x, sizes)", X, {"sizes": [1, 4]}),
    ("t = Transpose<perm = [2, 0, 1]>(x) e = Exp(t) y = Reshape(e, shape)", X, {"shape": [0, -1]}),
    ("u = Unsqueeze(x, axes) y = Squeeze(u, first)", X, {"axes": [-1, 1], "first": [1]}),
    ("s = Shape(x) y = Expand(z, s)", PAIR, {}),
    ("y = Tile(x, repeats)", X, {"repeats": [2, 1, 3]}),
    ("y = Pad(x, pads, fill)", X, {"pads": [0, 1, 2, 1, 0, 3], "fill": 7.0}),
    ('y = Pad<mode = "edge">(x, pads)', X, {"pads": [0, 1, 2, 1, 0, 3]}),
    ("y = SpaceToDepth<blocksize = 2>(x)", {"x": sample_floats(1, 3, 4, 6)}, {}),
    ("y = Conv<group = 6, dilations = [2, 1]>(x, w)", IMAGE, {"w": sample_floats(6, 1, 3, 3)}),
    ("y = Conv<group = 2>(x, w)", IMAGE | {"w": sample_floats(10, 3, 2, 3)}, {}),
    ("y = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1], strides = [2, 1]>(x)", IMAGE, {}),
    ("y = AveragePool<kernel_shape = [5, 3], pads = [2, 1, 2, 1], strides = [2, 2]>(x)", IMAGE, {}),
    ("y = AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1], count_include_pad = 1>(x)", IMAGE, {}),
    ('y = Resize<mode = "linear">(x, , , sizes)', IMAGE, {"sizes": [2, 6, 25, 7]}),
    ('y = Resize<mode = "linear">(x, , scales)', IMAGE, {"scales": np.float32([1, 1, 2, 2])}),
    ('y = GridSample<padding_mode = "border">(x, grid)', IMAGE | {"grid": sample_floats(2, 4, 11, 2)}, {}),
]


@pytest.mark.parametrize(("body", "inputs", "constants"), CASES, ids=[case[0] for case in CASES])
def test_operator_matches_onnxruntime(body, inputs, constants):
    assert_matches_onnxruntime(body, inputs, constants)


def test_cases_cover_every_operator():
    graphs = (onnx.load_from_string(create_graph(*case)).graph for case in CASES)
    assert {node.op_type for graph in graphs for node in graph.node} == set(OPERATORS)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(data=st.data(), stride=st.integers(1, 2), size=st.sampled_from([1, 3]), pad=st.integers(0, 1))
def test_convolutions_match_onnxruntime_at_any_size(data, stride, size, pad):
    input_count, middle_count, output_count = (data.draw(st.sampled_from([1, 3, 8, 13, 24, 32])) for _ in range(3))
    height, width = (data.draw(st.integers(3, 18)) for _ in range(2))
    body = f"""
        a = Conv<strides = [{stride}, {stride}], pads = [{pad}, 0, {pad}, {pad}]>(x, w1, b) r = Relu(a)
        y = Conv<pads = [1, 1, 1, 1]>(r, w2)"""
    constants = {
        "w1": sample_floats(middle_count, input_count, size, size) / 8,
        "b": sample_floats(middle_count),
        "w2": sample_floats(output_count, middle_count, 3, 3) / 8,
    }
    assert_matches_onnxruntime(body, {"x": sample_floats(1, input_count, height, width)}, constants)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(
    sizes=st.tuples(*[st.sampled_from([1, 2, 3, 7, 8, 21, 50])] * 3),
    order=st.permutations([0, 1, 2]),
    is_constant=st.booleans(),
)
def test_matrix_product_matches_onnxruntime_in_any_layout(sizes, order, is_constant):
    row_count, inner_count, column_count = sizes
    left = {"x": sample_floats(2, row_count, inner_count).transpose(np.argsort(order)).copy()}
    right = {"w": sample_floats(column_count, inner_count)}
    body = f"a = Transpose<perm = {order}>(x) b = Transpose(w) p = MatMul(a, b) y = Tanh(p)"
    assert_matches_onnxruntime(body, left if is_constant else left | right, right if is_constant else {})


@pytest.mark.parametrize(
    ("name", "function"),
    [("Exp", np.exp), ("Log", np.log), ("Tanh", np.tanh), ("Sign", np.sign), ("Relu", lambda x: np.maximum(x, 0))],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_function_is_accurate_over_its_range_and_propagates_nan(name, function):
    magnitudes = np.geomspace(1e-20, 85, 4000, dtype=np.float32)
    inputs = {"x": np.concatenate([magnitudes, -magnitudes, 1 + magnitudes, SPECIAL_VALUES])}
    (actual,) = run_program(compile_graph(create_graph(f"y = {name}(x)", inputs), inputs), inputs)
    np.testing.assert_allclose(actual, function(inputs["x"].astype(float)).astype(np.float32), rtol=1e-6, atol=1e-38)


@pytest.mark.parametrize("name", ["Min", "Max"])
def test_extremum_propagates_nan_of_either_operand(name):
    inputs = {"x": np.float32([np.nan, 1]), "z": np.float32([1, np.nan])}
    assert np.isnan(run_program(compile_graph(create_graph(f"y = {name}(x, z)", inputs), inputs), inputs)).all()


def test_one_program_gathers_from_any_image_size_and_clamps_every_index():
    body = "flat = Reshape(depth, shape) i = Cast<to = 7>(x) y = Gather(flat, i)"
    inputs = {"depth": sample_floats(1, 1), "x": np.float32([0, 5, -1, 10**6, -(10**6), np.nan, np.inf, 3e38])}
    program = compile_graph(create_graph(body, inputs, {"shape": [-1]}), inputs)
    for image_size in ((2, 3), (40, 30)):
        depth = sample_floats(*image_size)
        (actual,) = run_program(program, inputs | {"depth": depth})
        np.testing.assert_array_equal(actual[:3], depth.ravel()[[0, 5, -1]])
        assert np.isin(actual, depth).all()


@pytest.mark.parametrize(
    ("body", "constants", "reason"),
    [
        ("y = Det(x)", {}, "the operator Det"),
        ("y = Neg(depth)", {}, "an image access other than a flat gather"),
        ("y = Gather(depth, i)", {}, "an image access other than a flat gather"),
        ("r = Shape(depth)" + TO_FLOAT, {}, "the Shape of an image"),
        ("r = Div(i, i)" + TO_FLOAT, {}, "an integer divisor"),
        ("r = Reciprocal(i)" + TO_FLOAT, {}, "an integer divisor"),
        ("s = Cast<to = 7>(i) y = Reshape(x, s)", {}, "depends on the data"),
        ("r = Div(i, c)" + TO_FLOAT, {"c": np.int32(0)}, "an integer divisor"),
        ("y = Gather(x, c)", {"c": 3}, "the slice"),
        ("y = Reshape(x, shape)", {"shape": [1000]}, "a reshape"),
        ("y = Expand(x, shape)", {"shape": [10**6, 10**6, 1, 1, 1]}, "a tensor of"),
        ("y, r = TopK(x, k)", {"k": [20]}, "TopK of 20"),
        ('y = Resize<mode = "cubic">(x, , , sizes)', {"sizes": [3, 9, 9]}, "Resize with"),
        ("w = Cast<to = 7>(i) r = Add(w, c)" + TO_FLOAT, {"c": 2**40}, "beyond 32 bits"),
        ("y = Relu<unknown = 1>(x)", {}, "this form of Relu"),
    ],
)
def test_unsupported_or_invalid_graph_is_refused_with_its_reason(body, constants, reason):
    inputs = X | INTEGERS | {"depth": sample_floats(4, 4)}
    result = compile_graph(create_graph(body, inputs, constants), inputs)
    assert isinstance(result, UnsupportedGraph)
    assert reason in result.reason


@pytest.mark.parametrize(("offset", "stride"), [(1, 1), (0, 2), (6, -1)])
def test_view_outside_its_buffer_is_never_emitted(offset, stride):
    schedule = Schedule(lane_count=8)
    schedule.materialize_row_major(View(Buffer(8, FLOAT), offset, (8,), (stride,)))
    with pytest.raises(UnsupportedGraphError, match="outside a tensor"):
        emit_kernel(schedule.kernels[0])


def test_tensor_name_does_not_reach_the_machine_code():
    name = string.punctuation + "\nmarker"
    model = onnx.load_from_string(create_graph("y = Neg(x)", X))
    model.graph.name = model.graph.input[0].name = model.graph.node[0].name = model.graph.node[0].input[0] = name
    inputs = {name: X["x"]}
    program = compile_graph(model.SerializeToString(), inputs)
    np.testing.assert_array_equal(run_program(program, inputs)[0], -X["x"])
    assert b"marker" not in program.object_code


NETWORK = "a = Conv<pads = [1, 1, 1, 1]>(x, w) r = Tanh(a) s = Softmax(r) y = Conv(s, w)"
NETWORK_INPUTS = {"x": sample_floats(1, 24, 41, 50)}
NETWORK_GRAPH = create_graph(NETWORK, NETWORK_INPUTS, {"w": sample_floats(24, 24, 3, 3) / 8})


def test_results_are_identical_for_any_thread_count_and_row_count():
    program = compile_graph(NETWORK_GRAPH, NETWORK_INPUTS)
    assert program.shared_phase_count > 2
    rows = sample_floats(7, 1, 24, 41, 50)
    expected = run_program(program, {"x": rows}, 7)
    with ThreadPoolExecutor(2) as executor:
        for row_count in range(8):
            actual = run_program(program, {"x": rows[:row_count]}, row_count, executor, thread_count=3)
            np.testing.assert_array_equal(actual, expected[:row_count])


def test_call_completes_without_workers_that_start_only_afterwards():
    class DeferredExecutor(list):
        def submit(self, function, *arguments):
            self.append((function, arguments))

    program = compile_graph(NETWORK_GRAPH, NETWORK_INPUTS)
    jobs = DeferredExecutor()
    actual = run_program(program, NETWORK_INPUTS, 3, jobs, thread_count=2)
    np.testing.assert_array_equal(actual, run_program(program, NETWORK_INPUTS, 3))
    ((function, (call, thread_index)),) = jobs
    records = call.memory.array[-3 * program.record_bytes :]
    records[:] = 0
    function(call, thread_index)
    assert not records.any()


def test_kernels_for_16_lanes_give_the_same_results(monkeypatch):
    expected = run_program(compile_graph(NETWORK_GRAPH, NETWORK_INPUTS), NETWORK_INPUTS)
    monkeypatch.setattr(driver, "Schedule", lambda lane_count: Schedule(16))
    actual = run_program(compile_graph(NETWORK_GRAPH, NETWORK_INPUTS), NETWORK_INPUTS)
    np.testing.assert_allclose(actual, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("triple", "cpu", "features"),
    [("aarch64-unknown-linux-gnu", "cortex-a78ae", "+neon"), ("x86_64-unknown-linux-gnu", "znver5", "+avx512f")],
)
def test_code_is_generated_for_other_processors(triple, cpu, features):
    from llvmlite import binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = msgspec.structs.replace(get_host_target(), triple=triple, cpu=cpu, features=features)
    try:
        llvm.Target.from_triple(triple)
    except RuntimeError:
        pytest.skip(f"this build of llvmlite cannot generate code for {triple}")
    assert compile_graph(NETWORK_GRAPH, NETWORK_INPUTS, target).object_code.startswith(b"\x7fELF")
