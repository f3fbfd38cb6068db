import pytest

import rscs6d._serve
from rscs6d import RealSenseCamera, open_cell_server
from rscs6d_runtime.serving import capture
from tests.support.cells import FLANGE_POSE, send_http_request, wait_until, write_reference_cell
from tests.support.software_camera import RESOLUTION, SoftwareCamera


@pytest.mark.slow
def test_live_camera_dropout_gives_a_status_until_frames_return(trained_bundle, tmp_path, monkeypatch):
    def request_code():
        return send_http_request(server.http_port, body={"flange_pose": FLANGE_POSE})[0]

    monkeypatch.setattr(capture, "CAPTURE_TIMEOUT_SECONDS", 1)
    settings = {**RESOLUTION, "exposure_ms": 8, "depth_exposure_ms": 4}
    device = SoftwareCamera()
    with device.stream_frames() as context:
        monkeypatch.setattr(
            rscs6d._serve, "RealSenseCamera", lambda **settings: RealSenseCamera(**settings, context=context)
        )
        with open_cell_server(write_reference_cell(tmp_path, trained_bundle, camera=settings)) as server:
            wait_until(lambda: request_code() == 200)
            device.paused = True
            assert request_code() == 503
            device.paused = False
            wait_until(lambda: request_code() == 200)
