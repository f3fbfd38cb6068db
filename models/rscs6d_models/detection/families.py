"""Families of objects that are too similar for the detector, such as mirror parts.

The detector predicts only each family's first object, its representative. Every proposal then becomes one candidate for
each member, and the later stages, which see the object at a higher resolution, decide between them.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


class ObjectFamilies(nn.Module):
    """Maps between objects and their families.

    Args:
        representative_indices: For each object, the index of the first object of its family.
    """

    representatives: Tensor
    """(object_count,)."""
    members: Tensor
    """(object_count, max_size) the objects that each one represents, padded with -1."""

    def __init__(self, representative_indices: Sequence[int]) -> None:
        super().__init__()
        self.family_count = len(set(representative_indices))
        representatives = torch.tensor(representative_indices)
        member_lists = [(representatives == index).nonzero()[:, 0] for index in range(len(representatives))]
        members = nn.utils.rnn.pad_sequence(member_lists, batch_first=True, padding_value=-1)
        self.register_buffer("representatives", representatives, persistent=False)
        self.register_buffer("members", members, persistent=False)

    def select_representatives(self, object_mask: Tensor) -> Tensor:
        """Convert an (object_count,) mask to that of the representatives of every family with a selected member."""
        indices = torch.arange(len(object_mask), device=object_mask.device)
        return ((self.representatives == indices[:, None]).float() * object_mask).amax(1)

    def expand_candidates(
        self, centers: Tensor, representatives: Tensor, scores: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Repeat k candidates for each member of their families.

        Returns:
            (k × max_size) rows of centers, object indices and scores. A padding row has a score of 0.
        """
        members = self.members.index_select(0, representatives)
        repeated_centers = centers[:, None].expand(-1, members.shape[1], -1).flatten(0, 1)
        return repeated_centers, members.clamp(min=0).flatten(), (scores[:, None] * (members >= 0)).flatten()
