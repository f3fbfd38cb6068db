"""Check a GPU host without a network: train briefly, then compare each backend's poses with the CPU's and time it.

    python benchmarks/gpu_check.py [part.rscs6d] [--run runs/part] [--minutes 2]
    python benchmarks/gpu_check.py --pack DIR [--python-version 3.12] [--host-packages freeze.txt]

A step whose library or device is missing is reported as not found. The exit status is 1 if any other step fails.
"""

import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

import cyclopts
from timing import measure_median_ms

import rscs6d
from rscs6d.console import print_json, print_table
from rscs6d_runtime.backends.base import InferenceBackend
from rscs6d_runtime.backends.factory import BackendName, create_backend
from rscs6d_runtime.bundle.archive import Bundle, read_bundle
from rscs6d_runtime.diagnostics.latency import DEFAULT_RUN_COUNT, Benchmark, measure_latency
from rscs6d_runtime.diagnostics.parity import Parity, compare_poses
from rscs6d_runtime.estimation.estimator import Estimator


class MissingRequirementError(Exception):
    """The host lacks a library or a device that a step needs."""


@dataclass
class StepResult:
    """The outcome of one step of the check."""

    name: str
    status: Literal["passed", "failed", "not found"] = "passed"
    detail: str = ""
    parity: Parity | None = None
    timing: Benchmark | None = None
    tracked_ms: float | None = None

    def record_measurements(self, parity: Parity, timing: Benchmark, reference_name: str) -> None:
        """Set the status and the detail from a parity check against `reference_name` and a latency measurement."""
        self.parity = parity
        self.timing = timing
        self.status = "passed" if parity.passed else "failed"
        difference = "; ".join(parity.failures) or f"{parity.median_mm:.4f} mm, {parity.median_degrees:.4f}°"
        self.detail = f"{timing.median_ms:.2f} ms (p99 {timing.p99_ms:.2f}); against {reference_name}: {difference}"


@dataclass
class CheckReport:
    """The results of all steps, in order."""

    steps: list[StepResult] = field(default_factory=list)

    @contextmanager
    def record_step(self, name: str) -> Iterator[StepResult]:
        """Record how a step ends and suppress its exception, so that one visit to a GPU host runs every step."""
        print(f"== {name}", file=sys.stderr)
        step = StepResult(name)
        self.steps.append(step)
        try:
            yield step
        except MissingRequirementError as error:
            step.status = "not found"
            step.detail = str(error)
        except Exception as error:
            traceback.print_exc()
            step.status = "failed"
            step.detail = f"{type(error).__name__}: {error}"


def main(
    bundle: Path | None = None,
    /,
    *,
    run: Path | None = None,
    minutes: float = 2,
    runs: int = DEFAULT_RUN_COUNT,
    json: bool = False,
    pack: Path | None = None,
    python_version: str = f"{sys.version_info.major}.{sys.version_info.minor}",
    host_packages: Path | None = None,
    onnxruntime: Literal["cpu", "gpu"] = "cpu",
    part_mib: float = 60,
) -> int:
    """Train briefly, then check and time every backend that this host has.

    Args:
        bundle: The bundle to check. By default it is exported from --run, or from the model trained here.
        run: The run that the bundle was exported from, for the steps that use torch.
        minutes: The training budget.
        runs: The number of frames to time on each backend.
        json: Print one JSON object.
        pack: Do not run the check. Write it to this new directory for an offline host, where `sh run.sh` runs it.
        python_version: With --pack, the host's Python version.
        host_packages: With --pack, the host's `pip freeze` output. Those distributions are not packed.
        onnxruntime: With --pack, which build of onnxruntime to include.
        part_mib: With --pack, the maximum size of a part, up to 60.
    """
    if pack:
        from gpu_pack import pack_gpu_check

        pack_gpu_check(
            pack,
            bundle,
            run,
            python_version=python_version,
            host_packages=host_packages,
            onnxruntime_extra=onnxruntime,
            part_mib=part_mib,
        )
        print(f"Copy {pack} to the host, and run there: sh {pack.name}/run.sh")
        return 0

    report = CheckReport()
    with tempfile.TemporaryDirectory() as directory:
        bundle, run = prepare_model(report, bundle, run, Path(directory), minutes)
        if bundle:
            check_backends(report, read_bundle(bundle), run, runs)
    passed = all(step.status != "failed" for step in report.steps)
    if json:
        print_json({"passed": passed, "steps": report.steps})
    else:
        print_table([(step.name, step.status, step.detail) for step in report.steps], ("Step", "Result", "Detail"))
    return 0 if passed else 1


def prepare_model(
    report: CheckReport, bundle: Path | None, run: Path | None, directory: Path, minutes: float
) -> tuple[Path | None, Path | None]:
    """Check training on CUDA, and return the bundle and the run to use: the given ones, or else new ones."""
    is_model_given = bool(bundle or run)
    with report.record_step("training on CUDA") as step:
        require_torch_on_cuda()
        step.detail = train_demo_object(directory, minutes, "cuda")
        run = run if is_model_given else directory / "cuda"
    if not (bundle or run):
        with report.record_step("training on the CPU") as step:
            step.detail = train_demo_object(directory, minutes, "cpu")
            run = directory / "cpu"
    if run and not bundle:
        with report.record_step("export"):
            bundle = Path(rscs6d.export(run, output=directory / "part.rscs6d", ignore_verdict=True).bundle)
    return bundle, run


