"""The cell server's overhead per call, and its answers and memory over a long run with faults.

    python benchmarks/cell_soak.py [BUNDLE] [--request-count 10000] [--max-minutes 30]

The server runs in this process, on free loopback ports, with the real estimator. The overhead is a call's round trip,
on a 640×480 frame of three parts, minus the camera's, the estimator's and the planner's time. The soak alternates TCP
and HTTP requests over four 288×216 frames, and compares each response with a direct call of `plan_picks`. Meanwhile the
camera drops out in three ways, and a second thread sends malformed, oversized, stalled and abandoned requests.

It prints one line of JSON for each part, and --request-count 0 skips the soak. The exit status is 1 unless the median
overhead is at most 2 ms, every answer is right, memory is flat and the run ends within its time.
"""

import itertools
import json
import logging
import re
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from http.client import HTTPConnection
from pathlib import Path
from typing import Literal, NamedTuple

import cyclopts
import numpy as np
from cell_scene import (
    CONVENTION,
    LOOPBACK_ADDRESS,
    SOCKET_TIMEOUT_SECONDS,
    T_HAND_CAMERA,
    BinScene,
    LineClient,
    write_cell,
)
from prometheus_client.parser import text_string_to_metric_families

import rscs6d
from rscs6d.console import print_json
from rscs6d_runtime.geometry.robot_conventions import decode_robot_pose
from rscs6d_runtime.serving.cell_file import CellConfig, read_cell_file
from rscs6d_runtime.serving.status import CellStatus

DEFAULT_BUNDLE = Path(__file__).parents[1] / "tests" / "fixtures" / "v1" / "fast.rscs6d"
BIN_SIZE = (0.22, 0.16, 0.08)
SOAK_IMAGE_SIZE = (288, 216)
"""The soak's frames are cropped to the bin, which shortens the inference."""

MAX_OVERHEAD_MS = 2
MAX_MEMORY_GROWTH_MB = 10
"""Between the medians of the run's second and last tenth."""
POSE_TOLERANCE = 1e-4
MEMORY_SAMPLE_COUNT = 100
DROPOUT_FRACTION = 0.02
MISBEHAVIOR_INTERVAL_SECONDS = 0.2
RECOVERY_SECONDS = 0.5

CameraFault = Literal["lost", "stale", "blocked"]
DROPOUT_START_FRACTIONS: dict[CameraFault, float] = {"lost": 0.3, "stale": 0.5, "blocked": 0.7}

_HTTP_HEAD = b"POST /v1/picks HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
_CONTENT_LENGTH_PATTERN = re.compile(rb"Content-Length: (\d+)")
MISBEHAVIORS = [
    ("tcp", b"PICK 1 nan\n", b"(1,20,"),
    ("tcp", b"\xff\xfe garbage\n", b"(-1,20,"),
    ("tcp", b"PICK 1 " + b"9" * 20_000, b"(-1,21,"),
    ("tcp", b"PICK 1 600 0", b"(-1,22,"),
    ("tcp", _HTTP_HEAD, b"(-1,23,"),
    ("tcp", b"PICK 1 600 0 500 0 0 180\n", None),
    ("http", _HTTP_HEAD + b"Content-Length: 1\r\n\r\n{", b" 400 "),
    ("http", b"garbage\r\n\r\n", b" 400 "),
    ("http", _HTTP_HEAD + b"Content-Length: 1000000000\r\n\r\n", b" 413 "),
    ("http", _HTTP_HEAD + b"Content-Length: 10\r\n\r\n{", b" 408 "),
    ("http", _HTTP_HEAD, None),
]
"""The protocol, the request, and text that the response must contain. With None, the client disconnects at once."""

RequestFunction = Callable[[list[float]], tuple[int, list[float]]]
"""From a flange pose to the status code and the first tool pose."""


class Case(NamedTuple):
    """A frame, and its answer without a server."""

    frame: rscs6d.Frame
    flange_pose: list[float]
    status: CellStatus
    T_base_tool: np.ndarray | None


class ScriptedCamera:
    """Returns `frame` at once, unless it has a fault."""

    def __init__(self, frame: rscs6d.Frame) -> None:
        self.frame = frame
        self._fault: CameraFault | None = None
        self._is_responsive = threading.Event()
        self._is_responsive.set()

    def set_fault(self, fault: CameraFault | None) -> None:
        """Start or end a fault."""
        was_blocked = self._fault == "blocked"
        self._fault = fault
        if fault == "blocked":
            self._is_responsive.clear()
        elif was_blocked:
            self._is_responsive.set()
            time.sleep(RECOVERY_SECONDS)

    def read(self, after: float) -> rscs6d.Frame:
        """Return the frame."""
        self._is_responsive.wait(SOCKET_TIMEOUT_SECONDS)
        if self._fault == "lost":
            raise rscs6d.CameraError("The camera is unplugged.")
        return replace(self.frame, timestamp=after - 1 if self._fault == "stale" else time.monotonic())


