import pytest

from rscs6d_export import exporter


@pytest.fixture(scope="session")
def paper_export(paper_run, tmp_path_factory):
    return exporter.export(paper_run, output=tmp_path_factory.mktemp("paper_export") / "paper.rscs6d")


@pytest.fixture(scope="session")
def deep6dpose_export(deep6dpose_run, tmp_path_factory):
    return exporter.export(deep6dpose_run, output=tmp_path_factory.mktemp("deep6dpose_export") / "deep6dpose.rscs6d")
