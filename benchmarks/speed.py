"""Time every feature through Python and through the command line, beside baselines that are timed in the same run.

    python benchmarks/speed.py RUN BUNDLE DATA [--only real stages] [--absent DATA] [--bin BUNDLE DATA]

BUNDLE is the export of RUN, a model of one object, and DATA is a BOP dataset that shows it. Each case prints lines of
JSON. A command's time includes starting Python, except for `bench`, which times its own frames.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Annotated, Literal

import cyclopts
import numpy as np
import trimesh
from baselines import PaperNetworks, measure_surface_matching
from rendered_views import BENCHMARK_RNG_STREAM
from timing import measure_median_ms, measure_seconds

import rscs6d
from rscs6d_runtime.backends.base import CPU_BACKEND_NAMES
from rscs6d_runtime.diagnostics.latency import measure_latency
from rscs6d_scenes.datasets.bop_writer import write_scene
from rscs6d_scenes.rendering.synthetic_views import SyntheticViewSource
from rscs6d_scenes.rendering.view import View
from rscs6d_training.data.object_specs import ObjectSpec, load_objects_from_files
from rscs6d_training.model_init import create_model
from rscs6d_training.runs.storage import load_run

ResultRows = Iterator[dict[str, object]]

SCENE_COUNT = 10
RUN_COUNT = 50
MAX_REAL_FRAME_COUNT = 40
ROUND_COUNT = 3
IMAGE_SIZES = ((424, 240), (640, 480), (1280, 720), (1920, 1080))
COMMAND_WITH_PEAK_MEMORY = (
    "import sys; from rscs6d.cli import main; from rscs6d_runtime.system import get_peak_memory_mb;"
    "status = main(sys.argv[1:]); print(get_peak_memory_mb()); sys.exit(status)"
)


@dataclass(frozen=True)
class BenchmarkInputs:
    """The arguments of `main`, and a temporary directory."""

    run: Path
    bundle: Path
    data: Path
    temporary_directory: Path
    contrib: Path | None
    recording: Path | None
    other_bundles: tuple[Path, ...]
    absent_data: tuple[Path, ...]
    bin_case: tuple[Path, Path] | None
    baseline: Path | None
    backend: str


def main(
    run: Path,
    bundle: Path,
    data: Path,
    /,
    *,
    only: Annotated[tuple[str, ...], cyclopts.Parameter(consume_multiple=True)] = (),
    contrib: Path | None = None,
    recording: Path | None = None,
    many: tuple[Path, ...] = (),
    absent: Annotated[tuple[Path, ...], cyclopts.Parameter(consume_multiple=True)] = (),
    bin_case: Annotated[tuple[Path, Path] | None, cyclopts.Parameter(name="--bin")] = None,
    baseline: Path | None = None,
    backend: Literal["compiled", "cpu"] = "compiled",
) -> None:
    """Time the cases that `only` names, or else all.

    Args:
        run: A finished run.
        bundle: Its export.
        data: A dataset with real frames of its object.
        only: Any of real, stages, sizes, instances, objects, tracking, frames, start, meshes and tools.
        contrib: Another Python with opencv-contrib, for surface matching. That package replaces this one's OpenCV.
        recording: A RealSense recording to time `run` on.
        many: Bundles of several objects, to time on the same frames.
        absent: Datasets of real frames that do not show the object.
        bin_case: A bundle of several objects, and real frames of a bin that holds them.
        baseline: A script that prints "NUMBER ms", to use as the baseline instead of the paper's networks.
        backend: The backend of the cases other than real and stages, which time both.
    """
    with tempfile.TemporaryDirectory() as directory:
        inputs = BenchmarkInputs(
            run, bundle, data, Path(directory), contrib, recording, many, absent, bin_case, baseline, backend
        )
        for name in only or CASES:
            for row in CASES[name](inputs):
                rounded = {key: round(value, 2) if isinstance(value, float) else value for key, value in row.items()}
                print(json.dumps({"case": name, **rounded}), flush=True)


def time_real_frames(inputs: BenchmarkInputs) -> ResultRows:
    """Alternate between the baseline and each workload on both CPU backends, and report the medians over the rounds."""
    workloads = {
        (backend, name): measure_ms
        for backend in CPU_BACKEND_NAMES
        for name, measure_ms in create_workloads(inputs, backend).items()
    }
    measure_baseline_ms = (
        partial(run_baseline_script, inputs.baseline) if inputs.baseline else PaperNetworks().measure_latency_ms
    )
    rounds = [
        (measure_baseline_ms(), {key: measure() for key, measure in workloads.items()}) for _ in range(ROUND_COUNT)
    ]
    yield {"baseline_ms": statistics.median(baseline_ms for baseline_ms, _ in rounds)}
    for key in workloads:
        yield {
            "backend": key[0],
            "workload": key[1],
            "ms": statistics.median(latencies_ms[key] for _, latencies_ms in rounds),
            "speedup": statistics.median(baseline_ms / latencies_ms[key] for baseline_ms, latencies_ms in rounds),
        }
    if inputs.contrib:
        frames = islice(rscs6d.FrameFolder(inputs.data), 3)
        mesh = load_run(inputs.run).target_objects[0].mesh
        yield measure_surface_matching(inputs.contrib, mesh, frames, inputs.temporary_directory)


def create_workloads(inputs: BenchmarkInputs, backend: str) -> dict[str, Callable[[], float]]:
    """Return, by name, functions that each measure a latency in milliseconds."""
    frames = read_frames(inputs.data)
    estimator = rscs6d.PoseEstimator(inputs.bundle, backend)
    tracker = rscs6d.PoseTracker(estimator, detect_every=10**9)
    if not tracker(frames[0]):
        raise SystemExit(f"{inputs.bundle} finds no pose to track in the first frame of {inputs.data}.")
    workloads = {
        "one object": partial(measure_median_frame_ms, estimator, frames),
        "tracked": partial(measure_median_ms, partial(tracker, frames[0]), RUN_COUNT),
    }
    if inputs.absent_data:
        absent_frames = [frame for data in inputs.absent_data for frame in read_frames(data)]
        cameras = {frame.intrinsics for frame in absent_frames}
        estimators = {camera: rscs6d.PoseEstimator(inputs.bundle, backend, intrinsics=camera) for camera in cameras}
        calls = [partial(estimators[frame.intrinsics], frame) for frame in absent_frames]
        workloads["worst frame without the object"] = lambda: max(measure_median_ms(call, 3) for call in calls)
    if inputs.bin_case:
        bin_bundle, bin_data = inputs.bin_case
        workloads["bin"] = partial(
            measure_median_frame_ms, rscs6d.PoseEstimator(bin_bundle, backend), read_frames(bin_data)
        )
    return workloads


def time_stages(inputs: BenchmarkInputs) -> ResultRows:
    """Measure the stages with `rscs6d bench`, and the peak memory of `run`, on both CPU backends."""
    for backend in CPU_BACKEND_NAMES:
        backend_inputs = replace(inputs, backend=backend)
        result = run_bench_command(backend_inputs, inputs.bundle, inputs.data, 200)
        row = {key: result[key] for key in ("backend", "median_ms", "p99_ms", "poses_per_frame", "load_ms")}
        row |= {stage: latency["median_ms"] for stage, latency in result["stages"].items()}
        yield row | {"run_memory_mb": time_source(backend_inputs, inputs.recording or inputs.data)["peak_memory_mb"]}


def time_image_sizes(inputs: BenchmarkInputs) -> ResultRows:
    """Time the same scenes at several resolutions, with one vertical field of view as on a RealSense."""
    source = SyntheticViewSource(load_run(inputs.run).target_objects)
    for width, height in IMAGE_SIZES:
        intrinsics = rscs6d.Intrinsics(1.25 * height, 1.25 * height, width / 2, height / 2, width, height)
        views = (source.sample_frame(rng, intrinsics) for rng in create_scene_rngs())
        yield {"size": f"{width}x{height}", **time_views(inputs, views)}


def time_instance_counts(inputs: BenchmarkInputs) -> ResultRows:
    """Time rendered piles of several sizes."""
    source = SyntheticViewSource(load_run(inputs.run).target_objects)
    for instance_count in (1, 5, 20):
        views = (source.sample_pile(rng, 0, instance_count) for rng in create_scene_rngs())
        yield {"instances": instance_count, **time_views(inputs, views)}


def time_object_counts(inputs: BenchmarkInputs) -> ResultRows:
    """Time each bundle on the same real frames."""
    for bundle in (inputs.bundle, *inputs.other_bundles):
        yield {
            "objects": len(rscs6d.PoseEstimator(bundle, inputs.backend).objects),
            **time_dataset(inputs, bundle, inputs.data),
        }


def time_tracking(inputs: BenchmarkInputs) -> ResultRows:
    """Time a static scene without re-detection, and `run --track`, which detects in every fifth frame."""
    tracker = rscs6d.PoseTracker(rscs6d.PoseEstimator(inputs.bundle, inputs.backend), detect_every=10**9)
    frame = next(iter(rscs6d.FrameFolder(inputs.data)))
    median_ms = measure_median_ms(lambda: tracker(frame), 200)
    yield {"tracked": len(tracker(frame)), "python_ms": median_ms}
    yield time_source(inputs, write_repeated_scene(inputs, [frame], 200), track=True)


def time_frame_counts(inputs: BenchmarkInputs) -> ResultRows:
    """Time `run`, with decoding, on short and long sequences."""
    for frame_count in (200, 2000):
        frames = islice(rscs6d.FrameFolder(inputs.data), SCENE_COUNT)
        yield time_source(inputs, write_repeated_scene(inputs, frames, frame_count))
    if inputs.recording:
        yield {"recording": inputs.recording.name, **time_source(inputs, inputs.recording)}


def time_startup(inputs: BenchmarkInputs) -> ResultRows:
    """Time new processes."""
    first_pose = "import sys, rscs6d; rscs6d.PoseEstimator(sys.argv[1])(next(iter(rscs6d.FrameFolder(sys.argv[2]))))[0]"
    commands = {
        "import_s": ("-c", "import rscs6d"),
        "help_s": ("-m", "rscs6d", "--help"),
        "first_pose_s": ("-c", first_pose, inputs.bundle, inputs.data),
        "run_one_frame_s": ("-m", "rscs6d", "run", inputs.bundle, "--source", inputs.data, "--frames", 1),
    }
    yield {
        name: statistics.median(measure_seconds(run_python, *arguments) for _ in range(ROUND_COUNT))
        for name, arguments in commands.items()
    }


def time_mesh_sizes(inputs: BenchmarkInputs) -> ResultRows:
    """Time the path from a mesh file to an initialised model, and a whole `train` of one step."""

    def initialize_model(mesh_path: Path) -> None:
        create_model(load_objects_from_files([mesh_path], ObjectSpec("", units="mm")), 0)

    for face_count in (12, 20_000, 200_000, 2_000_000):
        section_count = max(round((face_count / 2) ** 0.5), 3)
        torus = trimesh.creation.torus(40, 15, major_sections=section_count, minor_sections=section_count)
        torus.vertices += 6 * np.sin(torus.vertices[:, [1, 2, 0]] / 17 + 1)
        mesh_path = inputs.temporary_directory / f"{face_count}.stl"
        (torus if face_count > 12 else trimesh.creation.box((80, 50, 20))).export(mesh_path)
        arguments = ["train", mesh_path, "--units", "mm", "--steps", 1, "-o", mesh_path.with_suffix("")]
        yield {
            "faces": face_count,
            "ready_s": measure_seconds(initialize_model, mesh_path),
            "train_command_s": measure_seconds(run_command, *arguments),
        }


def time_tools(inputs: BenchmarkInputs) -> ResultRows:
    """Time `validate`, `evaluate` and `export`."""
    bundle = inputs.bundle
    directory = inputs.temporary_directory
    tools = {
        "validate": (lambda: rscs6d.validate(bundle), [bundle]),
        "evaluate": (lambda: rscs6d.evaluate(bundle, inputs.data), [bundle, "--data", inputs.data]),
        "export": (
            lambda: rscs6d.export(inputs.run, output=directory / "python.rscs6d"),
            [inputs.run, "-o", directory / "command.rscs6d"],
        ),
    }
    for name, (call, arguments) in tools.items():
        yield {
            "tool": name,
            "python_s": measure_seconds(call),
            "command_s": measure_seconds(run_command, name, *arguments),
        }


CASES = {
    "real": time_real_frames,
    "stages": time_stages,
    "sizes": time_image_sizes,
    "instances": time_instance_counts,
    "objects": time_object_counts,
    "tracking": time_tracking,
    "frames": time_frame_counts,
    "start": time_startup,
    "meshes": time_mesh_sizes,
    "tools": time_tools,
}


def create_scene_rngs() -> list[np.random.Generator]:
    """Create one generator for each rendered scene."""
    return [np.random.default_rng((2, index, BENCHMARK_RNG_STREAM)) for index in range(SCENE_COUNT)]


def write_temporary_scene(inputs: BenchmarkInputs, frames: Iterable[rscs6d.Frame]) -> Path:
    """Write unlabeled frames as a BOP scene, and return its directory."""
    scene_directory = Path(tempfile.mkdtemp(dir=inputs.temporary_directory)) / "scene"
    write_scene(scene_directory, ((frame, ()) for frame in frames))
    return scene_directory


def write_repeated_scene(inputs: BenchmarkInputs, frames: Iterable[rscs6d.Frame], frame_count: int) -> Path:
    """Write a scene of `frame_count` frames, whose files are hard links to those of `frames`."""
    scene_directory = write_temporary_scene(inputs, frames)
    camera_path = scene_directory / "scene_camera.json"
    cameras = json.loads(camera_path.read_text())
    for index, original_id in islice(enumerate(cycle(list(cameras))), len(cameras), frame_count):
        cameras[index] = cameras[original_id]
        for image_directory in (scene_directory / "rgb", scene_directory / "depth"):
            os.link(image_directory / f"{int(original_id):06d}.png", image_directory / f"{index:06d}.png")
    camera_path.write_text(json.dumps(cameras))
    return scene_directory


def time_views(inputs: BenchmarkInputs, views: Iterable[View]) -> dict[str, object]:
    """Time the estimator on rendered views."""
    return time_dataset(inputs, inputs.bundle, write_temporary_scene(inputs, (view.as_frame() for view in views)))


def time_dataset(inputs: BenchmarkInputs, bundle: Path, data: Path) -> dict[str, object]:
    """Time the estimator on a dataset's first frames, in this process and through `rscs6d bench`."""
    frames = list(islice(rscs6d.FrameFolder(data), SCENE_COUNT))
    result = measure_latency(rscs6d.PoseEstimator(bundle, inputs.backend), frames, RUN_COUNT)
    command_ms = run_bench_command(inputs, bundle, data, RUN_COUNT)["median_ms"]
    return {"python_ms": result.median_ms, "command_ms": command_ms, "poses_per_frame": result.poses_per_frame}


