"""The status codes that both protocols return."""

from enum import IntEnum


class CellStatus(IntEnum):
    """The outcome of a request. Robot programs compare the numbers, so they never change."""

    OK = 0
    EMPTY = 1
    NOT_RECOGNIZED = 2
    NOT_REACHABLE = 3
    BLIND = 4
    NO_MORE_PICKS = 5
    UNCERTAIN = 6
    CAMERA_UNAVAILABLE = 10
    BUSY = 11
    INTERNAL_ERROR = 12
    INVALID_REQUEST = 20
    REQUEST_TOO_LARGE = 21
    REQUEST_TIMEOUT = 22
    FORBIDDEN = 23

    @property
    def label(self) -> str:
        """The name in lower case, as JSON, metrics and logs show it."""
        return self.name.lower()


class RequestError(Exception):
    """A request cannot be answered with a plan. The protocols convert it to a response, so users never catch it."""

    def __init__(self, status: CellStatus, message: str) -> None:
        super().__init__(message)
        self.status = status
