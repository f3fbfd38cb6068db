"""Selection of a bounded number of evenly spaced frames from a source of any length."""

import itertools

from rscs6d_runtime.errors import InputError
from rscs6d_runtime.snapshot import encode_snapshot
from rscs6d_runtime.sources.factory import Source, SourceOptions, open_source

DEFAULT_LIVE_FRAME_COUNT = 600


def select_frames(
    source: Source, options: SourceOptions | None, max_read_count: int | None, max_selected_count: int
) -> dict[int, bytes]:
    """Read `source` once, and keep every n-th frame, for the smallest power of two n that `max_selected_count` allows.

    Args:
        source: As for `open_source`.
        options: The source's parameters.
        max_read_count: The number of frames to read; by default all, or DEFAULT_LIVE_FRAME_COUNT from a live camera.
        max_selected_count: The maximum length of the result.

    Returns:
        Encoded snapshots by their frame's index in `source`.
    """
    snapshots: dict[int, bytes] = {}
    stride = 1
    with open_source(source, options) as frames:
        if max_read_count is None and getattr(frames, "live", False):
            max_read_count = DEFAULT_LIVE_FRAME_COUNT
        for index, frame in enumerate(itertools.islice(frames, max_read_count)):
            if frame.depth is None:
                raise InputError(
                    f"Frame {index} of the recording has no depth, which the verification of labels needs. "
                    "Record with an RGB-D camera."
                )
            if index % stride == 0:
                snapshots[index] = encode_snapshot(frame)
            if len(snapshots) > max_selected_count:
                stride *= 2
                snapshots = {key: snapshot for key, snapshot in snapshots.items() if key % stride == 0}
    return snapshots
