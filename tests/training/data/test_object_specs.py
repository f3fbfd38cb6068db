import logging

import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from rscs6d_training.data.object_specs import (
    ObjectSpec,
    load_objects_from_dataset,
    load_objects_from_files,
    load_reject_meshes,
    parse_color,
)

PARTS_FILE = """
    [[part]]
    mesh = "block.stl"
    id = 7
    name = "Große"
    units = "cm"
    symmetry = "none"

    [[part]]
    mesh = "block.stl"
    color = "#f00"
"""


@given(st.tuples(*[st.integers(0, 255)] * 3), st.sampled_from(["#{}", "{}", " #{} "]), st.booleans())
def test_hexadecimal_color_round_trips(rgb, template, uppercase):
    digits = bytes(rgb).hex()
    assert parse_color(template.format(digits.upper() if uppercase else digits)) == tuple(value / 255 for value in rgb)


def test_parts_file_with_bom_and_crlf_overrides_defaults(tmp_path):
    trimesh.creation.box((80, 50, 20)).export(tmp_path / "block.stl")
    (tmp_path / "parts.toml").write_text(PARTS_FILE, encoding="utf-8-sig", newline="\r\n")
    large, small = load_objects_from_files([tmp_path / "parts.toml"], ObjectSpec("", units="mm"))
    assert (large.info.id, large.info.name, large.info.size[0], str(large.info.symmetry)) == (7, "Große", 0.8, "none")
    assert (small.info.id, small.info.name, small.info.size[0], small.color) == (2, "block", 0.08, (1, 0, 0))
    assert str(small.info.symmetry) == "4 equivalent poses"


def test_dataset_provides_ids_and_symmetries(shared_data):
    (cube,) = load_objects_from_dataset(shared_data / "dragon", [2], ObjectSpec(""))
    assert (cube.info.id, len(cube.info.symmetry.as_matrices())) == (2, 24)


def create_two_color_box():
    """Create a box in mm with a red top. Its faces share vertices, so the colors blend at the border."""
    box = trimesh.creation.box((80, 50, 20)).subdivide().subdivide()
    box.visual.vertex_colors = np.where(box.vertices[:, 2:] == 10, (255, 0, 0), (90, 90, 90)).astype(np.uint8)
    return box


@pytest.mark.parametrize("has_shared_vertices", [True, False])
def test_display_colors_are_dropped_from_files_datasets_and_reject_meshes(tmp_path, caplog, has_shared_vertices):
    box = create_two_color_box()
    if not has_shared_vertices:
        colors = np.repeat(box.visual.vertex_colors[box.faces[:, 0]], 3, axis=0)
        box = trimesh.Trimesh(**trimesh.triangles.to_kwargs(box.triangles), vertex_colors=colors, process=False)
    path = tmp_path / "models/obj_000001.ply"
    path.parent.mkdir()
    box.export(path)
    defaults = ObjectSpec("", units="mm", symmetry="none")
    with caplog.at_level(logging.INFO):
        assert load_objects_from_files([path], defaults)[0].mesh.colors is None
        assert load_objects_from_dataset(tmp_path, None, defaults)[0].mesh.colors is None
        assert load_reject_meshes([path], "mm", [])[0].colors is None
    assert caplog.text.count("ignoring 2 flat vertex colors as CAD display colors") == 3


@pytest.mark.parametrize("source", ["scan", "label", "gradient", pytest.param("texture", marks=pytest.mark.slow)])
def test_real_colors_are_kept(tmp_path, source):
    box = create_two_color_box()
    path = tmp_path / ("part.obj" if source == "texture" else "part.ply")
    rng = np.random.default_rng(0)
    if source == "texture":
        image = Image.fromarray(np.uint8([[(255, 0, 0), (0, 0, 255)]]))
        box.visual = trimesh.visual.TextureVisuals(box.vertices[:, :2] / 100 + 0.5, image=image)
    elif source == "gradient":
        box.visual.vertex_colors = np.uint8(128 + box.vertices[:, :1] * (1, 2, 0) + box.vertices[:, 1:2] * (0, 0, 3))
    else:
        box = box.subdivide()
        is_printed = (box.vertices[:, 2:] == 10) | (source == "scan")
        box.visual.vertex_colors = np.uint8(np.where(is_printed, rng.integers(0, 256, box.vertices.shape), 255))
    box.export(path)
    (target,) = load_objects_from_files([path], ObjectSpec("", units="mm", symmetry="none"))
    assert target.mesh.colors is not None


@pytest.mark.slow
def test_warns_when_error_bound_needs_many_faces(tmp_path, caplog):
    centers = np.random.default_rng(0).uniform(0, 100, (11_000, 1, 3))
    triangles = centers + 3 * np.eye(3)
    trimesh.Trimesh(**trimesh.triangles.to_kwargs(triangles)).export(tmp_path / "lattice.stl")
    (target,) = load_objects_from_files([tmp_path / "lattice.stl"], ObjectSpec("", units="mm", symmetry="none"))
    assert len(target.create_unit_mesh().faces) == 11_000
    assert "lattice needs 11000 faces to stay within 0.3% of its diameter" in caplog.text
