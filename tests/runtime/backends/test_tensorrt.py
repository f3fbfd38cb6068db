"""TensorRT-RTX parses and builds the graphs in these tests. Only the CUDA driver and engine execution are faked."""

import gc
import json
import math
import os
import platform
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from threading import Barrier

import numpy as np
import pytest

if os.environ.get("CI") and platform.machine() == "x86_64":
    import tensorrt_rtx as trt
else:
    trt = pytest.importorskip("tensorrt_rtx")

import rscs6d
from rscs6d.cli import main
from rscs6d_runtime.backends.batching import BATCH_SIZES, count_rows
from rscs6d_runtime.backends.factory import create_backend
from rscs6d_runtime.backends.tensorrt import backend as tensorrt_backend
from rscs6d_runtime.backends.tensorrt import builder, cache, engine_runner, library
from rscs6d_runtime.bundle.archive import read_bundle, write_bundle
from rscs6d_runtime.errors import BackendError
from rscs6d_runtime.estimation.estimator import Estimator
from tests.support import fake_cuda, tensorrt_api
from tests.support.lenses import WIDE_LENS, resample_to_lens
from tests.support.toy_bundle import (
    CAMERA,
    DETECT_GRAPH,
    HAS_CUDA_DRIVER,
    assert_locate_matches_numpy,
    make_toy_bundle,
    make_toy_frame,
    parse_onnx_model,
)

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*Timing cache operations are no-ops")]

LOCATE_SHAPES = {"depth": (12, 10), "row": (4,), "shift": (4, 2)}


