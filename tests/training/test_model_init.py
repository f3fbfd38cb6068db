import numpy as np
import pytest
import torch
import trimesh

from rscs6d_models.geometry.object_geometry import ObjectGeometry
from rscs6d_runtime.errors import InputError
from rscs6d_runtime.geometry.symmetry import Symmetry
from rscs6d_scenes.meshes.demo_mesh import create_demo_mesh
from rscs6d_scenes.meshes.target_object import TargetObject
from rscs6d_training import model_init
from rscs6d_training.data.object_specs import ObjectSpec, load_objects_from_files
from rscs6d_training.geometry_buffers import fill_object_geometry
from rscs6d_training.model_init import ModelOptions, create_model


def add_mesh_defects(mesh):
    """Add mixed winding, unwelded, duplicate and degenerate faces, a hole, an internal body and a distant origin."""
    triangles = mesh.subdivide().subdivide().triangles
    triangles = np.delete(triangles, np.argsort(trimesh.triangles.area(triangles))[:3], 0)
    is_flipped = np.random.default_rng(0).random((len(triangles), 1, 1)) < 0.5
    triangles = np.where(is_flipped, triangles[:, ::-1], triangles)
    internal_body = trimesh.creation.box(bounds=[(0.02, 0.02, 0.002), (0.05, 0.04, 0.008)])
    degenerate_triangles = triangles[:50, [0, 1, 1]]
    triangles = np.concatenate([triangles, triangles[:200], degenerate_triangles, internal_body.triangles])
    return trimesh.Trimesh(**trimesh.triangles.to_kwargs(triangles + np.array([5, -3, 2])), process=False)


@pytest.mark.slow
def test_defective_mesh_gives_the_geometry_of_the_clean_mesh(tmp_path):
    clean_mesh = create_demo_mesh().as_trimesh()
    clean_mesh.export(tmp_path / "clean.stl")
    add_mesh_defects(clean_mesh).export(tmp_path / "defective.stl")

    geometry = ObjectGeometry(2)
    fill_object_geometry(geometry, load_objects_from_files(sorted(tmp_path.iterdir()), ObjectSpec("", units="m")))

    torch.testing.assert_close(*geometry.diameter, rtol=1e-4, atol=0)
    torch.testing.assert_close(*geometry.silhouette_area, rtol=0.01, atol=0)
    distances = geometry.distance_grid[:, 1].float().reshape(2, -1)
    assert (distances[0] - distances[1]).abs().max() < 0.03
    normals = geometry.surface_templates[:, 3:6].float()
    view_cosines = (normals * geometry.view_directions.repeat(2, 1)[..., None]).sum(1)
    assert (view_cosines > 0).float().mean() > 0.97


@pytest.mark.parametrize(
    ("model_name", "keypoints", "expected"),
    [("fast", None, "uniform"), ("fast", "rscs", "rscs"), ("paper", None, "rscs"), ("paper", "uniform", "uniform")],
)
def test_keypoints_default_to_the_models_own_and_can_be_overridden(monkeypatch, model_name, keypoints, expected):
    monkeypatch.setattr(model_init, "fill_object_geometry", lambda geometry, target_objects: None)
    target_objects = [TargetObject.from_mesh(create_demo_mesh(), 1, "bracket", Symmetry())]
    model = create_model(target_objects, 0, ModelOptions(model_name, keypoints=keypoints))
    assert model.config.keypoints == model.locator.keypoint_sampling == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "slow"}, "model must be fast, paper or deep6dpose, got 'slow'"),
        ({"keypoints": "sift"}, "keypoints must be rscs or uniform, got 'sift'"),
        ({"end_to_end": float("nan")}, "end_to_end must be a fraction from 0 to 1, got nan"),
        ({"size": "full"}, "--size has no effect on the fast model"),
        ({"name": "deep6dpose", "head": "lie", "end_to_end": 0.5}, "--end-to-end has no effect on --head lie"),
        ({"name": "paper", "end_to_end": 0.5}, "--end-to-end has no effect on the paper model"),
        ({"name": "deep6dpose", "keypoints": "rscs"}, "--keypoints has no effect on the deep6dpose model"),
    ],
)
def test_invalid_or_unsupported_option_is_rejected(options, message):
    with pytest.raises(InputError, match=message):
        ModelOptions(**options)


def test_deep6dpose_accepts_the_keypoint_sampling_that_it_uses():
    assert ModelOptions("deep6dpose", keypoints="uniform").keypoints == "uniform"