def require_torch_on_cuda() -> None:
    """Raise MissingRequirementError unless torch is installed and finds a CUDA device."""
    if not find_spec("torch"):
        raise MissingRequirementError('torch is not installed. In a clone of rscs6d, run: pip install ".[train]"')
    import torch

    if not torch.cuda.is_available():
        raise MissingRequirementError("torch finds no CUDA device.")


def train_demo_object(directory: Path, minutes: float, device: str) -> str:
    """Train the demo object into `directory / device`, and return a one-line summary."""
    from rscs6d_scenes.meshes.demo_mesh import create_demo_mesh

    mesh_path = directory / "bracket.stl"
    create_demo_mesh().as_trimesh().export(mesh_path)
    summary = rscs6d.train(mesh_path, output=directory / device, units="m", minutes=minutes, device=device)
    accuracy = f"{summary.held_out.correct} of {summary.held_out.targets} held-out poses correct"
    return f"{summary.steps} steps in {summary.minutes:.1f} minutes; {accuracy}"


def check_backends(report: CheckReport, bundle: Bundle, run: Path | None, run_count: int) -> None:
    """Compare the CPU backend with the bundle's stored poses, and every other backend with the CPU's."""
    manifest = bundle.manifest
    frames = list(bundle.reference_frames)
    backend_factories: dict[str, Callable[[], InferenceBackend]] = {
        "onnxruntime on the CPU": partial(create_runtime_backend, bundle, "cpu"),
        "compiled for the CPU": partial(create_runtime_backend, bundle, "compiled"),
        "TensorRT": partial(create_runtime_backend, bundle, "tensorrt"),
        "onnxruntime on CUDA": partial(create_runtime_backend, bundle, "cuda"),
        # This is last because a failed graph capture can leave CUDA unusable.
        "torch with CUDA graphs": partial(create_torch_backend, run),
    }
    reference_name = "the stored poses"
    expected_poses = [case.poses for case in manifest.reference_cases]
    for name, backend_factory in backend_factories.items():
        with report.record_step(name) as step:
            estimator = Estimator(backend_factory(), manifest.objects, bundle.meshes, manifest.settings)
            poses = [estimator(frame) for frame in frames]
            parity = measure_parity(expected_poses, poses, estimator, bundle)
            step.record_measurements(parity, measure_latency(estimator, frames, run_count), reference_name)
            priors, frame = max(zip(poses, frames, strict=True), key=lambda pair: len(pair[0]))
            step.tracked_ms = measure_median_ms(partial(estimator.refine_priors, frame, priors[:1]), run_count)
            step.detail += f"; {step.tracked_ms:.2f} ms tracked"
            if estimator.backend == "tensorrt":
                with report.record_step("TensorRT with GpuFrame") as gpu_frame_step:
                    check_gpu_frames(gpu_frame_step, estimator, bundle, run_count)
            if estimator.backend == "cpu":
                reference_name = "the CPU"
                expected_poses = poses


def check_gpu_frames(step: StepResult, estimator: Estimator, bundle: Bundle, run_count: int) -> None:
    """Compare the poses from frames in device memory with those from the same frames in host memory."""
    require_torch_on_cuda()
    import torch

    def upload_frame(frame: rscs6d.Frame) -> rscs6d.GpuFrame:
        rgb = torch.tensor(frame.rgb, device="cuda")
        depth = None if frame.depth is None else torch.tensor(frame.depth, device="cuda")
        return rscs6d.GpuFrame(rgb=rgb, depth=depth, depth_scale=frame.depth_scale, intrinsics=frame.intrinsics)

    gpu_frames = [upload_frame(frame) for frame in bundle.reference_frames]
    expected_poses = [estimator(frame) for frame in bundle.reference_frames]
    parity = measure_parity(expected_poses, [estimator(frame) for frame in gpu_frames], estimator, bundle)
    step.record_measurements(parity, measure_latency(estimator, gpu_frames, run_count), "host frames")


def measure_parity(expected_poses: list, actual_poses: list, estimator: Estimator, bundle: Bundle) -> Parity:
    """Compare two lists of poses per frame at the bundle's own tolerances."""
    manifest = bundle.manifest
    return compare_poses(
        expected_poses,
        actual_poses,
        manifest.objects,
        manifest.tolerances,
        estimator.score_thresholds,
        estimator.backend,
    )


def create_runtime_backend(bundle: Bundle, name: BackendName) -> InferenceBackend:
    """Create one of the runtime's backends, or raise MissingRequirementError."""
    try:
        return create_backend(bundle, name)
    except rscs6d.BackendError as error:
        raise MissingRequirementError(str(error)) from error


def create_torch_backend(run: Path | None) -> InferenceBackend:
    """Create a backend that replays the torch model of `run` as CUDA graphs."""
    require_torch_on_cuda()
    if run is None:
        raise MissingRequirementError("Pass --run with the run that the bundle was exported from.")
    from torch_graphs import TorchGraphBackend

    from rscs6d_training.runs.storage import load_run

    return TorchGraphBackend(load_run(run).model.to("cuda").create_stages(), "cuda")


if __name__ == "__main__":
    cyclopts.run(main)
