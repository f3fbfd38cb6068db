"""The surface properties of scene instances, and their randomization."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rscs6d_runtime.geometry.symmetry import Vector3

from .distributions import Normal, Uniform, sample_colors


@dataclass(frozen=True)
class MaterialRandomization:
    """The distributions of material properties."""

    gloss_exponent: int = 3
    texture_weight: Uniform = (-1.2, 2)
    """Clipped to [0, 1]."""
    log_texture_frequency: Uniform = (-1.2, 0.8)
    max_faint_texture_weight: float = 0.12

    # Achromatic finishes: black, white and metallic. All other instances have a random color.
    finish_probabilities: tuple[float, float, float] = (0.12, 0.1, 0.12)
    finish_brightness_ranges: tuple[Uniform, Uniform, Uniform] = ((0.04, 0.2), (0.75, 1), (0.35, 0.9))
    finish_channel_log_gain: Normal = (0, 0.04)
    metalness: Uniform = (0.3, 0.9)

    # A depth camera fails more often on dark or glossy surfaces.
    dark_threshold: float = 0.2
    glossy_threshold: float = 0.6
    dropout_fraction: Uniform = (0, 0.7)
    dropout_probability: float = 0.06
    dark_or_glossy_dropout_probability: float = 0.45

    # Objects with a user-specified color.
    color_log_gain: Normal = (0, 0.2)
    color_channel_log_gain: Normal = (0, 0.05)
    color_offset: Normal = (0, 0.04)
    min_tint: float = 0.02

    # Objects with vertex colors. A scan has the tone curve, lighting and white balance of another camera.
    scan_min_tone_curve: float = -0.3
    scan_log_gain: Normal = (0.1, 0.25)
    scan_log_gain_per_tone_curve: float = 0.15
    scan_log_attenuation_per_strength: float = 0.2
    scan_white_balance_std: Uniform = (0.03, 0.15)
    scan_overlay_probability: float = 0.15
    scan_overlay_weight: Uniform = (0.15, 0.6)

    # Objects of unknown color.
    untextured_probability: float = 0.6


_CONFIG = MaterialRandomization()


class Materials(NamedTuple):
    """The materials of n instances, as arrays that a Numba kernel can read.

    Attributes:
        tint: (n, 3) multiplies the mesh's own colors.
        tone_curve: (n,) interpolates those colors (0) towards their squares (1), which are darker and more saturated.
        texture_index: (n,) the procedural texture.
        texture_weight: (n,) the opacity of the procedural texture, in [0, 1].
        texture_frequency: (n,) the texture repetitions per unit length of the mesh.
        gloss: (n,) the specular intensity.
        depth_dropout: (n,) the fraction of the surface for which a depth camera returns no measurement.
        mesh_color_weight: (n,) 1 to use the mesh's own colors, or 0 to replace them by white.
        metalness: (n,) the weight of the environment's reflection, which varies with the surface normal.
    """

    tint: np.ndarray
    tone_curve: np.ndarray
    texture_index: np.ndarray
    texture_weight: np.ndarray
    texture_frequency: np.ndarray
    gloss: np.ndarray
    depth_dropout: np.ndarray
    mesh_color_weight: np.ndarray
    metalness: np.ndarray

    @classmethod
    def from_tints(cls, tint: np.ndarray) -> "Materials":
        """Create matte, untextured materials without depth dropout, from (n, 3) tints."""
        count = len(tint)
        return cls(
            tint=tint,
            tone_curve=np.zeros(count),
            texture_index=np.zeros(count, int),
            texture_weight=np.zeros(count),
            texture_frequency=np.ones(count),
            gloss=np.zeros(count),
            depth_dropout=np.zeros(count),
            mesh_color_weight=np.ones(count),
            metalness=np.zeros(count),
        )

    def copy_instance(self, source_index: int, target_indices: np.ndarray | slice) -> None:
        """Give the instances at `target_indices` the material of the one at `source_index`."""
        for values in self:
            values[target_indices] = values[source_index]


def sample_materials(rng: np.random.Generator, instance_count: int, texture_count: int) -> Materials:
    """Sample independent materials, with texture indices below `texture_count`."""
    tint, metalness = _sample_finishes(rng, instance_count)
    gloss = np.maximum(rng.random(instance_count) ** _CONFIG.gloss_exponent, metalness)
    texture_index = rng.integers(texture_count, size=instance_count)
    texture_weight = np.clip(rng.uniform(*_CONFIG.texture_weight, instance_count), 0, 1)
    texture_frequency = np.exp(rng.uniform(*_CONFIG.log_texture_frequency, instance_count))

    is_dark_or_glossy = (tint.max(axis=1) < _CONFIG.dark_threshold) | (gloss > _CONFIG.glossy_threshold)
    probability = np.where(is_dark_or_glossy, _CONFIG.dark_or_glossy_dropout_probability, _CONFIG.dropout_probability)
    depth_dropout = rng.uniform(*_CONFIG.dropout_fraction, instance_count) * (rng.random(instance_count) < probability)
    tone_curve = np.zeros(instance_count)
    mesh_color_weight = np.ones(instance_count)
    return Materials(
        tint,
        tone_curve,
        texture_index,
        texture_weight,
        texture_frequency,
        gloss,
        depth_dropout,
        mesh_color_weight,
        metalness,
    )


def assign_nominal_color(
    rng: np.random.Generator, materials: Materials, instance_indices: np.ndarray, color: Vector3
) -> None:
    """Give the instances one material whose color is near the RGB `color` in [0, 1]."""
    materials.copy_instance(instance_indices[0], instance_indices)
    log_gains = rng.normal(*_CONFIG.color_log_gain) + rng.normal(*_CONFIG.color_channel_log_gain, 3)
    tint = np.array(color) * np.exp(log_gains) + rng.normal(*_CONFIG.color_offset, 3)
    materials.tint[instance_indices] = np.clip(tint, _CONFIG.min_tint, 1)
    materials.texture_weight[instance_indices] = _sample_faint_texture_weight(rng)


def assign_random_finish(rng: np.random.Generator, materials: Materials, instance_indices: np.ndarray) -> None:
    """Give the instances one material, ignoring the mesh's colors. Most are plain, as manufactured parts are."""
    materials.copy_instance(instance_indices[0], instance_indices)
    materials.mesh_color_weight[instance_indices] = 0
    if rng.random() < _CONFIG.untextured_probability:
        materials.texture_weight[instance_indices] = 0


