"""Wavefront OBJ files. trimesh parses the geometry, once the statements that it would misread are rewritten."""

import io
import re
from pathlib import Path
from typing import Any

import numpy as np
import trimesh
from trimesh.exchange.obj import load_obj

from ..bodies import Body, weld_vertices
from ..materials import Material, quantize_colors
from ..polygons import TRIANGLE_CORNER_COUNT, find_concave_polygons, triangulate_concave_polygon
from .mtl import read_material_libraries
from .text import normalize_text

_LIBRARY_NAME = "materials.mtl"
"""An in-memory material library, through which trimesh reports each body's material."""


def read_obj(data: bytes, directory: Path) -> list[Body]:
    """Read an OBJ file, with the material libraries and textures that it names in `directory`."""
    text = normalize_text(data).replace("\\\n", " ")
    libraries = read_material_libraries(re.findall(r"(?m)^mtllib +(.*\S)", text), directory)
    # A file without usemtl has the material "".
    material_names = list(dict.fromkeys(["", *re.findall(r"(?m)^usemtl +(.*\S)", text)]))
    statements = _rewrite_statements(text, {name: index for index, name in enumerate(material_names)})
    library = "".join(f"newmtl {index}\n" for index in range(len(material_names)))
    stream = io.StringIO("\n".join([f"mtllib {_LIBRARY_NAME}", "usemtl 0", *statements]))
    geometries = load_obj(stream, resolver={_LIBRARY_NAME: library}).get("geometry", {}).values()

    # OBJ declares no count, but truncation within the faces leaves an unterminated line and unreferenced vertices.
    referenced_count = sum(len(geometry["vertices"]) for geometry in geometries)
    if not text.rstrip(" ").endswith("\n") and 0 < referenced_count < text.count("\nv "):
        raise EOFError
    bodies = []
    for geometry in geometries:
        visual = geometry["visual"]
        material = libraries.get_material(material_names[int(visual.material.name)], has_uv=visual.uv is not None)
        bodies.append(_create_body(geometry, material))
    return bodies


def _create_body(geometry: dict[str, Any], material: Material) -> Body:
    colors = quantize_colors(geometry["vertex_colors"]) if "vertex_colors" in geometry else None
    faces = trimesh.geometry.triangulate_quads(geometry["faces"])
    body = Body(geometry["vertices"], faces, colors, geometry["visual"].uv, material)
    return weld_vertices(body, geometry.get("vertex_normals"))


def _rewrite_statements(text: str, material_indices: dict[str, int]) -> list[str]:
    """List the geometry statements, with numbered materials, absolute indices and no concave face."""
    statements = []
    face_statement_indices = []
    element_counts = {"v": 0, "vt": 0, "vn": 0}
    for line in text.split("\n"):
        keyword, _, arguments = line.partition(" ")
        if keyword == "usemtl":
            statements.append(f"usemtl {material_indices[arguments.strip()]}")
            continue
        arguments = arguments.partition("#")[0].strip()
        if keyword in element_counts:
            element_counts[keyword] += 1
            statements.append(f"{keyword} {arguments}")
        elif keyword == "f":
            if "-" in arguments:
                arguments = " ".join(_resolve_corner(corner, element_counts) for corner in arguments.split())
            face_statement_indices.append(len(statements))
            statements.append(f"f {arguments}")
    _triangulate_concave_faces(statements, face_statement_indices)
    return statements


def _resolve_corner(corner: str, element_counts: dict[str, int]) -> str:
    """Make the indices of `v/vt/vn` positive. A negative index counts back from the last element defined so far."""
    indices = zip(corner.split("/"), element_counts.values(), strict=False)
    return "/".join(str(count + 1 + int(index)) if index.startswith("-") else index for index, count in indices)


def _triangulate_concave_faces(statements: list[str], face_statement_indices: list[int]) -> None:
    """Replace each concave face in `statements` with triangles. trimesh would triangulate it as a fan."""
    polygons = {
        index: corners
        for index in face_statement_indices
        if len(corners := statements[index].split()[1:]) > TRIANGLE_CORNER_COUNT
    }
    if not polygons:
        return
    vertices = np.array([statement.split()[1:4] for statement in statements if statement.startswith("v ")], float)
    positions = vertices[[int(corner.partition("/")[0]) - 1 for corners in polygons.values() for corner in corners]]
    corner_counts = np.array([len(corners) for corners in polygons.values()])
    offsets = np.cumsum(corner_counts) - corner_counts
    statement_indices = np.array(list(polygons))
    is_concave = find_concave_polygons(positions, corner_counts)
    for index, offset in zip(statement_indices[is_concave].tolist(), offsets[is_concave].tolist(), strict=True):
        polygon = np.array(polygons[index])
        triangles = polygon[triangulate_concave_polygon(positions[offset : offset + len(polygon)])]
        statements[index] = "\n".join(f"f {' '.join(triangle)}" for triangle in triangles)
