import json

import numpy as np
import pytest

from rscs6d import InputError, evaluate
from rscs6d.cli import main
from rscs6d_scenes.datasets.bop import read_split
from rscs6d_training.dataset_rendering import render_dataset


@pytest.mark.slow
def test_rendered_labels_agree_with_the_bundle(trained_run, trained_bundle, tmp_path, capsys):
    assert main(["render", str(trained_run), "-o", str(tmp_path / "first"), "--frames", "6", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    images = read_split(tmp_path / "first")
    instances = [instance for image in images for instance in image.instances]
    assert all(instance.is_target == (instance.visible_fraction >= 0.7) for instance in instances)

    evaluation = evaluate(trained_bundle, tmp_path / "first")
    assert (evaluation.labelled_images, evaluation.targets) == (6, result["target_count"])
    assert evaluation.correct >= 3
    assert np.abs(evaluation.errors.translation_mm.bias).max() < 3

    render_dataset(trained_run, output=tmp_path / "second", frames=1, seed=1)
    assert not np.array_equal(read_split(tmp_path / "second")[0].read_frame().rgb, images[0].read_frame().rgb)


def test_invalid_arguments_write_nothing(trained_run, tmp_path):
    for options, message in [({"frames": 0}, "frames must"), ({"seed": -1}, "seed must")]:
        with pytest.raises(InputError, match=message):
            render_dataset(trained_run, output=tmp_path / "dataset", **options)
    with pytest.raises(InputError, match="already exists"):
        render_dataset(trained_run, output=tmp_path)
    assert not list(tmp_path.iterdir())
