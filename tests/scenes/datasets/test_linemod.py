import json
import shutil

import numpy as np
import pytest

from rscs6d import InputError, Symmetry
from rscs6d_scenes.datasets import linemod
from rscs6d_scenes.datasets.bop import read_models, read_split
from rscs6d_scenes.datasets.linemod import create_object_dataset, find_linemod_objects
from rscs6d_scenes.meshes.demo_mesh import create_demo_mesh
from rscs6d_scenes.meshes.target_object import TargetObject
from tests.support.linemod_datasets import write_linemod


@pytest.fixture(scope="module")
def layout_directories(tmp_path_factory):
    target_object = TargetObject.from_mesh(create_demo_mesh(), 10, "eggbox", Symmetry())
    return write_linemod(tmp_path_factory.mktemp("linemod"), target_object, 20)


@pytest.mark.slow
def test_both_layouts_give_same_frames_and_labels(layout_directories, tmp_path):
    images_by_layout = []
    for linemod_directory in layout_directories:
        assert find_linemod_objects(linemod_directory) == [10]
        dataset = tmp_path / linemod_directory.name
        training_ids = create_object_dataset(linemod_directory, 10, dataset, seed=0)
        training_images = read_split(dataset, "train")
        test_images = read_split(dataset, "test")
        assert [image.image_id for image in training_images] == training_ids
        assert (len(training_images), len(test_images)) == (3, 17)
        assert len(read_models(dataset)[0].symmetry.discrete) == 1
        images_by_layout.append(sorted(training_images + test_images, key=lambda image: image.image_id))
    for expected, actual in zip(*images_by_layout, strict=True):
        assert {instance.object_id for instance in expected.instances + actual.instances} == {10}
        np.testing.assert_allclose(actual.instances[0].T_camera_object, expected.instances[0].T_camera_object)
        np.testing.assert_allclose(actual.read_frame().depth_metres(), expected.read_frame().depth_metres(), atol=6e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("render_count", "expected_counts"), [(linemod.BOP_RENDER_COUNT, (2, 20)), (2, (3, 17))])
def test_own_training_split_is_used_unless_it_is_bop_renders(
    layout_directories, tmp_path, monkeypatch, render_count, expected_counts
):
    linemod_directory = shutil.copytree(layout_directories[0], tmp_path / "data")
    scene_directory = shutil.copytree(linemod_directory / "test", linemod_directory / "train") / "000010"
    ground_truth = json.loads((scene_directory / "scene_gt.json").read_text())
    (scene_directory / "scene_gt.json").write_text(json.dumps({key: ground_truth[key] for key in ("4", "9")}))
    monkeypatch.setattr(linemod, "BOP_RENDER_COUNT", render_count)

    dataset = tmp_path / "output"
    create_object_dataset(linemod_directory, 10, dataset, seed=0)
    assert (len(read_split(dataset, "train")), len(read_split(dataset, "test"))) == expected_counts
    source_splits = {path.resolve().parts[-4] for path in dataset.glob("train/*/rgb/*")}
    assert source_splits == {"test" if render_count == 2 else "train"}


def test_real_ape_keeps_its_published_split(shared_data, tmp_path):
    training_ids = create_object_dataset(shared_data / "ape", 1, tmp_path / "ape", seed=0)
    test_ids = [image.image_id for image in read_split(tmp_path / "ape", "test")]
    assert (len(training_ids), len(test_ids)) == (185, 200)
    assert set(training_ids).isdisjoint(test_ids)


@pytest.mark.slow
def test_corrupt_ground_truth_is_rejected(layout_directories, tmp_path):
    linemod_directory = shutil.copytree(layout_directories[1], tmp_path / "data")
    (linemod_directory / "data/10/gt.yml").write_text("0: [")
    with pytest.raises(InputError, match="corrupt"):
        create_object_dataset(linemod_directory, 10, tmp_path / "output", 0)


def test_unrelated_directory_is_rejected(tmp_path):
    with pytest.raises(InputError, match="not LINEMOD"):
        find_linemod_objects(tmp_path)
