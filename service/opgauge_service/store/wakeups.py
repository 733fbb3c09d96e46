"""Wakes whoever waits for a change in the database, so that nothing has to poll it fast.

Wake-ups reach this process only; `store.listener` brings those of other replicas.
"""

import asyncio
import threading
from collections.abc import AsyncGenerator, Callable, Generator, Iterator
from contextlib import contextmanager, suppress

JOB_OFFERED = "job offered"


def job_ended_in(run_id: int) -> str:
    return f"a job of run {run_id} ended"


def run_changed(run_id: int) -> str:
    """It has ended, or logged more."""
    return f"run {run_id} changed"


class Wakeups:
    def __init__(self) -> None:
        self.closed = False
        self.offers = 0  # how often JOB_OFFERED was woken
        self._lock = threading.Lock()
        self._listeners: dict[Callable[[], object], str] = {}

    def wake(self, topic: str | None) -> None:
        """None wakes everyone."""
        with self._lock:
            self.offers += topic in (JOB_OFFERED, None)
            for callback, wanted in self._listeners.items():
                if topic in (wanted, None):
                    callback()

    def close(self) -> None:
        """Ends every wait, now and later."""
        self.closed = True
        self.wake(None)

    def moments(self, topic: str, *, pause: float) -> Generator[None, None, None]:
        """The moments to look at the database: at once, at each wake-up and after each pause, until `close`."""
        woken = threading.Event()
        with self._listening(topic, woken.set):
            while not self.closed:
                yield
                woken.wait(pause)
                woken.clear()

    async def moments_within(self, seconds: float, topic: str, *, pause: float) -> AsyncGenerator[None, None]:
        """`moments` for a request that is held open; it holds no thread, and yields at least once."""
        loop, woken = asyncio.get_running_loop(), asyncio.Event()
        deadline = loop.time() + seconds
        with self._listening(topic, lambda: loop.call_soon_threadsafe(woken.set)):
            yield
            while not self.closed and (left := deadline - loop.time()) > 0:
                with suppress(TimeoutError):
                    await asyncio.wait_for(woken.wait(), min(left, pause))
                woken.clear()
                yield

    @contextmanager
    def _listening(self, topic: str, wake: Callable[[], object]) -> Iterator[None]:
        with self._lock:
            self._listeners[wake] = topic
        try:
            yield
        finally:
            with self._lock:
                del self._listeners[wake]
