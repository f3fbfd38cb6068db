"""The failure of one service request."""


class RequestError(Exception):
    """A request ended before pick planning. `status` is the status in its response."""

    def __init__(self, status: str, message: str) -> None:
        super().__init__(message)
        self.status = status