class CellClients:
    """One persistent connection for each protocol. Picks are requested with plain sockets, which cost the least."""

    def __init__(self, server: rscs6d.CellServer) -> None:
        self._tcp = LineClient(server.tcp_port)
        self._http = LineClient(server.http_port)
        self._metrics = HTTPConnection(LOOPBACK_ADDRESS, server.http_port, timeout=SOCKET_TIMEOUT_SECONDS)
        self.request_functions: dict[str, RequestFunction] = {"tcp": self._request_tcp, "http": self._request_http}

    def read_metrics(self) -> dict[tuple[str, ...], float]:
        """Return each sample by its name and label values."""
        self._metrics.request("GET", "/metrics")
        families = text_string_to_metric_families(self._metrics.getresponse().read().decode())
        return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}

    def read_stage_seconds(self) -> float:
        """Return the total time of the camera, the estimator and the planner."""
        return sum(value for key, value in self.read_metrics().items() if key[0] == "rscs6d_stage_duration_seconds_sum")

    def close(self) -> None:
        """Close the connections."""
        self._metrics.close()
        self._tcp.close()
        self._http.close()

    def _request_tcp(self, flange_pose: list[float]) -> tuple[int, list[float]]:
        code, _, tool_pose = self._tcp.request_pick(flange_pose)
        return code, tool_pose

    def _request_http(self, flange_pose: list[float]) -> tuple[int, list[float]]:
        body = json.dumps({"flange_pose": flange_pose}).encode()
        self._http.socket.sendall(_HTTP_HEAD + b"Content-Length: %d\r\n\r\n" % len(body) + body)
        head = b"".join(itertools.takewhile(bytes.strip, self._http.stream))
        response = json.loads(self._http.stream.read(int(_CONTENT_LENGTH_PATTERN.findall(head)[0])))
        return response["code"], response["picks"][0]["tool_pose"] if response["picks"] else []


def main(
    bundle: Path = DEFAULT_BUNDLE,
    /,
    *,
    request_count: int = 10_000,
    overhead_request_count: int = 200,
    max_minutes: float = 30,
) -> None:
    """Time `overhead_request_count` calls for each protocol, then soak for `request_count` calls or `max_minutes`."""
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as directory:
        cell_path = write_cell(Path(directory), bundle, BIN_SIZE)
        overhead_case, *cases = create_cases(bundle, read_cell_file(cell_path))
        camera = ScriptedCamera(overhead_case.frame)
        with rscs6d.open_cell_server(cell_path, camera) as server, closing(CellClients(server)) as clients:
            reports = [measure_overhead(clients, overhead_case, overhead_request_count)]
            print_json(reports[-1])
            if request_count:
                reports.append(run_soak(server, clients, camera, cases, request_count, max_minutes))
                print_json(reports[-1])
    raise SystemExit(0 if all(report["passed"] for report in reports) else 1)


def create_cases(bundle: Path, config: CellConfig) -> list[Case]:
    """Render a full frame, then crops: two of a part, one empty and one without depth. Compute their answers."""
    scene = BinScene(bundle, BIN_SIZE)
    estimator = rscs6d.PoseEstimator(bundle, config.backend)
    rng = np.random.default_rng(0)
    cases = []
    for part_count, has_depth in [(3, True), (1, True), (1, True), (0, True), (1, False)]:
        scene.fill_bin(rng, part_count)
        scene.move_camera(rng)
        frame = scene.render_frame(rng)
        frame = _crop_frame(frame) if cases else frame
        frame = replace(frame, depth=frame.depth * has_depth)
        located_frame = replace(frame, T_base_camera=decode_robot_pose(scene.flange_pose, CONVENTION) @ T_HAND_CAMERA)
        poses = estimator(located_frame, workspace=config.workspace)
        picks = rscs6d.plan_picks(poses, located_frame, config.grasps, config.gripper)
        T_base_tool = picks[0].T_base_tool if picks else None
        cases.append(Case(frame, scene.flange_pose, CellStatus[picks.status.name], T_base_tool))
    return cases


def measure_overhead(clients: CellClients, case: Case, request_count: int) -> dict:
    """Measure the percentiles of the round trip less the stages, in milliseconds. They include the client's time."""
    percentiles = {}
    for protocol, request_pick in clients.request_functions.items():
        round_trips = []
        stage_totals = [clients.read_stage_seconds()]
        for _ in range(request_count):
            start_time = time.perf_counter()
            request_pick(case.flange_pose)
            round_trips.append(time.perf_counter() - start_time)
            stage_totals.append(clients.read_stage_seconds())
        overheads_ms = 1000 * (np.array(round_trips) - np.diff(stage_totals))
        percentiles[protocol] = np.percentile(overheads_ms, (50, 95, 100)).round(2).tolist()
    passed = all(median <= MAX_OVERHEAD_MS for median, _, _ in percentiles.values())
    return {"status": case.status.label, "overhead_ms_p50_p95_max": percentiles, "passed": passed}


