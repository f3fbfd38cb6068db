"""Signal handling for the commands that run as services."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

_STOP_SIGNALS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]
"""Selected by name, because Windows lacks SIGHUP."""


@contextmanager
def handle_stop_signals_as_interrupt() -> Iterator[None]:
    """Raise KeyboardInterrupt on SIGTERM and SIGHUP, so that the output files and the camera are closed.

    A signal that is ignored, as SIGHUP is under `nohup`, stays ignored.
    """
    handled_signals = [number for number in _STOP_SIGNALS if signal.getsignal(number) == signal.SIG_DFL]
    for number in handled_signals:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        for number in handled_signals:
            signal.signal(number, signal.SIG_DFL)
