"""The `build` command."""

from pathlib import Path

from rscs6d_runtime.backends import prebuild

from ..console import print_json, print_table, show_progress_bar
from ._help import inherit_parameter_help
from ._options import JsonFlag, SourceFlags


@inherit_parameter_help(prebuild.build)
def build(
    bundle: Path,
    /,
    *,
    source: str | None = None,
    backend: prebuild.BuildBackendName = "auto",
    json: JsonFlag = False,
    flags: SourceFlags | None = None,
) -> None:
    """Compile a bundle for this device's GPU or processor, so that its first load is fast.

    The code is specific to one image size and focal length: those of --source, of --intrinsics, or otherwise of the
    bundle's reference frames.

    Args:
        source: "realsense", a recording or a directory, whose intrinsics the code is built for.
    """
    options = flags.create_source_options() if flags else None
    with show_progress_bar() as progress:
        report = prebuild.build(bundle, source, options, progress, backend)
    if json:
        print_json(report)
    else:
        _print_report(report)


def _print_report(report: prebuild.BuildReport) -> None:
    engine_rows = [
        (
            engine.stage,
            engine.candidates or "",
            f"{engine.size_bytes / 1e6:.1f} MB",
            "cached" if engine.cached else f"{engine.seconds:.1f} s",
        )
        for engine in report.engines
    ]
    print_table(engine_rows, header=("Stage", "Candidates", "Size", "Build"))
    intrinsics = report.intrinsics
    fallbacks = [engine for engine in report.engines if engine.fallback_reason]
    print_table(
        [
            ("Backend", report.backend),
            *([("TensorRT", report.tensorrt), ("GPU", report.gpu or "none")] if report.tensorrt else []),
            *((engine.stage, f"Runs in onnxruntime. {engine.fallback_reason}") for engine in fallbacks),
            ("Camera", f"{intrinsics.width}×{intrinsics.height}, fx {intrinsics.fx:.1f}, fy {intrinsics.fy:.1f}"),
            ("Cache", report.cache),
        ],
        title=f"\n{len(report.engines)} engines {report.status}",
    )
