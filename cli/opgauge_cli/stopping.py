"""Ctrl-C and SIGTERM end a run with what it has judged."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextmanager
def stopped_by_signals() -> Iterator[Callable[[], bool]]:
    """Gives a function that says whether one has come. A second one ends the run at once."""
    received: list[int] = []

    def note(number: int, frame: object) -> None:
        if received:
            raise KeyboardInterrupt
        received.append(number)

    # One that is ignored, as under nohup, stays so.
    earlier = {each: signal.signal(each, note) for each in _SIGNALS if signal.getsignal(each) != signal.SIG_IGN}
    try:
        yield lambda: bool(received)
    finally:
        for each, handler in earlier.items():
            signal.signal(each, handler)
