import numpy as np
import trimesh

from rscs6d_runtime.geometry.symmetry import Symmetry
from rscs6d_scenes.meshes.target_object import TargetObject
from rscs6d_training.pretraining.parts import SelfSimilarity
from tests.support.meshes import convert_to_mesh


def count_rotations(bodies):
    """Count the distinct symmetries and near-symmetries, without reflections."""
    mesh = convert_to_mesh(trimesh.util.concatenate(bodies))
    similarity = SelfSimilarity.from_object(TargetObject.from_mesh(mesh, 0, "part", Symmetry()))
    rotations = similarity.transforms[:, :3, :3].round(1) + 0
    is_axis_aligned = (rotations % 1 == 0).all(axis=(1, 2)) & (np.linalg.det(rotations) > 0)
    masks = (similarity.is_symmetry, similarity.is_near_symmetry)
    return [len(np.unique(rotations[mask & is_axis_aligned], axis=0)) for mask in masks]


def test_small_boss_turns_the_symmetries_of_a_box_into_near_symmetries():
    box = trimesh.creation.box((1, 0.6, 0.3))
    boss = trimesh.creation.box(bounds=[(0.1, 0.05, 0.14), (0.22, 0.17, 0.27)])
    assert count_rotations([box]) == [4, 4]
    assert count_rotations([box, boss]) == [1, 4]
