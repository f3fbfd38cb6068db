"""Correlation of polar crops with the templates of all views, at all rotations about the viewing ray."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..geometry.image_sampling import FrameBatch
from .polar_crop import POLAR_CHANNEL_COUNT, PolarGrid, Seeds, compute_polar_features

EXCLUSION_PENALTY = 100
"""Subtracted from the score of a match that must not be selected. Match scores are below 5 in magnitude."""


@dataclass(frozen=True)
class MatcherResolution:
    """The size of a matcher. It evaluates `grid.angle_count` rotations of each of `view_count` views."""

    grid: PolarGrid
    view_count: int
    harmonic_count: int
    """The number of angular frequencies that the templates keep, at most half of `grid.angle_count`."""


class TemplateMatcher(nn.Module):
    """Linear filters on polar crops, one for each view of each object.

    A template is centered on its anchor, a point of the visible surface that is matched with the seed. The correlation
    over rotations is a product of Fourier coefficients, which needs a tenth of the operations of rotated copies.
    A template index is `rotation_index × view_count + view_index`.
    """

    spectra: Tensor
    """(object_count, harmonic_count, 1, view_count, 2 × POLAR_CHANNEL_COUNT × ring_count) cosine coefficients of the
    filters, followed by their sine coefficients."""
    view_poses: Tensor
    """(object_count × view_count, 3, 4) from the unit frame to the crop frame of the view's anchor."""
    grid_points: Tensor
    analysis_matrix: Tensor
    synthesis_matrix: Tensor
    in_plane_rotations: Tensor
    view_indices: Tensor

    def __init__(self, object_count: int, resolution: MatcherResolution) -> None:
        super().__init__()
        self.resolution = resolution
        view_count = resolution.view_count
        coefficient_count = 2 * POLAR_CHANNEL_COUNT * resolution.grid.ring_count
        spectra = torch.zeros(object_count, resolution.harmonic_count, 1, view_count, coefficient_count)
        self.register_buffer("spectra", spectra.half())
        self.register_buffer("view_poses", torch.zeros(object_count * view_count, 3, 4))
        for name, table in _build_lookup_tables(resolution).items():
            self.register_buffer(name, table.contiguous(), persistent=False)

    def forward(self, frames: FrameBatch, seeds: Seeds, diameters: Tensor, object_indices: Tensor | None) -> Tensor:
        """Compute the (b, template_count, n) match scores.

        Args:
            frames: One frame.
            seeds: The b × n seeds.
            diameters: (b, 1, 1) in meters.
            object_indices: (b,) the object of each row. None if the rows are the objects, in order.
        """
        spectra = self.spectra
        if object_indices is not None and len(spectra) > 1:
            spectra = spectra.index_select(0, object_indices)
        harmonic_count = self.resolution.harmonic_count
        row_count = seeds.points.shape[0]

        features = compute_polar_features(frames, seeds, diameters, self.grid_points)
        coefficients = self.analysis_matrix @ features.flatten(2)
        products = spectra.float() @ coefficients.reshape(row_count, harmonic_count, 2, spectra.shape[-1], -1)
        scores = self.synthesis_matrix @ products.reshape(row_count, 2 * harmonic_count, -1)
        return scores.reshape(row_count, len(self.view_indices), -1)

    def compute_poses(
        self, seeds: Seeds, diameters: Tensor, object_indices: Tensor, template_indices: Tensor
    ) -> Tensor:
        """Compute the (b, n, 3, 4) camera poses, in meters, of (b, n) `template_indices` at their `seeds`."""
        view_indices = F.embedding(template_indices, self.view_indices)[..., 0]
        view_indices = view_indices + object_indices[:, None] * self.resolution.view_count
        rotations = self.in_plane_rotations.index_select(0, template_indices.flatten())
        crop_poses = (rotations @ self.view_poses.index_select(0, view_indices.flatten()))[:, None]
        poses = seeds.create_crop_frames(diameters).to_camera_poses(crop_poses[..., :3], crop_poses[..., 3:])
        return poses.reshape(-1, template_indices.shape[1], 3, 4)

    def set_templates(self, object_index: int, filters: Tensor, view_poses: Tensor) -> None:
        """Store one object's templates.

        Args:
            object_index: The object.
            filters: (view_count, a, POLAR_CHANNEL_COUNT, ring_count) weights at any number a of equally spaced angles.
            view_poses: (view_count, 3, 4).
        """
        spectra = torch.fft.rfft(filters.flatten(2), dim=1)[:, : self.resolution.harmonic_count].transpose(0, 1)
        self.spectra[object_index, :, 0] = torch.cat([spectra.real, -spectra.imag], 2)
        self.view_poses.view(-1, *view_poses.shape)[object_index] = view_poses


def find_best_templates(scores: Tensor, view_count: int) -> tuple[Tensor, Tensor]:
    """Compute `scores.max(1)` of (b, template_count, n) match scores.

    The indices are found by view and then by rotation, because an ArgMax over all templates takes as long as matching.
    """
    scores = scores.unflatten(1, (-1, view_count))
    best_scores, view_indices = scores.amax(1).max(1)
    rotation_scores = scores.gather(2, view_indices[:, None, None].expand(-1, scores.shape[1], -1, -1))
    return best_scores, rotation_scores[:, :, 0].argmax(1) * view_count + view_indices


def penalize_duplicates(scores: Tensor, is_duplicate: Tensor) -> Tensor:
    """Penalize each of (b, n) descending `scores` that the (b, n, n) boolean `is_duplicate` links to an earlier one."""
    ranks = torch.arange(scores.shape[1], device=scores.device)
    return scores - EXCLUSION_PENALTY * (is_duplicate.float() * (ranks < ranks[:, None]).float()).amax(2)


def _build_lookup_tables(resolution: MatcherResolution) -> dict[str, Tensor]:
    """Build the constant buffers of `TemplateMatcher`, by name."""
    angles = resolution.grid.compute_angles()
    frequencies = torch.arange(resolution.harmonic_count)[:, None]
    cosines = (frequencies * angles).cos()
    sines = (frequencies * angles).sin()
    # A frequency above 0 also stands for its negative.
    multiplicities = 1 + frequencies.sign()[..., None]
    generator = torch.tensor([[0, -1, 0], [1, 0, 0], [0, 0, 0.0]])
    rotations = torch.linalg.matrix_exp(angles[:, None, None] * generator)
    return {
        "grid_points": resolution.grid.compute_points(),
        "analysis_matrix": torch.stack([cosines, sines, sines, -cosines], 1).flatten(0, 1) / len(angles),
        "synthesis_matrix": (torch.stack([cosines, sines], 1) * multiplicities).flatten(0, 1).T,
        "in_plane_rotations": rotations.repeat_interleave(resolution.view_count, 0),
        "view_indices": torch.arange(resolution.view_count).repeat(len(angles))[:, None],
    }
