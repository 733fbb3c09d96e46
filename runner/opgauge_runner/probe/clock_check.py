"""The backend's clock beside the wall clock, on the same calls."""

from __future__ import annotations

import time

from opgauge_runner.probe import messages
from opgauge_runner.probe.arguments import as_list
from opgauge_runner.probe.clocks import HostClock, KeptCall
from opgauge_runner.probe.timed import Subject

# Many short blocks, so that on a busy machine each clock gets one that nothing interrupts.
_BLOCK_SECONDS = 0.002
_MOST_CALLS = 1 << 16
_FEWEST_TRIES, _SECONDS = 9, 1.0


def check_clock(subject: Subject) -> messages.Clocks:
    """Seconds for one call by each. The wall clock reads the result back, so it needs no `synchronize` to be right."""
    backend, call = subject.backend, KeptCall(subject.start())
    backend.finish(as_list(call()))
    own = backend.clock(call, None, "warm")
    wall = HostClock(call, None, "warm", subject.outputs, serial=backend.threads == 1 and backend.device == "cpu")
    once = min(wall.seconds(1) for _ in range(3))
    # Reading back is taken off, and the block is made long enough for its noise not to matter.
    calls = 4
    while min(wall.seconds(calls) for _ in range(2)) < max(_BLOCK_SECONDS, 4 * once) and calls < _MOST_CALLS:
        calls *= 2
    tries: list[tuple[float, float, float]] = []
    deadline = time.monotonic() + _SECONDS
    while len(tries) < _FEWEST_TRIES or time.monotonic() < deadline:
        tries.append((own.seconds(calls), wall.seconds(calls + 1), wall.seconds(1)))
    by_backend, longer, shorter = map(min, zip(*tries))
    return messages.Clocks(by_backend / calls, (longer - shorter) / calls, own.details().get("clock", ""))
