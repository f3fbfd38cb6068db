import importlib.metadata
import json
import os
import subprocess
import sys

import gpu_check
import pytest
import torch
from gpu_pack import NEVER_PACKED, collect_requirements
from torch_graphs import TorchGraphBackend

from rscs6d_runtime.bundle.archive import read_bundle
from rscs6d_runtime.diagnostics.parity import compare_poses
from rscs6d_runtime.estimation.estimator import Estimator
from rscs6d_training.runs.storage import load_run
from tests.support.altered_bundles import write_bundle_with_shifted_poses

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="on a GPU host, run the script itself")

STATUSES_WITHOUT_GPU = {
    "training on CUDA": "not found",
    "onnxruntime on the CPU": "passed",
    "compiled for the CPU": "passed",
    "TensorRT": "not found",
    "onnxruntime on CUDA": "not found",
    "torch with CUDA graphs": "not found",
}


def parse_statuses(output):
    return {step["name"]: step["status"] for step in json.loads(output)["steps"]}


def test_missing_gpu_steps_are_reported_as_not_found(trained_bundle, trained_run, capsys):
    assert gpu_check.main(trained_bundle, run=trained_run, runs=2, json=True) == 0
    assert parse_statuses(capsys.readouterr().out) == STATUSES_WITHOUT_GPU


def test_shifted_reference_poses_fail_the_check(trained_bundle, tmp_path, capsys):
    shifted_bundle = write_bundle_with_shifted_poses(trained_bundle, tmp_path / "shifted.rscs6d", offset_mm=1)
    assert gpu_check.main(shifted_bundle, runs=1, json=True) == 1
    assert parse_statuses(capsys.readouterr().out)["onnxruntime on the CPU"] == "failed"


@pytest.mark.slow
def test_stages_traced_on_one_frame_match_reference_poses_of_another(trained_bundle, trained_run):
    bundle = read_bundle(trained_bundle)
    manifest = bundle.manifest
    backend = TorchGraphBackend(load_run(trained_run).model.create_stages(), "cpu")
    poses = map(Estimator(backend, manifest.objects, bundle.meshes, manifest.settings), bundle.reference_frames)
    expected_poses = [case.poses for case in manifest.reference_cases]
    assert compare_poses(expected_poses, poses, manifest.objects, manifest.tolerances).passed


def test_requirements_are_transitive_and_stop_at_excluded_names():
    requirements = collect_requirements(["rscs6d[train,cpu]"], NEVER_PACKED | {"scipy"}, "3.12")
    assert {"numpy", "onnxruntime", "trimesh", "llvmlite"} <= requirements.keys()
    assert not {"rscs6d", "torch", "triton", "scipy", "pytest", "tomli"} & requirements.keys()


@pytest.mark.slow
def test_packed_check_passes_and_detects_a_corrupt_part(tmp_path):
    installed_names = {distribution.name for distribution in importlib.metadata.distributions()}
    host_packages = tmp_path / "freeze.txt"
    host_packages.write_text("\n".join(installed_names - {"msgspec"}) + "\ntensorrt-rtx")
    pack_directory = tmp_path / "pack"
    assert gpu_check.main(pack=pack_directory, host_packages=host_packages, part_mib=2) == 0
    parts = sorted(pack_directory.glob("part-*"))
    assert len(parts) > 1
    assert max(part.stat().st_size for part in parts) <= 2 * 2**20

    command = ["sh", pack_directory / "run.sh", "--runs", "2", "--json"]
    environment = os.environ | {"PYTHON": sys.executable}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert parse_statuses(result.stdout) == STATUSES_WITHOUT_GPU
    assert (pack_directory / "unpacked/site/rscs6d_runtime").is_dir()
    assert (pack_directory / "unpacked/site/msgspec").is_dir()

    parts[1].write_bytes(b"truncated")
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode != 0
    assert parts[1].name in result.stdout
