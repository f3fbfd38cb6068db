import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rscs6d import Frame, InputError, Intrinsics
from rscs6d_runtime.sources.base import IterableSource
from rscs6d_training.finetuning.frame_selection import DEFAULT_LIVE_FRAME_COUNT, select_frames

COLOR_FRAME = Frame(rgb=np.zeros((2, 2, 3), np.uint8), intrinsics=Intrinsics(2, 2, 0.5, 0.5, 2, 2))
FRAME = Frame(rgb=COLOR_FRAME.rgb, intrinsics=COLOR_FRAME.intrinsics, depth=np.ones((2, 2), np.float32))


@given(st.integers(1, 200), st.integers(2, 20))
def test_selected_frames_span_the_source_evenly(frame_count, max_count):
    indices = list(select_frames([FRAME] * frame_count, None, None, max_count))
    stride = indices[1] if len(indices) > 1 else 1
    assert indices == list(range(0, frame_count, stride))
    assert min(frame_count, max_count / 2) <= len(indices) <= max_count


def test_live_source_is_read_for_a_bounded_number_of_frames():
    source = IterableSource(itertools.repeat(FRAME))
    source.live = True
    assert DEFAULT_LIVE_FRAME_COUNT / 2 < max(select_frames(source, None, None, 8)) < DEFAULT_LIVE_FRAME_COUNT


def test_frame_without_depth_is_refused():
    with pytest.raises(InputError, match=r"Frame 1 .* no depth"):
        select_frames([FRAME, COLOR_FRAME], None, None, 8)
