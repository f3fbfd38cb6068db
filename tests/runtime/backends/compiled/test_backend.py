"""The "compiled" backend, its cache and `build`."""

import json
import logging
import os
import subprocess
import sys
from dataclasses import replace

import msgspec
import numpy as np
import pytest

import rscs6d
from rscs6d.cli import main
from rscs6d_runtime.backends.compiled import backend as compiled_backend
from rscs6d_runtime.backends.compiled import cache, llvm_target
from rscs6d_runtime.backends.compiled.compiler.driver import compile_graph
from rscs6d_runtime.backends.compiled.program import CompileRequest
from rscs6d_runtime.backends.factory import create_backend
from rscs6d_runtime.bundle.archive import read_bundle, write_bundle
from rscs6d_runtime.errors import BackendError, BundleError
from tests.support.toy_bundle import DETECT_GRAPH, HAS_CUDA_DRIVER, make_toy_bundle, make_toy_frame

GATHER_GRAPH = """
locate (float[height, width] depth, int32[candidates] pixel) => (float[candidates] sample) {
    shape = Constant<value = int64[1] {-1}>()
    flat = Reshape(depth, shape)
    sample = Gather(flat, pixel)
}"""
requires_no_gpu = pytest.mark.skipif(HAS_CUDA_DRIVER, reason="this host has an NVIDIA driver")


