"""Triggered capture: a frame that was exposed after a request, or an error within a fixed time."""

import asyncio
import logging
import math
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from typing import Protocol, TypeVar

from ..errors import CameraError
from ..frame import Frame
from .status import CellStatus, RequestError

logger = logging.getLogger(__name__)

CAPTURE_TIMEOUT_SECONDS = 5.0
MAX_HEALTH_AGE_SECONDS = 2.0
"""A health check reads the camera unless a read has finished within this time."""

_Result = TypeVar("_Result")


class TriggeredCamera(Protocol):
    """A camera that can skip to a frame that was exposed after a given time, as `RealSenseCamera` can."""

    def read(self, after: float) -> Frame:
        """Return a frame with depth whose `timestamp` is later than `after`, on the clock of `time.monotonic`."""


class ReplayCamera:
    """Returns one recorded frame per call, stamped with the current time."""

    def __init__(self, frames: Iterable[Frame]) -> None:
        self._frames = iter(frames)

    def read(self, after: float) -> Frame:
        """Return the next frame, or raise CameraError after the last."""
        frame = next(self._frames, None)
        if frame is None:
            raise CameraError("The replay has no more frames. Restart the server.")
        return replace(frame, timestamp=time.monotonic())


class FrameCapture:
    """Reads and processes frames on one worker thread, so that a camera that blocks never blocks the event loop.

    A second thread for processing would add two thread switches to every request.

    Attributes:
        error_message: Why the most recent read failed; empty if it succeeded.
    """

    def __init__(self, camera: TriggeredCamera) -> None:
        self.error_message = ""
        self._camera = camera
        self._executor = ThreadPoolExecutor(1, "rscs6d-frames")
        self._read_start_time = math.inf
        """Infinite unless a read is in progress."""
        self._last_read_time = -math.inf
        self._health_lock = asyncio.Lock()
        self._processing_lock = threading.Lock()
        self._is_closed = False

    async def process_new_frame(self, process_frame: Callable[[Frame, float], _Result]) -> _Result:
        """Call `process_frame` with a frame that was exposed after this call, and the duration of its read in seconds.

        The frame's depth is aligned. Raises RequestError if the camera fails, or sends no frame in time.
        """
        self._require_responsive_camera()
        result = asyncio.wrap_future(self._executor.submit(self._capture_frame, time.monotonic(), process_frame))
        try:
            while True:
                await asyncio.wait([result], timeout=CAPTURE_TIMEOUT_SECONDS - self._measure_read_seconds())
                if result.done():
                    return result.result()
                self._require_responsive_camera()
        finally:
            result.cancel()

    async def refresh_health(self) -> None:
        """Bring `error_message` up to date. A replay is not read, because that would consume its frames."""
        async with self._health_lock:
            is_current = time.monotonic() - self._last_read_time < MAX_HEALTH_AGE_SECONDS
            if is_current or isinstance(self._camera, ReplayCamera):
                return
            with suppress(RequestError):
                await self.process_new_frame(lambda frame, seconds: None)

    def close(self) -> None:
        """Cancel the pending reads, and wait for the frame that is being processed.

        A read in progress ends when its owner closes the camera, and its frame is not processed.
        """
        self._executor.shutdown(wait=False, cancel_futures=True)
        with self._processing_lock:
            self._is_closed = True

    def _measure_read_seconds(self) -> float:
        return max(time.monotonic() - self._read_start_time, 0)

    def _require_responsive_camera(self) -> None:
        if self._measure_read_seconds() >= CAPTURE_TIMEOUT_SECONDS:
            message = f"The camera sent no frame in {CAPTURE_TIMEOUT_SECONDS:g} s. Check its cable and power."
            self._record_result(message)
            raise RequestError(CellStatus.CAMERA_UNAVAILABLE, message)

    def _capture_frame(self, after: float, process_frame: Callable[[Frame, float], _Result]) -> _Result:
        self._read_start_time = time.monotonic()
        try:
            frame = self._read_frame(after)
            read_seconds = self._measure_read_seconds()
        except Exception as error:  # A user's camera may raise any type.
            message = str(error) or type(error).__name__
            self._record_result(message)
            raise RequestError(CellStatus.CAMERA_UNAVAILABLE, message) from None
        finally:
            self._read_start_time = math.inf
        self._record_result("")
        with self._processing_lock:
            if self._is_closed:
                raise RequestError(CellStatus.CAMERA_UNAVAILABLE, "The server has stopped.")
            return process_frame(frame, read_seconds)

    def _read_frame(self, after: float) -> Frame:
        frame = self._camera.read(after=after)
        if frame.timestamp is None or not after <= frame.timestamp <= time.monotonic():
            raise CameraError(
                f"The frame's timestamp is {frame.timestamp}, which is not between the request ({after:.3f}) and now. "
                "The camera must return a new frame, stamped with time.monotonic()."
            )
        if frame.depth is None:
            raise CameraError("The frame has no depth, which the collision check needs. Use an RGB-D camera.")
        return frame if frame.depth_intrinsics is None else frame.aligned()

    def _record_result(self, error_message: str) -> None:
        if self.error_message and not error_message:
            logger.info("The camera is available again.")
        self.error_message = error_message
        self._last_read_time = time.monotonic()
