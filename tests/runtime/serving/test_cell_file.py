import re
from pathlib import Path

import numpy as np
import pytest

from rscs6d import InputError
from rscs6d_runtime.serving.cell_file import read_cell_file
from rscs6d_runtime.serving.status import CellStatus
from tests.support.cells import TOOL_TOML, WORKSPACE, write_reference_cell

MANUAL_PATH = Path(__file__).parents[3] / "docs" / "serving.md"


def test_documented_cell_file_is_read_with_bom_and_crlf(tmp_path):
    minimal, access = re.findall(r"(?s)```toml\n(.*?)```", MANUAL_PATH.read_text(encoding="utf-8"))
    (tmp_path / "tool.toml").write_text(TOOL_TOML)
    (tmp_path / "cell.toml").write_text(minimal, encoding="utf-8-sig", newline="\r\n")
    config = read_cell_file(tmp_path / "cell.toml")
    assert config.bundles == (tmp_path / "part.rscs6d",)
    assert (config.http_address, config.tcp_address) == (("127.0.0.1", 8610), ("127.0.0.1", 8611))
    np.testing.assert_allclose(config.workspace.corners.min(axis=0), (0.4, -0.15, 0), atol=1e-12)
    (tmp_path / "cell.toml").write_text(minimal + access)
    assert read_cell_file(tmp_path / "cell.toml").token_file == tmp_path / "token"


def test_convention_and_units_are_read_in_any_letter_case(tmp_path):
    config = read_cell_file(write_reference_cell(tmp_path, "part.rscs6d", robot={"convention": "KUKA", "units": "MM"}))
    assert (config.convention, config.units) == ("kuka", "mm")


def test_replay_stores_no_failed_frames(tmp_path):
    config = read_cell_file(write_reference_cell(tmp_path, "part.rscs6d", replay="failed_frames"))
    assert config.max_failed_frame_count == 0


def test_every_status_code_is_documented():
    rows = re.findall(r"(?m)^\| (\d+) \| `(\w+)`", MANUAL_PATH.read_text(encoding="utf-8"))
    assert rows == [(str(status.value), status.label) for status in CellStatus]


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"http": {"host": "0.0.0.0"}}, "Set http.token_file"),
        ({"http": {"host": "::"}}, "Set http.token_file"),
        ({"http": {"host": ""}}, "http.host must be an IP address"),
        ({"tcp": {"host": "0.0.0.0"}}, "tcp.allowed_clients"),
        ({"tcp": {"allowed_clients": ["0.0.0.0/0"]}}, "allows every client"),
        ({"tcp": {"allowed_clients": ["robot"]}}, "takes IP addresses"),
        ({"tcp": {"port": 70000}}, "tcp.port"),
        ({"tcp": {"allowed_client": []}}, "allowed_client"),
        ({"camera": {"serail": "1"}}, "camera.serail is not a setting"),
        ({"camera": {"fps": "fast"}}, "fps"),
        ({"robot": {"convention": "staubli"}}, "one of ur, kuka, fanuc, abb"),
        ({"robot": {}}, "convention"),
        ({"robot": {"convention": "abb"}}, "7 finite numbers"),
        ({"robot": {"convention": "ur"}}, "are read in m"),
        ({"workspace": {**WORKSPACE, "size": [0.4, 0.3, 0.2]}}, "are read in mm"),
        ({"bundles": []}, "bundles"),
    ],
)
def test_invalid_cell_file_names_the_cause(overrides, expected_message, tmp_path):
    with pytest.raises(InputError, match=expected_message):
        read_cell_file(write_reference_cell(tmp_path, "part.rscs6d", **overrides))