def assign_mesh_colors(
    rng: np.random.Generator, materials: Materials, instance_indices: np.ndarray, strength: float
) -> None:
    """Give the instances one material with the mesh's colors. `strength` in [0, 1] scales their perturbation."""
    materials.copy_instance(instance_indices[0], instance_indices)
    materials.metalness[instance_indices] = 0
    tone_curve = rng.uniform(_CONFIG.scan_min_tone_curve, strength)
    base_log_gain, log_gain_std = _CONFIG.scan_log_gain
    mean_log_gain = (
        _CONFIG.scan_log_gain_per_tone_curve * tone_curve
        + base_log_gain
        - _CONFIG.scan_log_attenuation_per_strength * strength
    )
    log_gain = rng.normal(mean_log_gain, log_gain_std)
    white_balance_std = strength * rng.uniform(*_CONFIG.scan_white_balance_std)
    materials.tone_curve[instance_indices] = tone_curve
    materials.tint[instance_indices] = np.exp(log_gain + rng.normal(0, white_balance_std, 3))
    if rng.random() < _CONFIG.scan_overlay_probability * strength**2:
        materials.texture_weight[instance_indices] = rng.uniform(*_CONFIG.scan_overlay_weight)
    else:
        materials.texture_weight[instance_indices] = _sample_faint_texture_weight(rng)


def _sample_finishes(rng: np.random.Generator, instance_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Sample (instance_count, 3) tints and (instance_count,) metalness values."""
    finish_count = len(_CONFIG.finish_probabilities)
    finishes = np.searchsorted(np.cumsum(_CONFIG.finish_probabilities), rng.random(instance_count))
    brightness = rng.uniform(*np.take(_CONFIG.finish_brightness_ranges, finishes, axis=0, mode="clip").T)
    gray_tints = brightness[:, None] * np.exp(rng.normal(*_CONFIG.finish_channel_log_gain, (instance_count, 3)))
    tint = np.where(finishes[:, None] < finish_count, gray_tints, sample_colors(rng, instance_count))
    return tint, rng.uniform(*_CONFIG.metalness, instance_count) * (finishes == finish_count - 1)


def _sample_faint_texture_weight(rng: np.random.Generator) -> float:
    return _CONFIG.max_faint_texture_weight * rng.random() ** 2
