"""`rscs6d onboard`: from a mesh file to a bundle."""

import json

import msgspec
import pytest

import rscs6d
from rscs6d.cli import main
from rscs6d_export import onboarding
from rscs6d_export.exporter import ExportResult
from rscs6d_runtime.backends.tensorrt.builder import build_engine
from rscs6d_runtime.backends.warmup import create_example_inputs
from rscs6d_runtime.bundle.archive import read_bundle
from rscs6d_scenes.meshes.demo_mesh import create_demo_mesh
from rscs6d_scenes.rendering.view import SMALL_INTRINSICS
from tests.support.rendered_video import VideoRenderer, is_correct, make_world_pose


@pytest.fixture(scope="module")
def mesh_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("mesh") / "bracket.stl"
    create_demo_mesh().as_trimesh().export(path)
    return path


@pytest.fixture(scope="module")
def result(mesh_path, tmp_path_factory):
    output = tmp_path_factory.mktemp("onboarded") / "bracket.rscs6d"
    return rscs6d.onboard_objects(mesh_path, output=output, units="m", distance=(0.3, 0.7))


@pytest.mark.slow
def test_bundle_passes_parity_and_finds_the_object(result):
    assert result.parity.passed
    assert [stage.stage for stage in result.parity.stages] == ["locate", "refine", "polish"]
    assert result.parity.recall.bundle >= 30
    estimator = rscs6d.PoseEstimator(result.bundle, "cpu")
    assert estimator.objects[0].distance == (0.3, 0.7)
    frame, (T_camera_object,) = VideoRenderer(estimator.objects[0]).render_frame(0, make_world_pose(0.03, 110))
    (pose,) = estimator(frame)
    assert is_correct(pose, T_camera_object)


@pytest.mark.slow
@pytest.mark.parametrize("stage", ["detect", "locate"])
def test_graph_builds_in_tensorrt(result, stage):
    pytest.importorskip("tensorrt_rtx")
    bundle = read_bundle(result.bundle)
    inputs = create_example_inputs(bundle.manifest, SMALL_INTRINSICS, 4)[stage]
    plan, _ = build_engine(bundle.graphs[stage], {name: array.shape for name, array in inputs.items()}, b"")
    assert len(plan) > 100_000


@pytest.mark.slow
@pytest.mark.parametrize(("wrong_count", "expected_status"), [(1, 0), (10, 1)])
def test_command_writes_no_bundle_if_too_many_poses_are_wrong(
    result, mesh_path, tmp_path, monkeypatch, capsys, wrong_count, expected_status
):
    recall = msgspec.structs.replace(result.parity.recall, accepted=100, false_poses=wrong_count)

    def export_with_wrong_poses(run, output, progress):
        output.write_bytes(b"bundle")
        return ExportResult(str(output), "id", "fp32", 6, msgspec.structs.replace(result.parity, recall=recall), None)

    monkeypatch.setattr(onboarding, "export", export_with_wrong_poses)
    output = tmp_path / "bracket.rscs6d"
    assert main(["onboard", str(mesh_path), "--units", "m", "-o", str(output), "--json"]) == expected_status
    captured = capsys.readouterr()
    assert list(tmp_path.iterdir()) == ([] if expected_status else [output])
    message = captured.err if expected_status else json.loads(captured.out)["verdict"]["message"]
    assert f"{wrong_count} of 100 accepted poses were wrong" in message


@pytest.mark.slow
def test_training_refuses_an_onboarded_bundle(result, tmp_path):
    with pytest.raises(rscs6d.InputError, match="train from its mesh"):
        rscs6d.train(output=tmp_path / "warm", initial_run=result.bundle)
    with pytest.raises(rscs6d.InputError, match="train from its mesh"):
        rscs6d.finetune_run(result.bundle, source=tmp_path, output=tmp_path / "cell")


def test_invalid_arguments_are_refused_before_any_mesh_is_read(tmp_path):
    output = tmp_path / "part.rscs6d"
    for arguments in ({}, {"meshes": "part.stl", "dataset": tmp_path}, {"meshes": "part.stl", "objects": [1]}):
        with pytest.raises(rscs6d.InputError, match="either mesh files, or --dataset"):
            rscs6d.onboard_objects(output=output, **arguments)
    with pytest.raises(rscs6d.InputError, match="1 to 8 objects, got 9"):
        rscs6d.onboard_objects([f"part{index}.stl" for index in range(9)], output=output)
    output.write_text("existing")
    with pytest.raises(rscs6d.InputError, match="exists"):
        rscs6d.onboard_objects("part.stl", output=output)
    assert output.read_text() == "existing"
