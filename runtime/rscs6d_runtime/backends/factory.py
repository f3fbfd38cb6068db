"""Backend selection by name."""

import ctypes
import logging
import os
from typing import Literal, get_args

from ..bundle.archive import Bundle
from ..errors import BackendError, InputError
from .base import BACKEND_NAMES, InferenceBackend
from .compiled.backend import CompiledBackend
from .onnx_runtime import OnnxRuntimeBackend
from .tensorrt.backend import TensorRtBackend

logger = logging.getLogger(__name__)

BackendName = Literal["auto", "tensorrt", "cuda", "compiled", "cpu"]


def create_backend(bundle: Bundle, name: str = "auto") -> InferenceBackend:
    """Start a backend for `bundle`.

    Args:
        bundle: The graphs to run.
        name: A `BackendName`. "auto" selects the first of `BACKEND_NAMES` that starts, and the result's `name` reports
            which. Any other name never falls back.

    Raises:
        BackendError: The requested backend cannot run on this machine.
    """
    if name not in get_args(BackendName):
        raise InputError(f"backend must be one of {', '.join(get_args(BackendName))}, got {name!r}.")
    if name == "auto":
        backend = _create_first_available_backend(bundle)
        logger.info("Using the %s backend.", backend.name)
        return backend
    if name == "tensorrt":
        return TensorRtBackend(bundle)
    if name == "compiled":
        return CompiledBackend(bundle)
    return OnnxRuntimeBackend(bundle, name)


def _create_first_available_backend(bundle: Bundle) -> InferenceBackend:
    for name in BACKEND_NAMES[:-1]:
        if name == "cuda" and not _has_cuda_driver():  # Trying it would import onnxruntime, which takes 20 MB.
            continue
        try:
            return create_backend(bundle, name)
        except BackendError as error:
            logger.debug("Not using %s: %s", name, error)
    return create_backend(bundle, BACKEND_NAMES[-1])


def _has_cuda_driver() -> bool:
    try:
        ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return False
    return True
