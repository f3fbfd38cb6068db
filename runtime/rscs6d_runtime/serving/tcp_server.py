"""The line-based TCP server, for a robot controller's socket commands."""

import asyncio
import ipaddress
import re
import time
from contextlib import suppress

from . import connections
from .connections import ConnectionTable, get_client_address
from .line_protocol import (
    MAX_LINE_BYTES,
    UNKNOWN_REQUEST_ID,
    LineRequest,
    format_message,
    format_response,
    parse_pose,
    parse_request,
)
from .messages import PickResponse, RobotPick, create_response
from .service import CellService
from .status import CellStatus, RequestError

MAX_PICK_AGE_SECONDS = 10.0
"""NEXT returns the alternatives of a frame only for this long."""

_LINE_TERMINATOR_PATTERN = re.compile(rb"[\r\n]")
_PADDING_BYTES = b" \t\r\n\0"
"""Ignored between lines. PLCs pad fixed-length strings with NUL."""
_LINGER_SECONDS = 1.0
_DISCARD_CHUNK_BYTES = 1 << 16


class TcpServer:
    """Accepts connections, and runs one session for each.

    Attributes:
        connections: The open connections of allowed clients.
    """

    def __init__(self, service: CellService) -> None:
        self.connections = ConnectionTable()
        self._service = service

    async def start_listening(self) -> asyncio.Server:
        """Listen on the cell's TCP address."""
        host, port = self._service.config.tcp_address
        return await asyncio.start_server(self._handle_connection, host, port, limit=MAX_LINE_BYTES)

    async def _handle_connection(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        session = _Session(self._service, self.connections, reader, writer)
        try:
            # The task is cancelled at shutdown, which Python before 3.12 would log as an error.
            with suppress(OSError, asyncio.TimeoutError, asyncio.CancelledError):
                if self._is_allowed(session.client_address):
                    self.connections.add_connection(writer.transport)
                    await session.answer_requests()
                else:
                    await session.send_error(RequestError(CellStatus.FORBIDDEN, "Not in tcp.allowed_clients."))
        finally:
            self.connections.remove_connection(writer.transport)
            writer.transport.abort()

    def _is_allowed(self, client_address: str) -> bool:
        networks = self._service.config.allowed_clients
        if not client_address:
            return False
        address = ipaddress.ip_address(client_address)
        return any(address in network for network in networks) if networks else address.is_loopback


class _Session:
    """The state of one connection: its unparsed input, its last message and the picks that NEXT can return."""

    def __init__(
        self, service: CellService, table: ConnectionTable, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self.client_address = get_client_address(writer.transport)
        self._service = service
        self._table = table
        self._reader = reader
        self._writer = writer
        self._buffer = b""
        self._last_message = "No request has been answered on this connection."
        self._remaining_picks: list[RobotPick] = []
        self._pick_expiry_time = 0.0

    async def answer_requests(self) -> None:
        """Answer lines until the client disconnects, or sends input after which no line can be trusted."""
        try:
            while (line := await self._read_line()) is not None:
                await self._answer_line(line)
                await asyncio.sleep(0)  # Buffered lines would otherwise keep the event loop from other clients.
        except RequestError as error:
            await self.send_error(error)
            # Closing a socket that has unread input sends a reset, which can destroy the response.
            self._writer.write_eof()
            await asyncio.wait_for(self._discard_input(), _LINGER_SECONDS)

    async def send_error(self, error: RequestError, request_id: int = UNKNOWN_REQUEST_ID) -> None:
        """Send an error. The remaining picks are discarded, so that NEXT cannot return those of an earlier frame."""
        self._remaining_picks = []
        await self._send_response(request_id, create_response(error.status, str(error)))

    async def _read_line(self) -> str | None:
        """Return the next line that is not blank, or None at the end of the input. An idle client has no timeout."""
        self._buffer = self._buffer.lstrip(_PADDING_BYTES)
        while not self._buffer:
            data = await self._reader.read(MAX_LINE_BYTES)
            if not data:
                return None
            self._buffer = data.lstrip(_PADDING_BYTES)
        deadline = time.monotonic() + connections.REQUEST_TIMEOUT_SECONDS
        while not _LINE_TERMINATOR_PATTERN.search(self._buffer, endpos=MAX_LINE_BYTES + 1):
            if len(self._buffer) > MAX_LINE_BYTES:
                raise RequestError(CellStatus.REQUEST_TOO_LARGE, f"The line exceeds {MAX_LINE_BYTES} bytes.")
            self._buffer += await self._read_continuation(deadline)
        line, self._buffer = _LINE_TERMINATOR_PATTERN.split(self._buffer, maxsplit=1)
        return line.strip(_PADDING_BYTES).decode("ascii", "replace")

    async def _read_continuation(self, deadline: float) -> bytes:
        try:
            data = await asyncio.wait_for(self._reader.read(MAX_LINE_BYTES), deadline - time.monotonic())
        except asyncio.TimeoutError:
            raise RequestError(
                CellStatus.REQUEST_TIMEOUT,
                f"The line is incomplete after {connections.REQUEST_TIMEOUT_SECONDS:g} s. End it with LF or CR.",
            ) from None
        if not data:
            raise RequestError(CellStatus.INVALID_REQUEST, "The input ends within a line. End it with LF or CR.")
        return data

    async def _discard_input(self) -> None:
        while await self._reader.read(_DISCARD_CHUNK_BYTES):
            pass

    async def _answer_line(self, line: str) -> None:
        if line.upper() == "MESSAGE":
            await self._send_bytes(format_message(self._last_message))
            return
        request_id = UNKNOWN_REQUEST_ID
        try:
            request = parse_request(line)
            request_id = request.request_id
            response = await self._execute_request(request)
        except RequestError as error:
            if error.status is CellStatus.FORBIDDEN:
                raise
            await self.send_error(error, request_id)
        else:
            await self._send_response(request_id, response)

    async def _execute_request(self, request: LineRequest) -> PickResponse:
        self._table.mark_active(self._writer.transport)
        if request.command == "PICK":
            response = await self._service.request_picks(parse_pose(request.pose_text))
            self._remaining_picks = response.picks[1:]
            self._pick_expiry_time = time.monotonic() + MAX_PICK_AGE_SECONDS
            return response
        if request.pose_text:
            raise RequestError(CellStatus.INVALID_REQUEST, f"NEXT takes only an ID, got {request.pose_text!a} too.")
        if not self._remaining_picks or time.monotonic() > self._pick_expiry_time:
            return create_response(CellStatus.NO_MORE_PICKS, "The last frame has no other current pick. Send PICK.")
        return create_response(CellStatus.OK, "The next pick of the same frame.", [self._remaining_picks.pop(0)])

    async def _send_response(self, request_id: int, response: PickResponse) -> None:
        config = self._service.config
        pick = response.picks[0] if response.picks else None
        self._last_message = response.message
        self._service.record_response(response, self.client_address)
        await self._send_bytes(format_response(request_id, response.code, pick, config.convention, config.units))

    async def _send_bytes(self, data: bytes) -> None:
        self._writer.write(data)
        if self._writer.transport.get_write_buffer_size() or self._writer.is_closing():
            await asyncio.wait_for(self._writer.drain(), connections.REQUEST_TIMEOUT_SECONDS)
