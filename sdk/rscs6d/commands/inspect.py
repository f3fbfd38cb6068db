"""The `inspect` command."""

from pathlib import Path

from rscs6d_calibration.camera_io import read_camera
from rscs6d_runtime.diagnostics.inspection import COMMAND_FILE, BundleInfo, inspect_bundle
from rscs6d_runtime.object_info import ObjectInfo

from ..console import print_json, print_table, show_progress_bar
from ._help import inherit_parameter_help
from ._options import JsonFlag


@inherit_parameter_help(inspect_bundle)
def inspect(
    bundle: Path, /, *, extract: Path | None = None, intrinsics: Path | None = None, json: JsonFlag = False
) -> None:
    """Show a bundle's id, versions and objects, or extract its graphs as ONNX and TensorRT plan files.

    Args:
        intrinsics: A camera file that determines the extracted shapes. Default: the bundle's reference camera.
    """
    camera = None if intrinsics is None else read_camera(intrinsics)
    with show_progress_bar("Reading the bundle") as progress:
        info = inspect_bundle(bundle, extract, camera, progress)
    if json:
        print_json(info)
        return
    _print_summary(info)
    if extract is not None:
        _print_extracted_files(info, extract)


def _print_summary(info: BundleInfo) -> None:
    rows = [
        ("Bundle id", info.bundle_id),
        ("Format version", str(info.format_version)),
        ("Installed rscs6d", info.rscs6d_version),
        ("Model", f"{info.model}, {info.precision}"),
        ("Score threshold", f"{info.min_score:.3g}"),
        ("Without depth", "not supported" if info.min_color_score is None else f"{info.min_color_score:.3g}"),
        ("Graphs", ", ".join(f"{stage} {size / 1e6:.1f} MB" for stage, size in info.graph_sizes.items())),
    ]
    print_table(rows)
    header = ("Id", "Name", "Size", "Trained distance")
    print_table(map(_format_object_row, info.objects), header=header, title="\nObjects")


def _format_object_row(info: ObjectInfo) -> tuple[int, str, str, str]:
    size = " × ".join(f"{1000 * length:.1f}" for length in info.size)
    return info.id, info.name, f"{size} mm", f"{info.distance[0]:.2f} to {info.distance[1]:.2f} m"


def _print_extracted_files(info: BundleInfo, output_directory: Path) -> None:
    rows = [(stage.stage, stage.batch_size or "", stage.onnx_file, stage.plan_file or "") for stage in info.extracted]
    print_table(rows, header=("Stage", "Batch size", "ONNX", "Plan"), title=f"\nExtracted to {output_directory}")
    print(f"\n{output_directory / COMMAND_FILE} has the trtexec commands, with the shapes. Run them in its directory.")
    print(f"No plan files: {info.plan_error}" if info.plan_error else f"The plan files need {info.tensorrt}.")
