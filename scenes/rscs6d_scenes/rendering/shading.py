"""Deferred shading under random lights, with screen-space shadows."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from rscs6d_runtime.geometry.intrinsics import Intrinsics

from .distributions import Normal, Uniform
from .face_textures import FaceTextures
from .jit import jit_kernel
from .materials import Materials
from .procedural_textures import TEXTURE_SIZE
from .rasterizer import PackedMeshes, PinholeParameters, RasterBuffers, get_pinhole_parameters

SHADOW_STEP_COUNT = 6
SHADOW_ATTENUATION = 0.45
"""The factor on the key light for each occluded step."""
MIN_OCCLUDER_OFFSET = 0.04
MAX_OCCLUDER_OFFSET = 0.7
"""A step is occluded if its distance behind the depth buffer is within these fractions of the shadow length."""
TEXTURE_SHEAR = 0.7
"""Procedural textures are projected obliquely, so that they vary on every face of a box."""
REFLECTION_TEXTURE_SPAN = 0.2
"""A metallic surface reflects this fraction of its procedural texture over a unit change of its normal."""
MAX_OCCLUSION_RELIEF = 6
"""An occluder that is farther in front of a surface than this many occlusion radii does not darken it."""


@dataclass(frozen=True)
class LightingRandomization:
    """The distributions of the ambient, key and fill lights. Triples are in that order."""

    direction_noise: Normal = (0, 0.6)
    intensity_concentration: tuple[float, float, float] = (3, 2, 1)
    """The parameters of a Dirichlet distribution."""
    intensity_scale: tuple[float, float, float] = (1.1, 1.5, 1.5)
    channel_log_gain: Normal = (0, 0.06)
    shininess: Uniform = (5, 60)
    occlusion_radius: Uniform = (0.03, 0.12)
    """As a fraction of the shadow length."""
    occlusion_strength: Uniform = (-0.15, 0.45)
    """Clipped at 0."""


_CONFIG = LightingRandomization()


class ShadingInputs(NamedTuple):
    """Everything that determines the albedo and gloss of a surface point."""

    meshes: PackedMeshes
    face_textures: FaceTextures
    procedural_textures: np.ndarray
    materials: Materials


def shade_image(
    rng: np.random.Generator,
    buffers: RasterBuffers,
    inputs: ShadingInputs,
    intrinsics: Intrinsics,
    up_direction: np.ndarray,
    max_shadow_length: float,
) -> np.ndarray:
    """Shade a rasterized scene under ambient light and two random directional lights.

    Args:
        rng: The random number generator.
        buffers: The rasterized scene.
        inputs: The meshes, textures and materials of the scene.
        intrinsics: The camera of `buffers`.
        up_direction: (3,) in the camera frame. The lights are biased towards it and towards the camera.
        max_shadow_length: In meters. Only the key light casts shadows.

    Returns:
        (h, w, 3) float32 RGB radiance.
    """
    light_directions = _sample_light_directions(rng, up_direction)
    light_colors = _sample_light_colors(rng)
    shininess = rng.uniform(*_CONFIG.shininess)
    image = np.zeros((*buffers.depth.shape, 3), np.float32)
    pinhole = get_pinhole_parameters(intrinsics)
    _shade_pixels(buffers, inputs, pinhole, light_directions, light_colors, max_shadow_length, shininess, image)
    occlusion_radius = rng.uniform(*_CONFIG.occlusion_radius) * max_shadow_length
    occlusion = _compute_ambient_occlusion(buffers.depth, occlusion_radius, intrinsics.fx)
    occlusion_strength = np.float32(max(rng.uniform(*_CONFIG.occlusion_strength), 0))
    return image * (1 - occlusion_strength * occlusion)[..., None]


def _compute_ambient_occlusion(depth: np.ndarray, radius: float, focal_length: float) -> np.ndarray:
    """Estimate the (h, w) occlusion in [0, 1] of holes and concave creases that are about `radius` meters wide.

    It is the distance of a pixel behind the mean of its neighborhood. That is 0 on a plane, whose inverse depth is
    linear in the image.
    """
    inverse_depth = cv2.divide(1.0, depth, dtype=cv2.CV_32F)
    inverse_depth[depth == 0] = 0
    center_inverse_depth = inverse_depth[len(depth) // 2, depth.shape[1] // 2]
    kernel_size = 2 * max(round(float(radius * focal_length * center_inverse_depth)), 1) + 1
    relief = (cv2.blur(inverse_depth, (kernel_size, kernel_size)) - inverse_depth) * depth**2 * np.float32(3 / radius)
    return np.clip(np.minimum(relief, 1 - relief / (3 * MAX_OCCLUSION_RELIEF)), 0, 1)


def _sample_light_directions(rng: np.random.Generator, up_direction: np.ndarray) -> np.ndarray:
    """Sample (2, 3) unit vectors towards the key and fill lights, in the camera frame."""
    directions = rng.normal(*_CONFIG.direction_noise, (2, 3))
    directions += np.outer(rng.random(2), up_direction)
    directions -= np.outer(rng.random(2), (0, 0, 1))
    return directions / np.linalg.norm(directions, axis=1, keepdims=True)


def _sample_light_colors(rng: np.random.Generator) -> np.ndarray:
    """Sample the (3, 3) RGB intensities of the ambient, key and fill lights."""
    fractions = rng.dirichlet(_CONFIG.intensity_concentration)
    channel_gains = np.exp(rng.normal(*_CONFIG.channel_log_gain, (3, 3)))
    return fractions[:, None] * channel_gains * np.array(_CONFIG.intensity_scale)[:, None]


@jit_kernel
def _shade_pixels(
    buffers: RasterBuffers,
    inputs: ShadingInputs,
    pinhole: PinholeParameters,
    lights: np.ndarray,
    light_colors: np.ndarray,
    max_shadow_length: float,
    shininess: float,
    image: np.ndarray,
) -> None:
    """Fill `image`. `lights` holds the (2, 3) directions of the key and fill lights."""
    fx, fy, cx, cy = pinhole
    depth, instance_map, face_map, barycentric, normals, _ = buffers
    vertices, faces, _ = inputs.meshes
    texels, grids = inputs.face_textures
    textures = inputs.procedural_textures
    tint, tone_curve, texture_index, texture_weight, texture_frequency, gloss, _, mesh_color_weight, metalness = (
        inputs.materials
    )
    height, width = depth.shape
    for row in range(height):
        for column in range(width):
            instance = instance_map[row, column]
            if instance < 0:
                continue
            z = depth[row, column]
            x = (column - cx) / fx * z
            y = (row - cy) / fy * z
            nx = normals[row, column, 0]
            ny = normals[row, column, 1]
            nz = normals[row, column, 2]
            key_diffuse = max(nx * lights[0, 0] + ny * lights[0, 1] + nz * lights[0, 2], 0.0)
            fill_diffuse = max(nx * lights[1, 0] + ny * lights[1, 1] + nz * lights[1, 2], 0.0)

            # March through the depth buffer towards the key light.
            for step in range(1, SHADOW_STEP_COUNT + 1 if key_diffuse > 0 else 0):
                ray_length = max_shadow_length * (step / SHADOW_STEP_COUNT) ** 1.5
                ray_z = max(z + ray_length * lights[0, 2], 1e-3)
                u = int((x + ray_length * lights[0, 0]) / ray_z * fx + cx + 0.5)
                v = int((y + ray_length * lights[0, 1]) / ray_z * fy + cy + 0.5)
                if 0 <= u < width and 0 <= v < height:
                    offset = ray_z - depth[v, u]
                    if MIN_OCCLUDER_OFFSET * max_shadow_length < offset < MAX_OCCLUDER_OFFSET * max_shadow_length:
                        key_diffuse *= SHADOW_ATTENUATION
            reflection_z = 2 * (nx * lights[0, 0] + ny * lights[0, 1] + nz * lights[0, 2]) * nz - lights[0, 2]
            specular = gloss[instance] * key_diffuse * max(1 - shininess * (1 + reflection_z) / 4, 0.0) ** 2
            ambient = 0.85 + 0.15 * (nx * lights[1, 1] + ny * lights[1, 2] + nz * lights[1, 0])

            # Interpolate the position in the mesh frame, and look up both textures.
            face = face_map[row, column]
            a = faces[face, 0]
            b = faces[face, 1]
            c = faces[face, 2]
            weight_a = barycentric[row, column, 0]
            weight_b = barycentric[row, column, 1]
            weight_c = barycentric[row, column, 2]
            mesh_x = weight_a * vertices[a, 0] + weight_b * vertices[b, 0] + weight_c * vertices[c, 0]
            mesh_y = weight_a * vertices[a, 1] + weight_b * vertices[b, 1] + weight_c * vertices[c, 1]
            mesh_z = weight_a * vertices[a, 2] + weight_b * vertices[b, 2] + weight_c * vertices[c, 2]
            s = int((mesh_x + TEXTURE_SHEAR * mesh_z + 2) * texture_frequency[instance] * TEXTURE_SIZE) % TEXTURE_SIZE
            t = int((mesh_y - TEXTURE_SHEAR * mesh_z + 2) * texture_frequency[instance] * TEXTURE_SIZE) % TEXTURE_SIZE
            grid_row = int(weight_a * grids[face, 1] + 0.5)
            grid_column = int(weight_b * grids[face, 2] + 0.5)
            texel = grids[face, 0] + grid_row * (grids[face, 2] + 1) + grid_column

            reflection_s = int((nx + 1) * REFLECTION_TEXTURE_SPAN * TEXTURE_SIZE)
            reflection_t = int((ny + 1) * REFLECTION_TEXTURE_SPAN * TEXTURE_SIZE)
            reflection = 2 * textures[texture_index[instance], reflection_s, reflection_t, 1]
            reflectance = 1 + metalness[instance] * (reflection - 1)

            for k in range(3):
                mesh_color = 1 + mesh_color_weight[instance] * (texels[texel, k] - 1)
                albedo = tint[instance, k] * mesh_color * (1 + tone_curve[instance] * (mesh_color - 1))
                albedo += texture_weight[instance] * (textures[texture_index[instance], s, t, k] - albedo)
                irradiance = (
                    ambient * light_colors[0, k] + key_diffuse * light_colors[1, k] + fill_diffuse * light_colors[2, k]
                )
                image[row, column, k] = albedo * irradiance * reflectance + specular
