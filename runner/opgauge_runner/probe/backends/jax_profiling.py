"""Where a call's time goes, by XLA's own trace. Compiled code has no symbols, so a sampler cannot say."""

from __future__ import annotations

import gzip
import json
import re
import tempfile
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from time import perf_counter
from typing import Any

import jax

from opgauge_runner.probe.clocks import Thunk
from opgauge_runner.probe.profiling import OpTime


def profile_ops(call: Thunk, finish: Callable[[Any], None], calls: int) -> tuple[list[OpTime], float]:
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder):
            started = perf_counter()
            for _ in range(calls):
                finish(call())
            seconds = (perf_counter() - started) / calls
        traces = [json.loads(gzip.decompress(path.read_bytes())) for path in Path(folder).rglob("*.trace.json.gz")]
    events = [event for trace in traces for event in trace["traceEvents"] if "hlo_op" in event.get("args", ())]

    own: dict[tuple[str, ...], list[float]] = defaultdict(lambda: [0.0, 0.0])
    running: dict[Any, list[tuple[float, tuple[str, ...]]]] = defaultdict(list)  # by thread: ends and frames
    for event in sorted(events, key=lambda event: (event["ts"], -event["dur"])):
        callers = running[event["pid"], event["tid"]]
        while callers and callers[-1][0] <= event["ts"]:
            callers.pop()
        above = callers[-1][1] if callers else ()
        # XLA numbers its instructions anew in each program.
        frames = (*above, "xla::" + re.sub(r"\.(\d+|clone)", "", event["name"]))
        callers.append((event["ts"] + event["dur"], frames))
        own[frames][0] += event["dur"]
        own[frames][1] += 1
        if above:
            own[above][0] -= event["dur"]
    return [OpTime(frames, time / 1e6 / calls, count / calls) for frames, (time, count) in own.items()], seconds
