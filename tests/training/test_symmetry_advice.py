import pytest
import trimesh
from trimesh.creation import annulus, box

from rscs6d import train
from rscs6d_training import pipeline


@pytest.mark.slow
def test_near_symmetry_is_named_before_the_first_render(tmp_path, monkeypatch, caplog):
    def interrupt_rendering(*arguments):
        raise InterruptedError

    monkeypatch.setattr(pipeline, "render_validation_crops", interrupt_rendering)
    handle = box(bounds=[(39, -3, -10), (47, 3, 10)])
    trimesh.util.concatenate([annulus(37, 40, 90, sections=48), handle]).export(tmp_path / "cup.stl")
    with pytest.raises(InterruptedError):
        train(tmp_path / "cup.stl", units="mm", steps=1, output=tmp_path / "run")
    assert "To merge them, train with --symmetry auto,z:inf" in caplog.text
