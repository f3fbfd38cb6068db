"""The byte offset of each buffer in its region."""

from collections.abc import Iterable, Sequence

from ..program import ALIGNMENT_BYTES
from .kernel_emitter import Kernel
from .tensors import CONSTANTS, ELEMENT_BYTES, MAX_ELEMENT_COUNT, WORKSPACE, Buffer, require_support


class MemoryPlan:
    """The layout of a program's memory.

    Args:
        kernels: The program's kernels, in the order of execution.
        record_buffers: The inputs and outputs of one row.

    Attributes:
        offsets: The byte offset of every buffer except the images.
        constants: The contents of the constants region.
        record_bytes: The size of one row's record.
        workspace_bytes: The size of the region for intermediate tensors.
    """

    def __init__(self, kernels: Sequence[Kernel], record_buffers: Iterable[Buffer]) -> None:
        self.offsets: dict[Buffer, int] = {}
        self.record_bytes = 0
        for buffer in record_buffers:
            self.offsets[buffer] = self.record_bytes
            self.record_bytes += _count_aligned_bytes(buffer)
        self.constants = self._allocate_constants(kernels)
        self.workspace_bytes = self._allocate_workspace(kernels)
        total_bytes = self.record_bytes + self.workspace_bytes
        require_support(total_bytes <= MAX_ELEMENT_COUNT * ELEMENT_BYTES, f"a working memory of {total_bytes} bytes")

    def _allocate_constants(self, kernels: Sequence[Kernel]) -> bytes:
        """Store equal constants once."""
        region = bytearray()
        offsets_by_contents: dict[bytes, int] = {}
        for buffer in (buffer for kernel in kernels for buffer in kernel.buffers if buffer.region == CONSTANTS):
            assert buffer.values is not None
            contents = buffer.values.tobytes()
            if contents not in offsets_by_contents:
                offsets_by_contents[contents] = len(region)
                region += contents.ljust(_count_aligned_bytes(buffer), b"\0")
            self.offsets[buffer] = offsets_by_contents[contents]
        return bytes(region)

    def _allocate_workspace(self, kernels: Sequence[Kernel]) -> int:
        """Put each buffer in the first gap between the live ones, so that the workspace stays in the cache."""
        last_uses = {buffer: index for index, kernel in enumerate(kernels) for buffer in kernel.buffers}
        live_buffers: list[Buffer] = []
        workspace_bytes = 0
        for index, kernel in enumerate(kernels):
            for buffer in kernel.buffers:
                if buffer.region == WORKSPACE and buffer not in self.offsets:
                    self.offsets[buffer] = self._find_gap(live_buffers, _count_aligned_bytes(buffer))
                    workspace_bytes = max(workspace_bytes, self.offsets[buffer] + _count_aligned_bytes(buffer))
                    live_buffers.append(buffer)
            live_buffers = [buffer for buffer in live_buffers if last_uses[buffer] > index]
        return workspace_bytes

    def _find_gap(self, live_buffers: Iterable[Buffer], size_bytes: int) -> int:
        start = 0
        for buffer in sorted(live_buffers, key=self.offsets.__getitem__):
            if start + size_bytes <= self.offsets[buffer]:
                break
            start = self.offsets[buffer] + _count_aligned_bytes(buffer)
        return start


def _count_aligned_bytes(buffer: Buffer) -> int:
    size_bytes = buffer.size * ELEMENT_BYTES
    return size_bytes + -size_bytes % ALIGNMENT_BYTES
