"""The files of the on-disk cache, which holds code that the backends run."""

import logging
import os
import stat
from hashlib import sha256
from pathlib import Path

from ..atomic_io import replace_atomically

logger = logging.getLogger(__name__)

_CHECKSUM_BYTES = sha256().digest_size
_FILE_MODE = 0o644
_ROOT_USER_ID = 0


def get_cache_root() -> Path:
    """Return RSCS6D_CACHE if it is set, or else this package's directory in the user's cache."""
    configured_root = os.environ.get("RSCS6D_CACHE")
    if configured_root:
        return Path(configured_root)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rscs6d"


def write_cache_file(path: Path, data: bytes) -> None:
    """Write `data` atomically, prefixed with a checksum, because corrupt code might still load."""
    with replace_atomically(path) as temporary_path:
        temporary_path.write_bytes(_compute_checksum(path, data) + data)
        temporary_path.chmod(_FILE_MODE)


def read_cache_file(path: Path) -> bytes:
    """Return the file's data, or b"" if it is missing, corrupt or renamed, or another user could have written it."""
    try:
        with path.open("rb") as stream:
            if not _is_trusted(os.fstat(stream.fileno())):
                logger.warning("Ignoring the cache file %s, because another user owns it or may write to it.", path)
                return b""
            checksum = stream.read(_CHECKSUM_BYTES)
            data = stream.read()
    except OSError:
        return b""
    return data if _compute_checksum(path, data) == checksum else b""


def _compute_checksum(path: Path, data: bytes) -> bytes:
    checksum = sha256(path.name.encode())
    checksum.update(data)
    return checksum.digest()


def _is_trusted(status: os.stat_result) -> bool:
    if os.name != "posix":
        return True
    return status.st_uid in (os.geteuid(), _ROOT_USER_ID) and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
