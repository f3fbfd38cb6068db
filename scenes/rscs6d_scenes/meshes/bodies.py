"""The bodies of a mesh file, and their conversion into one mesh with vertex colors."""

import logging
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import trimesh

from .materials import MAX_COLOR_VALUE, Material
from .mesh import Mesh, concatenate_bodies

TEXTURED_FACE_COUNT = 20_000
"""A textured mesh is subdivided to about this many faces, so that its vertex colors resolve the texture."""

_logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Body:
    """The triangles of a file that share a material.

    Attributes:
        vertices: (n, 3) positions in the file's unit, with the scene's transforms applied.
        faces: (m, 3) vertex indices.
        colors: (n, 3) uint8 vertex colors.
        uv: (n, 2) texture coordinates.
        material: The default has neither a color nor a texture.
        units: The unit that the file declares, as trimesh names it.
    """

    vertices: np.ndarray
    faces: np.ndarray
    colors: np.ndarray | None = None
    uv: np.ndarray | None = None
    material: Material = field(default_factory=Material)
    units: str | None = None

    def __post_init__(self) -> None:
        if len(self.faces) and not 0 <= self.faces.min() <= self.faces.max() < len(self.vertices):
            raise ValueError(f"a face's vertex index is outside the {len(self.vertices)} vertices")

    @property
    def has_texture(self) -> bool:
        """Whether the body has a readable texture, and coordinates in it."""
        return self.material.texture is not None and self.uv is not None

    @property
    def has_varying_colors(self) -> bool:
        """Whether the body has vertex colors that are not all equal."""
        return self.colors is not None and bool((self.colors != self.colors[:1]).any())


def weld_vertices(body: Body, normals: np.ndarray | None = None) -> Body:
    """Merge vertices with equal positions, `uv` and (n, 3) `normals`, unless that could blur a color boundary."""
    if body.has_texture or body.has_varying_colors:
        return body
    visual = None if body.uv is None else trimesh.visual.TextureVisuals(uv=body.uv)
    welded = trimesh.Trimesh(body.vertices, body.faces, vertex_normals=normals, visual=visual)
    colors = None if body.colors is None else np.repeat(body.colors[:1], len(welded.vertices), axis=0)
    return replace(body, vertices=welded.vertices, faces=welded.faces, colors=colors, uv=None)


def split_vertices(body: Body, *, uv: np.ndarray | None, colors: np.ndarray | None) -> Body:
    """Set (m, 3, 2) `uv` and (m, 3, 3) `colors` of each face corner, copying a vertex for each distinct value."""
    vertex_indices = body.faces.ravel()
    corner_uv = None if uv is None else uv.reshape(-1, 2)
    corner_colors = None if colors is None else colors.reshape(-1, 3)
    keys = np.column_stack([column for column in (vertex_indices, corner_uv, corner_colors) if column is not None])
    _, corner_indices, inverse = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    return replace(
        body,
        vertices=body.vertices[vertex_indices[corner_indices]],
        faces=inverse.reshape(-1, 3),
        colors=None if corner_colors is None else corner_colors[corner_indices],
        uv=None if corner_uv is None else corner_uv[corner_indices],
    )


def merge_bodies(bodies: list[Body], path: Path) -> Mesh:
    """Concatenate the bodies of the file at `path`, with their textures baked into vertex colors."""
    for error in dict.fromkeys(body.material.error for body in bodies if body.material.error):
        _logger.warning("%s is loaded without its textures: %s.", path, error)
    # One unreadable texture discards all colors: training randomizes absent colors, but learns wrong ones.
    if any(body.material.error and not body.has_varying_colors for body in bodies):
        bodies = [Body(body.vertices, body.faces) for body in bodies]
    # Flat materials alone are a CAD program's display colors. Beside a texture, they model the physical object.
    has_texture = any(body.has_texture for body in bodies)
    if has_texture:
        bodies = [_bake_material(body, TEXTURED_FACE_COUNT // len(bodies)) for body in bodies]
    merged = concatenate_bodies(
        [trimesh.Trimesh(body.vertices, body.faces, vertex_colors=body.colors, process=False) for body in bodies]
    )
    merged.remove_unreferenced_vertices()
    colors = np.asarray(merged.visual.vertex_colors[:, :3], np.float32) / MAX_COLOR_VALUE  # type: ignore[union-attr]
    # A uniform color is a display color too.
    has_colors = np.ptp(colors, axis=0).any()
    return Mesh(np.array(merged.vertices), np.array(merged.faces), colors if has_colors else None, has_texture)


def _bake_material(body: Body, face_count: int) -> Body:
    """Convert the material to vertex colors. A textured body is first subdivided to about `face_count` faces."""
    material = body.material
    if material.texture is not None and body.uv is not None:
        positions_and_uv = np.hstack([body.vertices, body.uv])
        faces = body.faces
        while len(faces) * 2 < face_count:
            positions_and_uv, faces = trimesh.remesh.subdivide(positions_and_uv, faces)[:2]
        return Body(positions_and_uv[:, :3], faces, material.texture.sample_colors(positions_and_uv[:, 3:]))
    if material.color is not None and not body.has_varying_colors:
        return replace(body, colors=np.tile(material.color, (len(body.vertices), 1)))
    return body
