"""The on-disk cache of serialized engines, shared by all processes of one user."""

import logging
import re
from collections.abc import Callable
from hashlib import sha256
from pathlib import Path
from typing import TypeVar

from ...errors import BackendError
from ..cache_files import get_cache_root, read_cache_file, write_cache_file
from .builder import BUILDER_VERSION, InputShapes, build_engine
from .library import create_tensorrt_error, import_tensorrt

logger = logging.getLogger(__name__)

EngineT = TypeVar("EngineT")

KEY_LENGTH = 32


class EngineCache:
    """One directory per TensorRT version and GPU, with one file per graph and set of input shapes."""

    def __init__(self, gpu_name: str) -> None:
        trt = import_tensorrt()
        self.tensorrt_version = f"{trt.__name__} {trt.__version__}"
        self.directory = get_cache_root() / re.sub(r"[^\w.]+", "-", f"{self.tensorrt_version} {gpu_name}").strip("-")
        self.build_count = 0
        """The number of engines that this object has built."""

    def load_engine(
        self, stage: str, graph: bytes, input_shapes: InputShapes, deserialize: Callable[[bytes], EngineT | None]
    ) -> EngineT:
        """Load an engine, building it first if its cache entry is missing, corrupt or rejected by `deserialize`.

        Args:
            stage: The stage name, for messages.
            graph: The stage's serialized ONNX model.
            input_shapes: The static shape of every input.
            deserialize: Converts a serialized engine to the result, or returns None to reject it.
        """
        path = self.directory / f"{_compute_cache_key(graph, input_shapes)}.engine"
        cached_plan = read_cache_file(path)
        engine = deserialize(cached_plan) if cached_plan else None
        if engine is not None:
            return engine
        try:
            plan = self._build_entry(stage, graph, input_shapes, path, rejected_plan=cached_plan)
        except OSError as error:
            raise BackendError(
                f"The engine cache {self.directory} is not writable ({error}). "
                "Set RSCS6D_CACHE to a writable directory."
            ) from error
        engine = deserialize(plan)
        if engine is None:
            raise create_tensorrt_error(f"deserialize the {stage} engine that it built")
        return engine

    def _build_entry(
        self, stage: str, graph: bytes, input_shapes: InputShapes, path: Path, rejected_plan: bytes
    ) -> bytes:
        from filelock import FileLock  # Slow to import, and not needed on a cache hit.

        logger.info("Building a TensorRT engine for the %s stage. It is cached for later starts.", stage)
        self.directory.mkdir(parents=True, exist_ok=True)
        timings_path = self.directory / "timings"
        # Concurrent builds would distort each other's kernel timings, and they write the same timing cache.
        with FileLock(self.directory / "lock"):
            plan = read_cache_file(path)
            if plan and plan != rejected_plan:  # Another process built it while this one waited for the lock.
                return plan
            plan, timings = build_engine(graph, input_shapes, read_cache_file(timings_path))
            write_cache_file(path, plan)
            write_cache_file(timings_path, timings)
        self.build_count += 1
        return plan


def _compute_cache_key(graph: bytes, input_shapes: InputShapes) -> str:
    description = repr((BUILDER_VERSION, sha256(graph).hexdigest(), sorted(input_shapes.items())))
    return sha256(description.encode()).hexdigest()[:KEY_LENGTH]
