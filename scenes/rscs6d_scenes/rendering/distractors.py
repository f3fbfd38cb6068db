"""Procedural meshes for the instances of a scene that are not target objects."""

from dataclasses import dataclass

import numpy as np
import trimesh
from scipy.spatial.transform import Rotation
from trimesh import creation

from ..meshes.mesh import Mesh, concatenate_bodies
from .distributions import Normal, Uniform, UniformInt, sample_rotations

CUP_PROFILE = np.array([(0, 0), (0.35, 0), (0.5, 1), (0.46, 1), (0.32, 0.06), (0, 0.06)])
BOTTLE_PROFILE = np.array([(0, 0), (0.5, 0), (0.5, 0.6), (0.2, 0.8), (0.2, 1), (0, 1)])
PRIMITIVE_COUNT = 12
"""The leading distractors, of which a scaled copy can be identical to a simple target object."""


@dataclass(frozen=True)
class DistractorRandomization:
    """The distributions of distractor shapes, before their normalization to the unit cube."""

    phase: Uniform = (0, 7)
    blob_wave_count: int = 6
    blob_wave_vector: Normal = (0, 2.2)
    blob_log_amplitude: float = 0.16
    coil_tube_radius: Uniform = (0.08, 0.35)
    coil_harmonics: tuple[int, ...] = (1, 2, 3)
    coil_amplitude: Normal = (0, 0.5)
    axis_aligned_probability: float = 0.6
    """That all components of an assembly are axis-aligned, as in a machined part."""
    component_count: UniformInt = (2, 9)
    component_log_scale: Uniform = (-2.2, 0)
    component_offset: Uniform = (-0.3, 0.3)


_CONFIG = DistractorRandomization()


def generate_distractor_meshes(rng: np.random.Generator, count: int = 90) -> list[Mesh]:
    """Generate primitives, blobs, coils and assemblies. Each fills the centered unit cube, and mesh 0 is that cube."""
    cube = creation.box()
    cylinder = creation.cylinder(0.5, 1, sections=20)
    sphere = creation.icosphere(2, 0.5)
    torus = creation.torus(0.4, 0.1, major_sections=16, minor_sections=8)
    primitives = [
        *[cube, cylinder, sphere] * 2,
        creation.cone(0.5, 1, sections=16),
        torus,
        creation.annulus(0.35, 0.5, 1, sections=16),
        creation.revolve(CUP_PROFILE, sections=16),
        creation.revolve(BOTTLE_PROFILE, sections=16),
        creation.cylinder(0.5, 1, sections=3),
    ]
    blobs = [_generate_blob(rng) for _ in range(2 * (count // 9))]
    coils = [_generate_coil(rng) for _ in range(count // 9)]
    bodies = primitives + blobs + coils
    components = [cube, cube, cylinder, creation.icosphere(1, 0.5), torus]
    bodies += [_generate_assembly(rng, components) for _ in range(count - len(bodies))]
    return [Mesh((body.vertices - body.bounds.mean(axis=0)) / body.extents, np.array(body.faces)) for body in bodies]


def _generate_blob(rng: np.random.Generator) -> trimesh.Trimesh:
    """Generate a sphere whose log radius is modulated by random plane waves."""
    sphere = creation.icosphere(2)
    wave_vectors = rng.normal(*_CONFIG.blob_wave_vector, (3, _CONFIG.blob_wave_count))
    phases = rng.uniform(*_CONFIG.phase, _CONFIG.blob_wave_count)
    waves = np.sin(sphere.vertices @ wave_vectors + phases)
    radii = np.exp(_CONFIG.blob_log_amplitude * waves.sum(axis=1, keepdims=True))
    return trimesh.Trimesh(sphere.vertices * radii, sphere.faces)


def _generate_coil(rng: np.random.Generator) -> trimesh.Trimesh:
    """Generate a torus whose centerline is displaced by a random Fourier series."""
    torus = creation.torus(1, rng.uniform(*_CONFIG.coil_tube_radius), major_sections=40, minor_sections=6)
    angles = np.arctan2(torus.vertices[:, 1], torus.vertices[:, 0])[:, None]
    displacements = sum(
        np.sin(harmonic * angles + rng.uniform(*_CONFIG.phase, 3)) * rng.normal(*_CONFIG.coil_amplitude, 3)
        for harmonic in _CONFIG.coil_harmonics
    )
    return trimesh.Trimesh(torus.vertices * (0.8, 0.8, 1) + displacements, torus.faces)


def _generate_assembly(rng: np.random.Generator, components: list[trimesh.Trimesh]) -> trimesh.Trimesh:
    """Generate overlapping, randomly transformed copies of `components`."""
    axis_aligned_rotations = Rotation.create_group("O").as_matrix()
    is_axis_aligned = rng.random() < _CONFIG.axis_aligned_probability
    component_count = rng.integers(*_CONFIG.component_count)
    bodies = []
    for index in rng.integers(len(components), size=component_count):
        rotation = rng.choice(axis_aligned_rotations) if is_axis_aligned else sample_rotations(rng, 1)[0]
        scale = np.exp(rng.uniform(*_CONFIG.component_log_scale, 3))
        offset = rng.uniform(*_CONFIG.component_offset, 3)
        vertices = (components[index].vertices * scale) @ rotation + offset
        bodies.append(trimesh.Trimesh(vertices, components[index].faces))
    return concatenate_bodies(bodies)
