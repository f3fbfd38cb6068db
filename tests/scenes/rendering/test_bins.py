import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from rscs6d_scenes.rendering.bins import sample_wall_transforms


@given(st.integers(0, 1000))
def test_walls_surround_the_points_without_touching_them(seed):
    rng = np.random.default_rng(seed)
    points = rng.uniform((-0.2, -0.1, 0), (0.1, 0.3, 0.05), (200, 3))
    T_world_wall = sample_wall_transforms(rng, points, diameter=0.1)
    wall_points = np.linalg.inv(T_world_wall) @ np.column_stack([points, np.ones(len(points))]).T
    assert (wall_points[:, 0] < -0.45).all()
    assert (np.abs(wall_points[:, 1]) < 0.5).all()
