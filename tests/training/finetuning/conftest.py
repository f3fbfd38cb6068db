import pytest

from rscs6d_training.runs.storage import load_run
from tests.support.rendered_video import VideoRenderer, make_world_pose


@pytest.fixture(scope="session")
def initial_run(trained_run):
    return load_run(trained_run)


@pytest.fixture(scope="session")
def renderer(initial_run):
    return VideoRenderer(initial_run.config.objects[0])


@pytest.fixture(scope="session")
def labeled_video(renderer):
    """Six frames of one bracket that moves slowly, each with the list of its true poses."""
    return [renderer.render_frame(index, make_world_pose(0.003 * index, 3 * index)) for index in range(6)]


@pytest.fixture(scope="session")
def empty_video(renderer):
    return [renderer.render_frame(index)[0] for index in range(5)]
