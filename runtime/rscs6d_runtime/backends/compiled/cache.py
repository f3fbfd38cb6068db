"""The on-disk cache of programs, which starts the compiler on a miss."""

import logging
import re
import subprocess
import sys
from functools import cache
from hashlib import sha256
from pathlib import Path

import msgspec

from ..cache_files import get_cache_root, read_cache_file, write_cache_file
from .llvm_target import get_host_target, import_llvm
from .program import CompileRequest, CompileResult, UnsupportedGraph

logger = logging.getLogger(__name__)

_KEY_LENGTH = 32
_COMPILE_TIMEOUT_SECONDS = 600
_COMPILER_SCRIPT = (
    f"import sys; sys.path[:] = sys.argv[1:]; from {__package__}.compiler.driver import serve_request; serve_request()"
)
"""It imports from the parent's `sys.path`, and so not from the working directory."""


class ProgramCache:
    """One directory per LLVM version and processor, with one file per request and version of the compiler."""

    def __init__(self) -> None:
        self.llvm_version = f"LLVM {'.'.join(map(str, import_llvm().llvm_version_info))}"
        self.directory = get_cache_root() / re.sub(r"[^\w.]+", "-", f"{self.llvm_version} {get_host_target().cpu}")

    def get_path(self, request: CompileRequest) -> Path:
        """Return the path of the entry for `request`."""
        key = sha256(_compute_compiler_digest())
        key.update(msgspec.msgpack.encode(request))
        return self.directory / f"{key.hexdigest()[:_KEY_LENGTH]}.program"

    def read_result(self, request: CompileRequest) -> CompileResult | None:
        """Return the cached result, or None if there is no valid entry."""
        encoded = read_cache_file(self.get_path(request))
        return msgspec.msgpack.decode(encoded, type=CompileResult) if encoded else None

    def build_result(self, stage: str, request: CompileRequest) -> CompileResult:
        """Compile `request` and cache the result, unless the compiler itself failed."""
        logger.info("Compiling the %s stage for this processor. It is cached for later starts.", stage)
        try:
            encoded = _run_compiler(msgspec.msgpack.encode(request))
            result = msgspec.msgpack.decode(encoded, type=CompileResult)
        except (OSError, subprocess.SubprocessError, msgspec.DecodeError) as error:
            error_lines = (getattr(error, "stderr", None) or b"").decode(errors="replace").splitlines()
            reason = f"The compiler failed: {error_lines[-1] if error_lines else type(error).__name__}"
            logger.warning("The %s stage runs in onnxruntime, which is slower. %s", stage, reason)
            return UnsupportedGraph(reason)
        try:
            write_cache_file(self.get_path(request), encoded)
        except OSError as error:
            logger.warning("Every start compiles again (%s). Set RSCS6D_CACHE to a writable directory.", error)
        return result


def _run_compiler(encoded_request: bytes) -> bytes:
    """Compile in a child process, so that this one keeps none of the compiler's memory and survives its crash."""
    command = [sys.executable, "-c", _COMPILER_SCRIPT, *map(str, sys.path)]
    return subprocess.check_output(
        command, input=encoded_request, stderr=subprocess.PIPE, timeout=_COMPILE_TIMEOUT_SECONDS
    )


@cache
def _compute_compiler_digest() -> bytes:
    """Hash the sources of this package, so that any change to the compiler invalidates its programs."""
    paths = sorted(path for path in Path(__file__).parent.rglob("*") if path.suffix in (".py", ".ll"))
    return sha256(b"".join(path.read_bytes() for path in paths)).digest()
