import frame_disturbances as disturb
import numpy as np
import pytest

from rscs6d import Frame
from tests.support.box_poses import CAMERA


@pytest.fixture(scope="module")
def scene():
    rng = np.random.default_rng(0)
    rows, columns = np.indices((CAMERA.height, CAMERA.width))
    height = np.sqrt(np.maximum(30**2 - (rows - 100) ** 2 - (columns - 200) ** 2, 0))
    rgb = rng.integers(0, 256, (*height.shape, 3), np.uint8)
    frame = Frame(rgb=rgb, depth=(0.5 - height / 600).astype(np.float32), intrinsics=CAMERA)
    return disturb.Scene(frame, height > 0, frame)


@pytest.mark.parametrize("seed", range(4))
def test_patch_hides_the_stated_fraction(scene, seed):
    frame = disturb.occlude_with_patch(scene, np.random.default_rng(seed))
    assert 0.19 < (frame.depth < scene.frame.depth - 0.02)[scene.silhouette].mean() < 0.41


@pytest.mark.parametrize("seed", range(4))
def test_border_hides_the_stated_fraction_and_keeps_the_geometry(scene, seed):
    frame = disturb.crop_through_instance(scene, np.random.default_rng(seed))
    assert 0.57 < np.count_nonzero(frame.depth < 0.5) / np.count_nonzero(scene.silhouette) < 0.83
    apex_pixel = np.unravel_index(frame.depth.argmin(), frame.depth.shape)[::-1]
    assert frame.intrinsics.rays(apex_pixel) == pytest.approx(CAMERA.rays((200, 100)))


def test_picture_is_flat_and_has_the_original_colors(scene):
    frame = disturb.flatten_instance(scene, np.random.default_rng(0))
    assert np.ptp(frame.depth[scene.silhouette]) < 1e-4
    assert np.array_equal(frame.rgb, scene.frame.rgb)
