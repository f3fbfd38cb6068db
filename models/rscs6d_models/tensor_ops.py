"""Generic tensor operations, written with ONNX operators that every backend supports."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def gather_rows(table: Tensor, indices: Tensor) -> Tensor:
    """Gather (b, m, c) rows of a (b, n, c) `table` at (b, m) `indices`, as a single ONNX Gather."""
    batch_offsets = torch.arange(table.shape[0], device=table.device)[:, None] * table.shape[1]
    return F.embedding(indices + batch_offsets, table.flatten(0, 1))


def gather_columns(table: Tensor, indices: Tensor) -> Tensor:
    """Gather (b, c, m) columns of a (b, c, n) `table` at (b, m) `indices`."""
    return gather_rows(table.mT, indices).mT


def gather_pixels(image: Tensor, pixel_indices: Tensor) -> Tensor:
    """Gather (b, c, n) values of a (b, c, h, w) `image` at (b, n) flat `pixel_indices`."""
    return gather_rows(image.permute(0, 2, 3, 1).flatten(1, 2), pixel_indices).mT


def apply_to_rows(layers: nn.Module, table: Tensor) -> Tensor:
    """Apply linear `layers` to a (b, n, c) `table` as one matrix, for which backends fuse the bias and the ReLU."""
    return layers(table.flatten(0, 1)).unflatten(0, (-1, table.shape[1]))


def encode_one_hot(indices: Tensor, class_count: int) -> Tensor:
    """Encode (b,) `indices` as a (b, class_count, 1, 1) image, which a 1×1 convolution maps to a per-class bias."""
    return (indices[:, None] == torch.arange(class_count, device=indices.device)).float()[:, :, None, None]


def resize_like(image: Tensor, reference: Tensor) -> Tensor:
    """Resize `image` bilinearly to the height and width of `reference`."""
    return F.interpolate(image, size=reference.shape[-2:], mode="bilinear")


def compute_image_gradients(image: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
    """Compute the x and y forward differences of a (b, 1, h, w) `image`, with 0 where either pixel is not `valid`."""
    padded = F.pad(image, (0, 1, 0, 1))
    padded_valid = F.pad(valid, (0, 1, 0, 1))
    gradient_x = (padded[:, :, :-1, 1:] - image) * padded_valid[:, :, :-1, 1:]
    gradient_y = (padded[:, :, 1:, :-1] - image) * padded_valid[:, :, 1:, :-1]
    return gradient_x * valid, gradient_y * valid


def extract_neighborhoods(image: Tensor) -> Tensor:
    """Extract the zero-padded 3×3 neighborhood of each pixel of a (b, c, h, w) `image`, as (b, 9, c, h × w)."""
    height, width = image.shape[-2:]
    padded = F.pad(image, (1, 1, 1, 1))
    return torch.stack([padded[..., y : y + height, x : x + width] for y in range(3) for x in range(3)], 1).flatten(3)


def compute_squared_distances(a: Tensor, b: Tensor) -> Tensor:
    """Compute the (..., n, m) squared distances between (..., c, n) and (..., c, m) points as one matrix product."""
    return torch.matmul(*factorize_squared_distances(a, b)).clamp(min=1e-12)


def factorize_squared_distances(a: Tensor, b: Tensor, offset: float = 0) -> tuple[Tensor, Tensor]:
    """Factorize the matrix of squared distances between (..., c, n) and (..., c, m) points.

    Returns:
        Matrices of shape (..., n, c + 2) and (..., c + 2, m), whose product is the squared distances minus `offset`.
    """
    left = torch.cat([a * -2, a.square().sum(-2, keepdim=True) - offset, torch.ones_like(a[..., :1, :])], -2).mT
    right = torch.cat([b, torch.ones_like(b[..., :1, :]), b.square().sum(-2, keepdim=True)], -2)
    return left, right


def compute_safe_reciprocal(values: Tensor) -> Tensor:
    """Compute 1 / `values`, mapping 0, which marks a missing measurement, to 0."""
    return values / (values * values).clamp(min=1e-12)
