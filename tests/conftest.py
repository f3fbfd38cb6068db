import os
import platform
import shutil
import sys
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")

FIXTURE_DIRECTORY = Path(__file__).parent / "fixtures" / "v1"


def pytest_configure(config):
    """Keep compiled programs and engines out of the user's cache."""
    os.environ.setdefault("RSCS6D_CACHE", str(config.cache.mkdir("rscs6d")))


def pytest_ignore_collect(collection_path):
    """Skip the camera tests on Arm with Python 3.11, for which pyrealsense2 has no wheel."""
    if platform.machine() == "aarch64" and sys.version_info[:2] == (3, 11) and collection_path.suffix == ".py":
        return "software_camera" in collection_path.read_text(encoding="utf-8") or None
    return None


def unpack_run(name, tmp_path_factory):
    run_directory = tmp_path_factory.mktemp(name)
    shutil.unpack_archive(FIXTURE_DIRECTORY / f"{name}_run.tar.xz", run_directory, filter="data")
    return run_directory


@pytest.fixture(scope="session")
def shared_data():
    data_directory = Path(__file__).parents[2] / "shared" / "data"
    if not data_directory.is_dir():
        pytest.skip(f"the real test data is not at {data_directory}")
    return data_directory


@pytest.fixture(scope="session")
def trained_run(tmp_path_factory):
    """A `fast` run of the demo bracket, trained for distances of 0.3 to 0.6 m."""
    return unpack_run("fast", tmp_path_factory)


@pytest.fixture(scope="session")
def paper_run(tmp_path_factory):
    return unpack_run("paper", tmp_path_factory)


@pytest.fixture(scope="session")
def deep6dpose_run(tmp_path_factory):
    return unpack_run("deep6dpose", tmp_path_factory)


@pytest.fixture
def unfinished_run(tmp_path_factory):
    return unpack_run("unfinished", tmp_path_factory)


@pytest.fixture(scope="session")
def trained_bundle():
    return FIXTURE_DIRECTORY / "fast.rscs6d"


@pytest.fixture(scope="session")
def paper_bundle():
    return FIXTURE_DIRECTORY / "paper.rscs6d"


@pytest.fixture(scope="session")
def deep6dpose_bundle():
    return FIXTURE_DIRECTORY / "deep6dpose.rscs6d"


@pytest.fixture(scope="session")
def exported_bundle(request, tmp_path_factory):
    """`trained_run` exported by the current code. RSCS6D_TEST_BUNDLE keeps it for a later test run without torch."""
    path = Path(os.environ.get("RSCS6D_TEST_BUNDLE") or tmp_path_factory.mktemp("bundle") / "bracket.rscs6d")
    if not path.exists():
        from rscs6d import export

        export(request.getfixturevalue("trained_run"), output=path)
    return path