@pytest.fixture(autouse=True)
def cache_directory(monkeypatch, tmp_path):
    monkeypatch.setenv("RSCS6D_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def gpu(monkeypatch):
    """A `FakeDriver`, with the fake TensorRT `runtime` and the input shapes of each build in `built_shapes`."""
    driver = fake_cuda.FakeDriver(monkeypatch)
    driver.runtime = fake_cuda.Runtime(driver)
    driver.built_shapes = []

    def build_and_register_engine(graph, input_shapes, timings):
        plan, timings = builder.build_engine(graph, input_shapes, timings)
        driver.runtime.build_inputs[plan] = graph, input_shapes
        driver.built_shapes.append(input_shapes)
        return plan, timings

    monkeypatch.setattr(cache, "build_engine", build_and_register_engine)
    monkeypatch.setattr(trt, "Runtime", lambda logger: driver.runtime)
    yield driver
    gc.collect()
    assert driver.resources == {}
    assert driver.context_reference_count == 0
    assert driver.count_pushed_contexts() == 0
    assert driver.runtime.live_engine_count == 0


def start_backend(bundle=None, frame=None):
    backend = create_backend(bundle or make_toy_bundle(), "auto")
    assert backend.name == "tensorrt"
    backend.load_frame(frame or make_toy_frame())
    return backend


def assert_detect_matches_numpy(backend, frame, gain_count=3):
    outputs = backend.run_stage("detect", {"gains": np.ones(gain_count, np.float32)})
    np.testing.assert_allclose(outputs["sum"], frame["color"] + frame["depth"], rtol=1e-6)
    np.testing.assert_array_equal(outputs["scaled"], np.full(gain_count, frame["depth"].max()), strict=True)


def test_rows_are_padded_and_batched_without_builds_after_first_run(gpu):
    backend = start_backend()
    for row_count in (3, 1, 2, 4, 5, 16, 17, 100):
        assert_locate_matches_numpy(backend, make_toy_frame(), row_count)
        assert [shapes["row"][0] for shapes in gpu.built_shapes] == list(BATCH_SIZES)


def test_frame_after_warm_up_takes_one_upload_and_one_graph_launch_per_stage(gpu):
    backend = start_backend(frame=make_toy_frame(100))
    assert_detect_matches_numpy(backend, make_toy_frame(100))
    assert_locate_matches_numpy(backend, make_toy_frame(100), 3)
    gpu.call_counts.clear()
    gpu.uploaded_bytes = 0
    frame = make_toy_frame(100, seed=1)
    backend.load_frame(frame)
    assert_detect_matches_numpy(backend, frame)
    assert_locate_matches_numpy(backend, frame, 3)
    del gpu.call_counts["cuCtxPushCurrent"], gpu.call_counts["cuCtxPopCurrent"]
    assert gpu.call_counts == {"cuMemcpyHtoDAsync": 1, "cuGraphLaunch": 2, "cuStreamSynchronize": 2}
    assert gpu.uploaded_bytes < 1.2 * sum(array.nbytes for array in frame.values())


def test_alternating_frame_sizes_reuse_engines_and_read_last_loaded_frame(gpu):
    backend = start_backend()
    for seed, (height, gain_count) in enumerate([(12, 3), (20, 3), (12, 5), (20, 3), (12, 3)]):
        frame = make_toy_frame(height, seed)
        backend.load_frame(make_toy_frame(height, seed + 10))
        backend.load_frame(frame)
        assert_detect_matches_numpy(backend, frame, gain_count)
    assert len(gpu.built_shapes) == 3


def test_outputs_stay_valid_after_run_on_another_thread_and_close(gpu):
    backend = start_backend()
    output = assert_locate_matches_numpy(backend, make_toy_frame(), 2)["location"]
    expected = output.copy()
    with ThreadPoolExecutor(1) as executor:
        executor.submit(assert_locate_matches_numpy, backend, make_toy_frame(), 3).result()
    backend.close()
    assert not gpu.resources
    assert gpu.runtime.live_engine_count == 0
    np.testing.assert_array_equal(output, expected)
    with pytest.raises(BackendError, match="closed"):
        backend.load_frame(make_toy_frame())


def test_stage_runs_with_warning_if_graph_capture_fails(gpu, caplog):
    gpu.runtime.supports_capture = False
    assert_detect_matches_numpy(start_backend(), make_toy_frame())
    assert "without a CUDA graph" in caplog.text
    assert not gpu.call_counts["cuGraphLaunch"]


def test_driver_error_names_function_and_backend_recovers(gpu):
    backend = start_backend()
    gpu.failing_functions = {"cuMemAlloc"}
    with pytest.raises(BackendError, match="cuMemAlloc failed with CUDA_ERROR_OUT_OF_MEMORY"):
        assert_detect_matches_numpy(backend, make_toy_frame())
    gpu.failing_functions = set()
    assert_detect_matches_numpy(backend, make_toy_frame())


def test_input_with_wrong_dtype_is_rejected(gpu):
    backend = start_backend(frame={**make_toy_frame(), "depth": np.zeros((12, 10), np.int32)})
    with pytest.raises(TypeError, match="depth must be float32"):
        assert_detect_matches_numpy(backend, make_toy_frame())


def test_cache_is_reused_until_graph_gpu_or_tensorrt_version_changes(gpu, monkeypatch):
    def count_builds_at_start(bundle=None):
        backend = start_backend(bundle)
        backend.run_stage("detect", {"gains": np.ones(3, np.float32)})
        return backend.cache.build_count

    assert [count_builds_at_start(), count_builds_at_start()] == [1, 0]
    assert count_builds_at_start(make_toy_bundle(detect=DETECT_GRAPH.replace("ReduceMax", "ReduceMin"))) == 1
    gpu.device_name = b"Another / GPU"
    assert count_builds_at_start() == 1
    monkeypatch.setattr(trt, "__version__", "99.0")
    assert [count_builds_at_start(), count_builds_at_start()] == [1, 0]


@pytest.mark.parametrize("fault", ["truncated", "bit flip", "rejected by runtime"])
def test_invalid_cache_entry_is_rebuilt_once(gpu, cache_directory, fault):
    assert_detect_matches_numpy(start_backend(), make_toy_frame())
    (path,) = cache_directory.rglob("*.engine")
    data = path.read_bytes()
    if fault == "rejected by runtime":
        gpu.runtime.build_inputs.clear()
    else:
        path.write_bytes(data[:100] if fault == "truncated" else data[:-1] + bytes([data[-1] ^ 1]))
    assert_detect_matches_numpy(start_backend(), make_toy_frame())
    assert_detect_matches_numpy(start_backend(), make_toy_frame())
    assert len(gpu.built_shapes) == 2


def test_concurrent_starts_build_once():
    graph = make_toy_bundle().graphs["locate"]
    barrier = Barrier(3)

    def load_plan(_):
        engine_cache = cache.EngineCache("GPU")
        barrier.wait()
        return engine_cache.load_engine("locate", graph, LOCATE_SHAPES, bytes), engine_cache.build_count

    with ThreadPoolExecutor(3) as executor:
        plans, build_counts = zip(*executor.map(load_plan, range(3)), strict=True)
    assert len(set(plans)) == 1
    assert sum(build_counts) == 1


def test_unwritable_cache_error_names_environment_variable(cache_directory):
    cache_directory.write_text("a file instead of a directory")
    with pytest.raises(BackendError, match="RSCS6D_CACHE"):
        cache.EngineCache("GPU").load_engine("locate", make_toy_bundle().graphs["locate"], LOCATE_SHAPES, bytes)


def test_incompatible_timing_cache_is_replaced():
    plan, timings = builder.build_engine(make_toy_bundle().graphs["locate"], LOCATE_SHAPES, b"incompatible")
    assert plan and timings != b"incompatible"


def test_engines_are_strongly_typed_and_static_without_tf32(monkeypatch):
    recorded = {}
    build_serialized_network = trt.Builder.build_serialized_network

    def record_build(trt_builder, network, config):
        recorded["strongly_typed"] = network.get_flag(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
        recorded["tf32"] = config.get_flag(trt.BuilderFlag.TF32)
        recorded["output_shape"] = tuple(network.get_output(0).shape)
        return build_serialized_network(trt_builder, network, config)

    monkeypatch.setattr(trt.Builder, "build_serialized_network", record_build)
    builder.build_engine(make_toy_bundle().graphs["locate"], LOCATE_SHAPES, b"")
    assert recorded == {"strongly_typed": True, "tf32": False, "output_shape": (4, 2)}


def test_parser_error_names_unsupported_operator():
    graph = parse_onnx_model("g (float[2, 2] x) => (float y) { y = Det(x) }").SerializeToString()
    with pytest.raises(BackendError, match="Det"):
        builder.build_engine(graph, {"x": (2, 2)}, b"")


def test_exported_bundle_builds_and_reproduces_reference_poses(exported_bundle, gpu):
    report = rscs6d.build(exported_bundle)
    assert (report.status, report.gpu) == ("built and run", "Fake GPU (sm_87)")
    assert {engine.stage for engine in report.engines} == read_bundle(exported_bundle).manifest.stages.keys()
    parity = rscs6d.validate(exported_bundle, backend="tensorrt")
    assert parity.passed, parity.failures
    assert_gpu_frames_match_host_frames(exported_bundle, gpu)
    assert_frames_take_one_upload_and_one_launch_per_batch(exported_bundle, gpu)
    assert len(gpu.built_shapes) == len(report.engines), "`build` omitted an engine that the estimator needs"


def assert_frames_take_one_upload_and_one_launch_per_batch(bundle_path, gpu):
    """Every other copy is a node of a CUDA graph, and a frame allocates nothing."""
    bundle = read_bundle(bundle_path)
    backend = create_backend(bundle, "tensorrt")
    tracker = rscs6d.PoseTracker(Estimator(backend, bundle.manifest.objects, bundle.meshes, bundle.manifest.settings))
    frame = bundle.reference_frames[0]
    poses = tracker(frame)
    batch_counts = []
    run_stage = backend.run_stage

    def count_batches(stage, inputs):
        batch_counts.append(math.ceil(count_rows(bundle.manifest.stages[stage], inputs) / max(BATCH_SIZES)))
        return run_stage(stage, inputs)

    def count_launches(call):
        gpu.call_counts.clear()
        batch_counts.clear()
        assert call()
        del gpu.call_counts["cuCtxPushCurrent"], gpu.call_counts["cuCtxPopCurrent"]
        count = sum(batch_counts)
        assert gpu.call_counts == {"cuMemcpyHtoDAsync": 1, "cuGraphLaunch": count, "cuStreamSynchronize": count}
        return count

    backend.run_stage = count_batches
    assert count_launches(lambda: tracker.estimator(frame)) >= 3
    assert count_launches(lambda: tracker.estimator.refine_priors(frame, poses[:1])) <= 2


def assert_gpu_frames_match_host_frames(bundle_path, gpu):
    """Alternating depth dtypes and lens models, with invalid pixels, yield the host's poses without an image upload."""
    estimator = rscs6d.PoseEstimator(bundle_path, "tensorrt")
    uint16_frame, second_frame = read_bundle(bundle_path).reference_frames
    uint16_frame.depth[::9, ::7] = 65535
    float_depth = second_frame.depth_metres()
    float_depth[::9, ::7] = np.nan
    float_depth[4::9, ::7] = np.inf
    float_depth[::9, 3::7] = -1
    float_frame = replace(second_frame, depth=float_depth, depth_scale=None)
    float_frame = resample_to_lens(float_frame, replace(float_frame.intrinsics, distortion=WIDE_LENS.distortion))
    for index, frame in enumerate([uint16_frame, float_frame] * 2):
        expected = estimator(frame)
        gpu_frame = rscs6d.GpuFrame(
            rgb=fake_cuda.FakeDeviceArray(gpu, frame.rgb),
            depth=fake_cuda.FakeDeviceArray(gpu, frame.depth),
            depth_scale=frame.depth_scale,
            intrinsics=frame.intrinsics,
        )
        gpu.uploaded_bytes = 0
        poses = estimator(gpu_frame)
        assert index < 2 or gpu.uploaded_bytes < 50_000  # The first frame of each dtype zero-fills its buffer.
        assert len(poses) == len(expected) > 0
        assert poses.valid_depth_share == expected.valid_depth_share
        np.testing.assert_array_equal(poses[0].T_camera_object, expected[0].T_camera_object)
        assert (poses[0].mask & expected[0].mask).sum() > 0.9 * (poses[0].mask | expected[0].mask).sum()
    tracker = rscs6d.PoseTracker(estimator)
    assert tracker(gpu_frame)[0].track_id in {pose.track_id for pose in tracker(gpu_frame)}
    with pytest.raises(rscs6d.InputError, match="tensorrt"):
        rscs6d.PoseEstimator(bundle_path, "cpu")(gpu_frame)


def test_version_1_bundle_refuses_a_gpu_frame_with_a_rational_lens(trained_bundle, gpu):
    frame = rscs6d.GpuFrame(
        rgb=fake_cuda.FakeDeviceArray(gpu, np.zeros((480, 640, 3), np.uint8)),
        depth=fake_cuda.FakeDeviceArray(gpu, np.ones((480, 640), np.float32)),
        intrinsics=WIDE_LENS,
    )
    with pytest.raises(rscs6d.InputError, match="format version 1"):
        rscs6d.PoseEstimator(trained_bundle, "tensorrt")(frame)


def test_forked_child_neither_uses_nor_frees_the_device(gpu, monkeypatch):
    backend = start_backend()
    resources = dict(gpu.resources)
    with monkeypatch.context() as child:
        child.setattr(os, "getpid", lambda: -1)
        with pytest.raises(BackendError, match="fork"):
            backend.load_frame(make_toy_frame())
        backend.close()
    assert gpu.resources == resources
    backend._device.close()


def test_gpu_frame_validates_its_arguments(gpu):
    rgb = np.zeros((48, 64, 3), np.uint8)
    depth = np.zeros((48, 64), np.uint16)
    arguments_by_message = {
        "depth_scale": (rgb, depth, None),
        "uint16 or float32": (rgb, depth.astype(float), None),
        "contiguous": (np.zeros((48, 64, 4), np.uint8)[..., :3], depth, 0.001),
        "resolution": (rgb[:40], depth[:40], 0.001),
    }
    for message, (rgb_image, depth_image, depth_scale) in arguments_by_message.items():
        images = {
            "rgb": fake_cuda.FakeDeviceArray(gpu, rgb_image),
            "depth": fake_cuda.FakeDeviceArray(gpu, depth_image),
        }
        with pytest.raises(rscs6d.InputError, match=message):
            rscs6d.GpuFrame(**images, depth_scale=depth_scale, intrinsics=CAMERA)
    with pytest.raises(rscs6d.InputError, match="GpuFrame"):
        rscs6d.Frame(**images, intrinsics=CAMERA)
    with pytest.raises(rscs6d.InputError, match="not on the GPU"):
        rscs6d.GpuFrame(rgb=rgb, intrinsics=CAMERA)


@pytest.mark.skipif(HAS_CUDA_DRIVER, reason="this host has an NVIDIA driver")
def test_build_without_gpu_reports_built_not_run(tmp_path, capsys):
    path = tmp_path / "toy.rscs6d"
    detect_graph = "detect (float[height, width] depth) => (float[height, width] y) { y = Neg(depth) }"
    write_bundle(path, make_toy_bundle(detect=detect_graph))
    assert main(["build", str(path), "--backend", "tensorrt"]) == 0
    assert "4 engines built, not run" in capsys.readouterr().out
    assert main(["build", str(path), "--backend", "tensorrt", "--json"]) == 0
    assert [engine["cached"] for engine in json.loads(capsys.readouterr().out)["engines"]] == [True] * 4

    intrinsics = rscs6d.Intrinsics(90, 90, 50, 40, 100, 80)
    options = rscs6d.SourceOptions(intrinsics=intrinsics)
    fractions = []
    report = rscs6d.build(
        path, options=options, progress=lambda _, fraction: fractions.append(fraction), backend="tensorrt"
    )
    assert report.intrinsics == intrinsics
    assert not any(engine.cached for engine in report.engines)
    assert fractions == [0, 0.25, 0.5, 0.75]
    frame = rscs6d.Frame(rgb=np.zeros((80, 100, 3), np.uint8), intrinsics=intrinsics)
    assert rscs6d.build(path, [frame], backend="tensorrt").intrinsics == intrinsics
    assert main(["build", str(path), "--fps", "15"]) == 1
    assert "--source" in capsys.readouterr().err


@pytest.fixture
def api_uses(gpu, monkeypatch):
    """The TensorRT API that building and running use, as JSON, plus one invalid call as a positive control."""
    uses = {("", "ILogger", None), ("ILogger", "Severity", None), ("Builder", "create_network", 7)}
    library.get_tensorrt_logger()
    for module in (builder, engine_runner, tensorrt_backend):
        monkeypatch.setattr(module, "import_tensorrt", lambda: tensorrt_api.RecordingProxy(trt, uses))
    assert_detect_matches_numpy(start_backend(), make_toy_frame())
    with pytest.raises(BackendError):
        builder.build_engine(b"not ONNX", {}, b"")
    assert {("IExecutionContext", "execute_async_v3", 1), ("OnnxParser", "get_error", 1)} <= uses
    return json.dumps(list(uses))


def find_unsupported_uses(api_uses, *arguments, **environment):
    command = [sys.executable, tensorrt_api.__file__, *arguments]
    return set(subprocess.check_output(command, input=api_uses, text=True, env=os.environ | environment).split())


def compile_stub_libraries(release_directory, output_directory):
    """Compile libraries of empty functions, which let a release's bindings be imported without TensorRT."""
    bindings_path = release_directory / "tensorrt_bindings/tensorrt.so"
    symbols = subprocess.check_output(["nm", "-Duj", bindings_path], text=True).split()
    source = "".join(f"void {name}() {{}}" for name in symbols if re.fullmatch(r"(create|get|init)\w+", name))
    major_version = release_directory.name.split(".")[0]
    library_names = ("nvinfer", "nvinfer_plugin", "nvonnxparser")
    paths = [output_directory / f"lib{name}.so.{major_version}" for name in library_names]
    for path in paths:
        command = ["cc", "-shared", "-fPIC", "-xc", "-", f"-Wl,-soname,{path.name}", "-o", path]
        subprocess.run(command, input=source, text=True, check=True)
    return paths


def test_tensorrt_rtx_supports_used_api(api_uses):
    assert find_unsupported_uses(api_uses, "tensorrt_rtx") == {"Builder.create_network"}


@pytest.mark.skipif("RSCS6D_TEST_TENSORRT_BINDINGS" not in os.environ, reason=".ci/run fetches the classic bindings")
def test_classic_tensorrt_supports_used_api(api_uses, tmp_path):
    release_directories = list(Path(os.environ["RSCS6D_TEST_TENSORRT_BINDINGS"]).iterdir())
    assert release_directories
    for directory in release_directories:  # Each is named after its version.
        stub_libraries = compile_stub_libraries(directory, tmp_path)
        unsupported = find_unsupported_uses(api_uses, "tensorrt_bindings", *stub_libraries, PYTHONPATH=str(directory))
        assert unsupported - {"BuilderFlag.REQUIRE_USER_ALLOCATION"} == {"Builder.create_network"}, directory.name