def run_soak(
    server: rscs6d.CellServer,
    clients: CellClients,
    camera: ScriptedCamera,
    cases: list[Case],
    request_count: int,
    max_minutes: float,
) -> dict:
    """Send `request_count` requests while the camera and another client misbehave."""
    deadline = time.monotonic() + 60 * max_minutes
    status_counts: Counter[str] = Counter()
    wrong_count = 0
    memory_mb = []
    stop_event = threading.Event()
    requests = itertools.cycle(itertools.product(clients.request_functions.values(), cases))
    with ThreadPoolExecutor(1) as executor:
        misbehavior_result = executor.submit(send_bad_requests, server, stop_event, deadline)
        try:
            for index, (request_pick, case) in enumerate(itertools.islice(requests, request_count)):
                if time.monotonic() > deadline:
                    break
                fault = _select_fault(index / request_count)
                camera.set_fault(fault)
                camera.frame = case.frame
                code, tool_pose = request_pick(case.flange_pose)
                status_counts[CellStatus(code).label] += 1
                wrong_count += not _is_right_answer(code, tool_pose, case, fault)
                if index % max(request_count // MEMORY_SAMPLE_COUNT, 1) == 0:
                    memory_mb.append(clients.read_metrics()["process_resident_memory_bytes",] / 1e6)
        finally:
            camera.set_fault(None)
            stop_event.set()
        bad_request_count, wrong_error_count = misbehavior_result.result()
    medians_mb = [round(float(np.median(part)), 1) for part in np.array_split(memory_mb, 10) if len(part)]
    growth_mb = medians_mb[-1] - medians_mb[min(1, len(medians_mb) - 1)]
    is_complete = status_counts.total() == request_count
    return {
        "request_count": status_counts.total(),
        "status_counts": status_counts,
        "wrong_count": wrong_count,
        "bad_request_count": bad_request_count,
        "wrong_error_count": wrong_error_count,
        "memory_mb_by_tenth": medians_mb,
        "passed": is_complete and wrong_count + wrong_error_count == 0 and growth_mb <= MAX_MEMORY_GROWTH_MB,
    }


def send_bad_requests(server: rscs6d.CellServer, stop_event: threading.Event, deadline: float) -> tuple[int, int]:
    """Send rounds of MISBEHAVIORS until stopped. Return the number of requests, and of unexpected responses."""
    ports = {"tcp": server.tcp_port, "http": server.http_port}
    request_count = 0
    wrong_count = 0
    while not stop_event.wait(MISBEHAVIOR_INTERVAL_SECONDS) and time.monotonic() < deadline:
        waiting_clients = []
        for protocol, data, expected_text in MISBEHAVIORS:
            client = LineClient(ports[protocol])
            client.socket.sendall(data)
            if expected_text is None:
                client.close()
            else:
                waiting_clients.append((client, expected_text))
        for client, expected_text in waiting_clients:
            with closing(client):
                wrong_count += expected_text not in client.stream.readline()
        request_count += len(MISBEHAVIORS)
    return request_count, wrong_count


def _crop_frame(frame: rscs6d.Frame) -> rscs6d.Frame:
    """Crop the center of a frame to SOAK_IMAGE_SIZE."""
    width, height = SOAK_IMAGE_SIZE
    camera = frame.intrinsics
    left = (camera.width - width) // 2
    top = (camera.height - height) // 2
    region = slice(top, top + height), slice(left, left + width)
    intrinsics = replace(camera, cx=camera.cx - left, cy=camera.cy - top, width=width, height=height)
    return replace(frame, rgb=frame.rgb[region].copy(), depth=frame.depth[region], intrinsics=intrinsics)


def _select_fault(progress: float) -> CameraFault | None:
    faults = (fault for fault, start in DROPOUT_START_FRACTIONS.items() if start <= progress < start + DROPOUT_FRACTION)
    return next(faults, None)


def _is_right_answer(code: int, tool_pose: list[float], case: Case, fault: CameraFault | None) -> bool:
    if code != (CellStatus.CAMERA_UNAVAILABLE if fault else case.status):
        return False
    if code != CellStatus.OK:
        return not any(tool_pose)
    return np.allclose(decode_robot_pose(tool_pose, CONVENTION), case.T_base_tool, atol=POSE_TOLERANCE)


if __name__ == "__main__":
    cyclopts.run(main)