@pytest.fixture
def cache_directory(monkeypatch, tmp_path):
    monkeypatch.setenv("RSCS6D_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compiled_requests(monkeypatch, cache_directory):
    """The requests that reach the compiler, which runs in this process to save the start of a child."""
    requests = []

    def run_compiler(encoded_request):
        requests.append(msgspec.msgpack.decode(encoded_request, type=CompileRequest))
        return msgspec.msgpack.encode(compile_graph(requests[-1]))

    monkeypatch.setattr(cache, "_run_compiler", run_compiler)
    return requests


def start_backend(**graph_texts):
    return create_backend(make_toy_bundle(**{"locate": GATHER_GRAPH} | graph_texts), "compiled")


def assert_gather_matches_numpy(backend, height=12, row_count=3):
    frame = make_toy_frame(height)
    backend.load_frame(frame)
    pixels = np.random.default_rng(0).integers(0, 10 * height, row_count, np.int32)
    outputs = backend.run_stage("locate", {"pixel": pixels})
    np.testing.assert_array_equal(outputs["sample"], frame["depth"].ravel()[pixels], strict=True)


def assert_detect_matches_numpy(backend, frame):
    backend.load_frame(frame)
    outputs = backend.run_stage("detect", {"gains": np.ones(3, np.float32)})
    np.testing.assert_allclose(outputs["sum"], frame["color"] + frame["depth"], rtol=1e-6)
    np.testing.assert_array_equal(outputs["scaled"], np.full(3, frame["depth"].max()), strict=True)


def test_one_program_serves_every_batch_size_and_image_size(compiled_requests):
    backend = start_backend()
    for height, row_count in [(12, 1), (1, 2), (300, 17), (12, 100)]:
        assert_gather_matches_numpy(backend, height, row_count)
    assert len(compiled_requests) == 1
    assert not backend._fallbacks


def test_only_the_first_camera_waits_for_the_compiler(compiled_requests):
    backend = start_backend()
    assert_detect_matches_numpy(backend, make_toy_frame(12))
    assert not backend._fallbacks
    for height in (20, 12, 5):
        assert_detect_matches_numpy(backend, make_toy_frame(height))
    assert [request.image_size for request in compiled_requests] == [None, (12, 10)]

    backend = start_backend()
    for height in (20, 12):  # The second is now in the cache.
        assert_detect_matches_numpy(backend, make_toy_frame(height))
    assert not backend._fallbacks


def test_accepts_strided_and_read_only_frames(compiled_requests):
    frame = {name: array[::2, ::-1] for name, array in make_toy_frame().items()}
    frame["depth"].flags.writeable = False
    assert_detect_matches_numpy(start_backend(), frame)


def test_images_of_different_sizes_are_refused(compiled_requests):
    backend = start_backend()
    backend.load_frame({"color": make_toy_frame(20)["color"], "depth": make_toy_frame(12)["depth"]})
    with pytest.raises(ValueError, match=r"\(20, 10\) and depth \(12, 10\)"):
        backend.run_stage("locate", {"pixel": np.int32([150])})


def test_unsupported_stage_runs_in_onnxruntime_and_is_not_compiled_again(compiled_requests, caplog):
    graph = GATHER_GRAPH.replace("sample = Gather(flat, pixel)", "g = Gather(flat, pixel) sample = Mean(g, g)")
    with caplog.at_level(logging.INFO):
        for _ in range(2):
            assert_gather_matches_numpy(start_backend(locate=graph))
    assert "does not support the operator Mean" in caplog.text
    assert len(compiled_requests) == 1


def test_cache_is_reused_until_graph_processor_or_compiler_changes(compiled_requests, monkeypatch):
    def count_compilations(**graph_texts):
        compiled_requests.clear()
        start_backend(**graph_texts)
        return len(compiled_requests)

    assert [count_compilations(), count_compilations()] == [1, 0]
    assert count_compilations(locate=GATHER_GRAPH.replace("flat", "pixels")) == 1
    other_target = msgspec.structs.replace(llvm_target.get_host_target(), features="")
    monkeypatch.setattr(compiled_backend, "get_host_target", lambda: other_target)
    assert count_compilations() == 1
    monkeypatch.setattr(cache, "_compute_compiler_digest", lambda: b"another version")
    assert [count_compilations(), count_compilations()] == [1, 0]


@pytest.mark.parametrize("fault", ["truncated", "bit flip", "writable by others", "other owner", "renamed"])
def test_invalid_cache_entry_is_never_loaded(compiled_requests, cache_directory, monkeypatch, fault):
    start_backend()
    (path,) = cache_directory.rglob("*.program")
    data = path.read_bytes()
    if fault == "writable by others":
        path.chmod(0o666)
    elif fault == "other owner":
        monkeypatch.setattr(os, "geteuid", lambda: -1)
        monkeypatch.setattr("rscs6d_runtime.backends.cache_files._ROOT_USER_ID", -1)
    elif fault == "renamed":
        start_backend(locate=GATHER_GRAPH.replace("sample = Gather(flat, pixel)", "sample = Cast<to = 1>(pixel)"))
        (other_path,) = set(cache_directory.rglob("*.program")) - {path}
        other_path.replace(path)
    else:
        path.write_bytes(data[:100] if fault == "truncated" else data[:-1] + bytes([data[-1] ^ 1]))
    compiled_requests.clear()
    assert_gather_matches_numpy(start_backend())
    assert len(compiled_requests) == 1


def test_unwritable_cache_warns_at_start_and_fails_build(compiled_requests, cache_directory, tmp_path, caplog):
    cache_directory.write_text("a file instead of a directory")
    assert_gather_matches_numpy(start_backend())
    assert "RSCS6D_CACHE" in caplog.text
    write_bundle(tmp_path / "toy.rscs6d", make_toy_bundle(detect=DETECT_GRAPH.replace("[rows]", "[cell_rows]")))
    with pytest.raises(BackendError, match="RSCS6D_CACHE"):
        rscs6d.build(tmp_path / "toy.rscs6d", backend="compiled")


def test_invalid_graph_error_names_stage_and_is_not_cached(cache_directory):
    bundle = make_toy_bundle()
    with pytest.raises(BundleError, match="locate graph"):
        create_backend(replace(bundle, graphs={**bundle.graphs, "locate": b"not ONNX"}), "compiled")
    assert not list(cache_directory.rglob("*.program"))


def test_compiler_process_ignores_modules_in_the_working_directory(cache_directory, monkeypatch, tmp_path):
    (tmp_path / "onnx.py").write_text("raise SystemExit('imported from the working directory')")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    backend = start_backend()
    assert_gather_matches_numpy(backend)
    assert not backend._fallbacks


def test_forked_child_is_refused(compiled_requests, monkeypatch):
    backend = start_backend()
    monkeypatch.setattr(os, "getpid", lambda: -1)
    with pytest.raises(BackendError, match="fork"):
        backend.load_frame(make_toy_frame())


@requires_no_gpu
def test_auto_selects_the_compiler_only_if_it_is_installed(monkeypatch, caplog):
    with caplog.at_level(logging.INFO):
        assert create_backend(make_toy_bundle()).name == "compiled"
    assert "Using the compiled backend" in caplog.text
    monkeypatch.setattr(llvm_target, "find_spec", lambda name: None)
    llvm_target.import_llvm.cache_clear()
    assert create_backend(make_toy_bundle()).name == "cpu"
    with pytest.raises(BackendError, match=r"\.\[compiled\]"):
        create_backend(make_toy_bundle(), "compiled")


@requires_no_gpu
def test_build_reports_cached_and_unsupported_stages(compiled_requests, tmp_path, capsys):
    path = tmp_path / "toy.rscs6d"
    write_bundle(path, make_toy_bundle(detect=DETECT_GRAPH.replace("[rows]", "[cell_rows]")))
    assert main(["build", str(path)]) == 0
    assert "Runs in onnxruntime" in capsys.readouterr().out
    assert main(["build", str(path), "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["backend"] == "compiled"
    assert [(each["cached"], bool(each["fallback_reason"])) for each in report["engines"]] == [
        (True, False),
        (True, True),
    ]
    assert len(compiled_requests) == 2


@pytest.mark.slow
@pytest.mark.parametrize("fixture_name", ["trained_bundle", "paper_bundle", "deep6dpose_bundle", "exported_bundle"])
def test_every_stage_compiles_and_passes_the_parity_gate(request, fixture_name):
    path = request.getfixturevalue(fixture_name)
    report = rscs6d.build(path, backend="compiled")
    assert {each.stage: each.fallback_reason for each in report.engines} == dict.fromkeys(
        read_bundle(path).manifest.stages.keys() - {"prepare"}
    )
    parity = rscs6d.validate(path, backend="compiled")
    assert parity.passed, parity.failures


@requires_no_gpu
@pytest.mark.slow
def test_estimator_imports_neither_onnx_nor_onnxruntime(trained_bundle):
    script = """
import sys, rscs6d
assert rscs6d.bench(sys.argv[1], runs=2).poses_per_frame >= 1
assert not {"onnx", "onnxruntime", "torch"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script, trained_bundle], check=True)
