import os
import platform
import subprocess
import sys
import threading
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rscs6d_runtime import system
from rscs6d_runtime.backends import onnx_runtime
from rscs6d_runtime.backends.factory import create_backend
from rscs6d_runtime.errors import BackendError, BundleError, InputError
from tests.support.toy_bundle import HAS_CUDA_DRIVER, assert_locate_matches_numpy, make_toy_bundle, make_toy_frame

requires_no_gpu = pytest.mark.skipif(HAS_CUDA_DRIVER, reason="this host has an NVIDIA driver")


@pytest.fixture(scope="module")
def cpu_backend():
    return create_backend(make_toy_bundle(), "cpu")


@given(row_count=st.integers(1, 100), height=st.integers(1, 40))
def test_runs_any_candidate_count_at_any_frame_size(cpu_backend, row_count, height):
    frame = make_toy_frame(height)
    cpu_backend.load_frame(frame)
    assert_locate_matches_numpy(cpu_backend, frame, row_count)


def test_accepts_strided_and_read_only_frames(cpu_backend):
    frame = {name: array[::2, ::-1] for name, array in make_toy_frame().items()}
    frame["depth"].flags.writeable = False
    cpu_backend.load_frame(frame)
    outputs = cpu_backend.run_stage("detect", {"gains": np.ones(3, np.float32)})
    np.testing.assert_allclose(outputs["sum"], frame["color"] + frame["depth"], rtol=1e-6)


@requires_no_gpu
@pytest.mark.parametrize(("name", "fix"), [("cuda", r"\.\[gpu\]|driver"), ("tensorrt", "driver|pip install")])
def test_unavailable_backend_error_names_fix(name, fix):
    with pytest.raises(BackendError, match=fix):
        create_backend(make_toy_bundle(), name)


@requires_no_gpu
@pytest.mark.filterwarnings("ignore:Specified provider")
def test_silent_fallback_from_cuda_to_cpu_raises(monkeypatch):
    providers = [onnx_runtime.CUDA_PROVIDER, onnx_runtime.CPU_PROVIDER]
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: providers)
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: None)
    try:
        with pytest.raises(BackendError, match="could not start on the GPU"):
            create_backend(make_toy_bundle(), "cuda")
    finally:
        onnx_runtime._load_cuda_libraries.cache_clear()


def test_unknown_backend_error_lists_valid_names():
    with pytest.raises(InputError, match="auto, tensorrt, cuda, compiled, cpu"):
        create_backend(make_toy_bundle(), "gpu")


def test_invalid_graph_error_names_stage():
    bundle = make_toy_bundle()
    with pytest.raises(BundleError, match="locate graph"):
        create_backend(replace(bundle, graphs={**bundle.graphs, "locate": b"not ONNX"}), "cpu")


@pytest.mark.parametrize("thread_count", [1, 3])
def test_environment_variable_sets_thread_count(monkeypatch, thread_count):
    monkeypatch.setenv("RSCS6D_THREADS", str(thread_count))
    initial_threads = set(threading.enumerate())
    backend = create_backend(make_toy_bundle(), "cpu")
    frame = make_toy_frame()
    backend.load_frame(frame)
    assert_locate_matches_numpy(backend, frame, 7)
    worker_count = len(set(threading.enumerate()) - initial_threads)
    assert min(thread_count - 1, 1) <= worker_count <= thread_count - 1


@pytest.mark.parametrize("value", ["all", "0", "257"])
def test_invalid_thread_count_is_rejected(monkeypatch, value):
    monkeypatch.setenv("RSCS6D_THREADS", value)
    with pytest.raises(InputError, match="RSCS6D_THREADS"):
        create_backend(make_toy_bundle(), "cpu")


def test_telemetry_is_disabled_before_onnxruntime_is_imported():
    script = """
import os, sys
from rscs6d_runtime.backends import factory, onnx_runtime
assert "onnxruntime" not in sys.modules
onnx_runtime._import_onnxruntime()
assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
"""
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


@pytest.mark.parametrize(
    ("machine", "online_cores", "version", "is_refused"),
    [
        ("aarch64", "0-3", "1.23.0", True),
        ("aarch64", "0,3-5", "1.9.0+cu126", True),
        ("aarch64", "0-5", "1.23.0", False),
        ("aarch64", "0-3", "1.27.0", False),
        ("x86_64", "0-3", "1.23.0", False),
    ],
)
def test_import_that_would_abort_is_refused(monkeypatch, tmp_path, machine, online_cores, version, is_refused):
    (tmp_path / "present").write_text("0-5\n")
    (tmp_path / "online").write_text(f"{online_cores}\n")
    monkeypatch.setattr(system, "CPU_SYSFS_DIRECTORY", tmp_path)
    monkeypatch.setattr(platform, "machine", lambda: machine)
    monkeypatch.setattr(onnx_runtime, "get_package_version", {"onnxruntime-gpu": version}.get)
    monkeypatch.delitem(sys.modules, "onnxruntime")
    with pytest.raises(BackendError, match="nvpmodel") if is_refused else nullcontext():
        onnx_runtime._import_onnxruntime.__wrapped__()
    assert ("onnxruntime" not in sys.modules) == is_refused
