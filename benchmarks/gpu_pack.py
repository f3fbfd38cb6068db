"""Pack the GPU check with its libraries and a trained model, for an x86-64 Linux host that has no network."""

import hashlib
import importlib.metadata
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from rscs6d_runtime.atomic_io import create_atomically

REPOSITORY = Path(__file__).parents[1]
DEFAULT_BUNDLE = REPOSITORY / "tests/fixtures/v1/fast.rscs6d"
DEFAULT_RUN_ARCHIVE = REPOSITORY / "tests/fixtures/v1/fast_run.tar.xz"
SCRIPTS = ("gpu_check.py", "timing.py", "torch_graphs.py")
MAX_PART_MIB = 60
NEVER_PACKED = frozenset({"torch", "torchvision"})
"""They take 3 GB and must match the host's driver. The check reports the steps that need them as not found."""
SOURCE_ONLY = frozenset({"tensorrt-rtx", "tensorrt-rtx-cu13"})
"""Pure-Python packages that PyPI has no wheel for."""
PLATFORMS = ("manylinux2014_x86_64", *(f"manylinux_2_{minor}_x86_64" for minor in range(17, 36)))

RUN_SCRIPT = """#!/bin/sh
# Unpack the GPU check into {unpacked} and run it. Arguments go to gpu_check.py. PYTHON selects the interpreter.
set -eu
cd "$(dirname "$0")"
python=${{PYTHON:-python3}}
"$python" -c 'import sys; sys.exit(sys.version_info[:2] != {version_tuple} and "Set PYTHON to a Python {version}.")'
sha256sum --quiet --check SHA256SUMS
rm -rf {unpacked}
mkdir {unpacked}
cat part-* | tar -x -C {unpacked}
cd {unpacked}
"$python" -m pip install --quiet --no-index --no-deps --no-compile --target site wheels/*.whl
PYTHONPATH="$PWD/site" exec "$python" gpu_check.py model.rscs6d {run_option} "$@"
"""


def pack_gpu_check(
    output_directory: Path,
    bundle: Path | None,
    run: Path | None,
    *,
    python_version: str,
    host_packages: Path | None,
    onnxruntime_extra: str,
    part_mib: float,
) -> None:
    """Write `part-NNN` files, their checksums and `run.sh` to a new directory.

    Args:
        output_directory: Must not exist.
        bundle: The bundle to check. By default, the committed model of the demo part and its run.
        run: The run that `bundle` was exported from.
        python_version: The host's Python version, such as "3.12".
        host_packages: The output of `pip freeze` on the host. Those distributions are not packed.
        onnxruntime_extra: "cpu" or "gpu".
        part_mib: The maximum size of a part.
    """
    if not 0 < part_mib <= MAX_PART_MIB:
        raise SystemExit(f"--part-mib must be > 0 and <= {MAX_PART_MIB}, got {part_mib:g}.")
    if run and not bundle:
        raise SystemExit(f"--pack with --run {run} needs the bundle that was exported from that run.")
    host_lines = host_packages.read_text(encoding="utf-8-sig") if host_packages else ""
    excluded = NEVER_PACKED | set(map(canonicalize_name, re.findall(r"(?m)^[A-Za-z0-9][\w.-]*", host_lines)))
    roots = [f"rscs6d[train,compiled,tensorrt,{onnxruntime_extra}]", "tensorrt-rtx"]
    with create_atomically(output_directory) as temporary_path, tempfile.TemporaryDirectory() as staging_name:
        staging = Path(staging_name) / "contents"
        _fetch_wheels(collect_requirements(roots, excluded, python_version), python_version, staging / "wheels")
        for script in SCRIPTS:
            shutil.copy(Path(__file__).with_name(script), staging)
        shutil.copy(bundle or DEFAULT_BUNDLE, staging / "model.rscs6d")
        if run:
            shutil.copytree(run, staging / "run")
        elif not bundle:
            shutil.unpack_archive(DEFAULT_RUN_ARCHIVE, staging / "run", filter="data")
        temporary_path.mkdir()
        _write_parts(staging, temporary_path, int(part_mib * 2**20))
        script_text = RUN_SCRIPT.format(
            unpacked="unpacked",
            version=python_version,
            version_tuple=tuple(map(int, python_version.split("."))),
            run_option="--run run" if (staging / "run").exists() else "",
        )
        (temporary_path / "run.sh").write_text(script_text, encoding="utf-8")


def collect_requirements(roots: Iterable[str], excluded: frozenset[str], python_version: str) -> dict[str, str]:
    """Follow the installed distributions' metadata from `roots`, and stop at the `excluded` names.

    Returns:
        For each distribution other than rscs6d, its requirement string.
    """
    environment = {"python_version": python_version, "python_full_version": f"{python_version}.0"}
    requirements: dict[str, Requirement] = {}
    visited: set[tuple[str, frozenset[str]]] = set()
    pending = list(map(Requirement, roots))
    while pending:
        requirement = pending.pop()
        name = canonicalize_name(requirement.name)
        if name in excluded - {"rscs6d"}:
            continue
        requirements.setdefault(name, Requirement(name)).specifier &= requirement.specifier
        if (name, frozenset(requirement.extras)) in visited:
            continue
        visited.add((name, frozenset(requirement.extras)))
        for distribution in importlib.metadata.distributions(name=name):
            for child in map(Requirement, distribution.requires or ()):
                extras = requirement.extras or {""}
                if not child.marker or any(child.marker.evaluate(environment | {"extra": extra}) for extra in extras):
                    pending.append(child)
    return {name: str(requirement) for name, requirement in requirements.items() if name != "rscs6d"}


def _fetch_wheels(requirements: dict[str, str], python_version: str, wheel_directory: Path) -> None:
    def run_pip(command: str, *arguments: object) -> None:
        subprocess.run([sys.executable, "-m", "pip", command, "--quiet", "--no-deps", *map(str, arguments)], check=True)

    built = [f"{name}=={importlib.metadata.version(name)}" for name in SOURCE_ONLY & requirements.keys()]
    run_pip("wheel", "--wheel-dir", wheel_directory, REPOSITORY, *built)
    downloaded = [text for name, text in requirements.items() if name not in SOURCE_ONLY]
    if downloaded:
        target = ["--python-version", python_version, *(f"--platform={platform}" for platform in PLATFORMS)]
        run_pip("download", "--dest", wheel_directory, "--only-binary=:all:", *target, *downloaded)


def _write_parts(staging: Path, output_directory: Path, part_bytes: int) -> None:
    archive_path = staging.with_suffix(".tar")
    with tarfile.open(archive_path, "w") as archive:
        archive.add(staging, ".")
    with archive_path.open("rb") as stream, (output_directory / "SHA256SUMS").open("w", encoding="utf-8") as checksums:
        for index, data in enumerate(iter(partial(stream.read, part_bytes), b"")):
            name = f"part-{index:03d}"
            (output_directory / name).write_bytes(data)
            checksums.write(f"{hashlib.sha256(data).hexdigest()}  {name}\n")
