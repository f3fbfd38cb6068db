import json
import shlex
from dataclasses import replace

import msgspec
import numpy as np
import onnxruntime
import pytest

from rscs6d.cli import main
from rscs6d_calibration.camera_io import write_camera
from rscs6d_runtime.backends.tensorrt import library
from rscs6d_runtime.bundle.archive import read_bundle, write_bundle
from rscs6d_runtime.diagnostics.inspection import inspect_bundle
from rscs6d_runtime.errors import BundleError, InputError
from rscs6d_runtime.geometry.intrinsics import Intrinsics
from tests.support.toy_bundle import make_toy_bundle

CAMERA = Intrinsics(width=200, height=120, fx=300.0, fy=300.0, cx=99.5, cy=59.5)


@pytest.fixture(autouse=True)
def cache_directory(monkeypatch, tmp_path):
    monkeypatch.setenv("RSCS6D_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def without_tensorrt(monkeypatch):
    monkeypatch.setattr(library, "find_spec", lambda name: None)


def parse_flags(command):
    return dict(argument.partition("=")[::2] for argument in shlex.split(command)[1:])


def parse_name_list(text):
    return dict(item.split(":") for item in text.split(","))


def test_command_reports_id_version_and_objects(trained_bundle, capsys):
    manifest = read_bundle(trained_bundle).manifest
    assert main(["inspect", str(trained_bundle), "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["bundle_id"], report["format_version"], report["extracted"]) == (manifest.id, 1, [])
    assert [info["name"] for info in report["objects"]] == [info.name for info in manifest.objects]

    assert main(["inspect", str(trained_bundle)]) == 0
    text = capsys.readouterr().out
    assert manifest.id in text
    assert manifest.objects[0].name in text


@pytest.mark.slow
@pytest.mark.usefixtures("without_tensorrt")
def test_files_and_shapes_of_every_command_run_in_onnxruntime(trained_bundle, tmp_path, capsys):
    write_camera(tmp_path / "camera.yaml", CAMERA)
    output_directory = tmp_path / "graphs"
    options = ["--extract", str(output_directory), "--intrinsics", str(tmp_path / "camera.yaml")]
    assert main(["inspect", str(trained_bundle), *options]) == 0
    assert "No plan files: TensorRT is not installed" in capsys.readouterr().out

    manifest = read_bundle(trained_bundle).manifest
    commands = list(map(parse_flags, (output_directory / "trtexec.txt").read_text().splitlines()))
    assert {flags["--onnx"] for flags in commands} == {f"{stage}.onnx" for stage in manifest.stages}
    assert parse_name_list(commands[0]["--shapes"])["depth"] == "120x200"
    for flags in commands:
        shapes = parse_name_list(flags["--shapes"])
        input_files = parse_name_list(flags["--loadInputs"])
        inputs = {}
        for spec in manifest.stages[flags["--onnx"].removesuffix(".onnx")].inputs:
            shape = tuple(map(int, shapes[spec.name].split("x"))) if spec.name in shapes else spec.shape
            inputs[spec.name] = np.fromfile(output_directory / input_files[spec.name], spec.dtype).reshape(shape)
        onnxruntime.InferenceSession(output_directory / flags["--onnx"]).run(None, inputs)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*Timing cache operations are no-ops")
def test_plan_files_are_engines_without_the_cache_checksum(tmp_path, cache_directory):
    pytest.importorskip("tensorrt_rtx")
    bundle = make_toy_bundle(
        detect="graph (float[height, width] depth) => (float[height, width] negated) { negated = Neg(depth) }",
        locate="graph (float[candidates, 3] centers) => (float[candidates, 3] negated) { negated = Neg(centers) }",
    )
    write_bundle(tmp_path / "toy.rscs6d", bundle)
    info = inspect_bundle(tmp_path / "toy.rscs6d", tmp_path / "graphs")

    assert info.plan_error is None
    plan_files = [parse_flags(stage.plan_command)["--loadEngine"] for stage in info.extracted]
    assert plan_files == ["detect.plan", "locate.batch1.plan", "locate.batch4.plan", "locate.batch16.plan"]
    plans = {(tmp_path / "graphs" / name).read_bytes() for name in plan_files}
    assert plans == {path.read_bytes()[32:] for path in cache_directory.rglob("*.engine")}


def test_existing_directory_is_not_overwritten(trained_bundle, tmp_path):
    with pytest.raises(InputError, match="already exists"):
        inspect_bundle(trained_bundle, tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_intrinsics_require_extract(trained_bundle):
    with pytest.raises(InputError, match="extract is not set"):
        inspect_bundle(trained_bundle, intrinsics=CAMERA)


def test_stage_name_with_path_separator_is_rejected(tmp_path):
    bundle = make_toy_bundle()
    manifest = msgspec.structs.replace(bundle.manifest, stages={"../detect": bundle.manifest.stages["detect"]})
    write_bundle(
        tmp_path / "toy.rscs6d", replace(bundle, manifest=manifest, graphs={"../detect": bundle.graphs["detect"]})
    )
    with pytest.raises(BundleError, match="not an identifier"):
        inspect_bundle(tmp_path / "toy.rscs6d", tmp_path / "graphs")
    assert [path.name for path in tmp_path.iterdir()] == ["toy.rscs6d"]
