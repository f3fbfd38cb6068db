import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rscs6d_scenes.meshes.procedural_parts import generate_part


@given(st.integers(0, 10_000), st.booleans())
def test_part_is_one_closed_solid_of_the_requested_size(seed, has_colors):
    mesh = generate_part(np.random.default_rng(seed), 0.08, has_colors)
    solid = mesh.as_trimesh()
    assert solid.is_watertight
    assert mesh.diameter == pytest.approx(0.08, rel=1e-4)
    assert mesh.simplified.as_trimesh().volume == pytest.approx(solid.volume, rel=1e-3)
    assert (mesh.colors is not None) == has_colors