def time_source(inputs: BenchmarkInputs, source: Path, track: bool = False) -> dict[str, object]:
    """Measure the frame rate of `run` on `source`, as a function and as a command."""
    summary = rscs6d.run(inputs.bundle, source, backend=inputs.backend, track=track)
    arguments = ["run", inputs.bundle, "--source", source, "--backend", inputs.backend, "--json", *["--track"] * track]
    *summary_lines, peak_memory_mb = run_python("-c", COMMAND_WITH_PEAK_MEMORY, *arguments).splitlines()
    return {
        "frames": summary.frames,
        "python_fps": summary.frames / summary.seconds,
        "command_fps": summary.frames / json.loads("".join(summary_lines))["seconds"],
        "peak_memory_mb": float(peak_memory_mb),
    }


def read_frames(data: Path) -> list[rscs6d.Frame]:
    """Decode the first frames of a dataset."""
    return list(islice(rscs6d.FrameFolder(data), MAX_REAL_FRAME_COUNT))


def measure_median_frame_ms(estimator: rscs6d.PoseEstimator, frames: list[rscs6d.Frame]) -> float:
    """Return the median latency over one pass through `frames`."""
    return measure_latency(estimator, frames, len(frames)).median_ms


def run_baseline_script(script: Path) -> float:
    """Return the latency in milliseconds that `script` prints."""
    return float(run_python(script).split()[0])


def run_bench_command(inputs: BenchmarkInputs, bundle: Path, data: Path, run_count: int) -> dict:
    """Run `rscs6d bench` on the CPU, and return its JSON."""
    return json.loads(
        run_command("bench", bundle, "--data", data, "--backend", inputs.backend, "--runs", run_count, "--json")
    )


def run_command(*arguments: object) -> str:
    """Run an rscs6d command in a new process, and return its standard output."""
    return run_python("-m", "rscs6d", *arguments)


def run_python(*arguments: object) -> str:
    """Run this interpreter in a new process, and return its standard output."""
    result = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    if result.returncode:
        raise SystemExit(result.stderr)
    return result.stdout


if __name__ == "__main__":
    cyclopts.run(main)
