import trimesh

from rscs6d_runtime.geometry.symmetry import Symmetry
from rscs6d_scenes.meshes.target_object import TargetObject
from rscs6d_training.object_families import MAX_FAMILY_SIZE, find_family_representatives
from tests.support.meshes import convert_to_mesh


def create_box(extents, color=None):
    return TargetObject.from_mesh(convert_to_mesh(trimesh.creation.box(extents)), 1, "box", Symmetry(), color)


def test_only_objects_of_similar_size_proportions_and_color_form_a_family():
    objects = [
        create_box((0.1, 0.06, 0.01), (1, 0, 0)),
        create_box((0.2, 0.12, 0.02)),
        create_box((0.06, 0.01, 0.1)),
        create_box((0.07, 0.07, 0.07)),
        create_box((0.1, 0.06, 0.01), (0, 0, 1)),
    ]
    assert find_family_representatives(objects) == (0, 1, 0, 3, 4)


def test_full_family_takes_no_further_member():
    representatives = find_family_representatives([create_box((0.1, 0.06, 0.01))] * (MAX_FAMILY_SIZE + 1))
    assert representatives == (0,) * MAX_FAMILY_SIZE + (MAX_FAMILY_SIZE,)
