import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest

from rscs6d import InputError, PickStatus, Poses, open_cell_server, read_snapshot, run
from rscs6d_runtime.serving import capture, service
from rscs6d_runtime.serving.bundle_set import merge_poses
from rscs6d_runtime.serving.failed_frames import FailedFrameStore
from rscs6d_runtime.serving.status import CellStatus
from tests.support.box_poses import make_box_pose, make_transform
from tests.support.cells import (
    FLANGE_POSE,
    T_BASE_CAMERA,
    TOOL_TOML,
    LineClient,
    format_pick_line,
    send_http_request,
    wait_until,
    write_reference_cell,
)


def request_status(server):
    return send_http_request(server.http_port, body={"flange_pose": FLANGE_POSE})[1]["status"]


@pytest.mark.parametrize("timestamp_offset", [-100, 1e9])
def test_frame_from_before_the_request_or_another_clock_gives_no_pick(timestamp_offset, server, camera):
    camera.timestamp_offset = timestamp_offset
    assert request_status(server) == "camera_unavailable"


def test_health_follows_the_camera_without_pick_requests(server, camera, monkeypatch):
    monkeypatch.setattr(capture, "MAX_HEALTH_AGE_SECONDS", 0)
    camera.is_lost = True
    http_status, health = send_http_request(server.http_port, "/healthz")
    assert (http_status, health["message"]) == (503, "The camera is unplugged.")
    assert "rscs6d_camera_up 0.0" in send_http_request(server.http_port, "/metrics")[1]
    camera.is_lost = False
    http_status, health = send_http_request(server.http_port, "/healthz")
    assert (http_status, health["object_names"]) == (200, ["bracket"])


def test_blocked_camera_gives_a_status_and_recovers(server, camera, monkeypatch):
    monkeypatch.setattr(capture, "CAPTURE_TIMEOUT_SECONDS", 0.5)
    camera.is_responsive.clear()
    assert [request_status(server) for _ in range(3)] == ["camera_unavailable"] * 3
    assert camera.read_count == 1
    camera.is_responsive.set()
    wait_until(lambda: request_status(server) == "ok")


def test_request_beyond_the_pending_limit_is_refused(server, camera, monkeypatch):
    monkeypatch.setattr(service, "MAX_PENDING_REQUEST_COUNT", 1)
    camera.is_responsive.clear()
    with ThreadPoolExecutor() as executor:
        first_status = executor.submit(request_status, server)
        wait_until(lambda: camera.read_count)
        assert request_status(server) == "busy"
        camera.is_responsive.set()
        assert first_status.result() == "ok"


def test_planner_exception_affects_only_its_request(server, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(service, "plan_picks", lambda *arguments: 1 / 0)
        assert request_status(server) == "internal_error"
    assert request_status(server) == "ok"


@pytest.mark.slow
def test_failed_frames_are_bounded_and_replayable(start_server, camera, trained_bundle, tmp_path):
    directory = tmp_path / "failed_frames"
    server = start_server(
        tool_toml=TOOL_TOML.replace("max_approach_degrees = 70", "max_approach_degrees = 0.01"),
        failed_frames={"max_count": 2},
    )
    (directory / "notes.txt").touch()
    assert [request_status(server) for _ in range(3)] == ["not_reachable"] * 3
    expected_names = ["failed-000000002-not_reachable.npz", "failed-000000003-not_reachable.npz", "notes.txt"]
    wait_until(lambda: sorted(path.name for path in directory.iterdir()) == expected_names)
    stored_frame = read_snapshot(directory / expected_names[0])
    np.testing.assert_array_equal(stored_frame.depth, camera.frame.depth)
    np.testing.assert_allclose(stored_frame.T_base_camera, T_BASE_CAMERA, atol=1e-9)
    assert run(trained_bundle, directory).frames_with_poses == 2


def test_store_continues_its_numbering_and_keeps_other_snapshots(reference_frame, tmp_path):
    (tmp_path / "failed-mine.npz").touch()
    for _ in range(2):
        store = FailedFrameStore(tmp_path, max_count=1)
        store.store_frame(reference_frame, CellStatus.BLIND)
        store.close()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["failed-000000002-blind.npz", "failed-mine.npz"]


def test_part_that_two_bundles_accept_is_rejected():
    def make_result(*poses):
        return Poses(accepted=poses, rejected=(), valid_depth_share=1, truncated=False, timings_ms={})

    first, second, separate = (make_box_pose(make_transform(translation=(x, 0, 0.5))) for x in (0, 0.01, 0.15))
    merged = merge_poses([make_result(first), make_result(second, separate)])
    assert merged.accepted == (separate,)
    assert [rejection.pose for rejection in merged.rejected] == [first, second]


def test_startup_names_a_port_that_is_in_use(server, start_server):
    with pytest.raises(InputError, match=r"Change tcp\.host or tcp\.port"):
        start_server(tcp={"port": server.tcp_port})


def test_startup_refuses_grasps_in_the_wrong_unit(start_server):
    with pytest.raises(InputError, match="check its unit"):
        start_server(tool_toml=TOOL_TOML.replace("[40, 27.5, 0]", "[400, 275, 0]"))


@pytest.mark.slow
def test_startup_refuses_a_repeated_object_name(start_server, trained_bundle):
    with pytest.raises(InputError, match="'bracket' twice"):
        start_server(bundles=[str(trained_bundle)] * 2)


def test_shutdown_closes_connections_and_threads(trained_bundle, camera, tmp_path, caplog):
    camera.frame = replace(camera.frame, depth=np.zeros_like(camera.frame.depth))
    initial_threads = set(threading.enumerate())
    with ExitStack() as stack:
        with open_cell_server(write_reference_cell(tmp_path, trained_bundle, backend="cpu"), camera) as server:
            clients = [stack.enter_context(LineClient(port)) for port in (server.http_port, server.tcp_port)]
            clients[1].request_values(format_pick_line(1))
        assert [client.stream.read() for client in clients] == [b"", b""]
    wait_until(lambda: set(threading.enumerate()) <= initial_threads)
    assert server.get_response_counts() == {"blind": 1}
    assert "Traceback" not in caplog.text


def test_slow_inference_is_not_a_camera_timeout(server, monkeypatch):
    plan_picks = service.plan_picks

    def plan_picks_slowly(*arguments):
        time.sleep(0.6)
        return plan_picks(*arguments)

    monkeypatch.setattr(capture, "CAPTURE_TIMEOUT_SECONDS", 0.4)
    monkeypatch.setattr(service, "plan_picks", plan_picks_slowly)
    with ThreadPoolExecutor() as executor:
        assert list(executor.map(request_status, [server] * 2)) == ["ok"] * 2


def test_every_pick_status_has_a_code():
    assert {status.name for status in PickStatus} <= set(CellStatus.__members__)
