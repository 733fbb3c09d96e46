"""Where a call's time goes, by torch's own profiler: ops, copies, synchronisations and device kernels."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import torch

from opgauge_runner.probe.clocks import Thunk
from opgauge_runner.probe.profiling import OpTime

_CALL, _RESTORE = "opgauge: call", "opgauge: restore"
_DEVICE_TYPES = ("cuda", "xpu")


def profile_ops(
    call: Thunk, restore: Thunk | None, finish: Callable[[Any], None], calls: int, device: str
) -> tuple[list[OpTime], float]:
    """The ops, and the seconds that a whole call took under the profiler."""
    profiler: Any = torch.autograd.profiler
    with profiler.profile(use_kineto=True, use_device=device if device in _DEVICE_TYPES else None) as profile:
        for _ in range(calls):
            if restore:
                with profiler.record_function(_RESTORE):
                    restore()
            with profiler.record_function(_CALL):
                finish(call())
    on_host = [event for event in profile.function_events if event.device_type.name == "CPU"]
    on_device = [event for event in profile.function_events if event.device_type.name != "CPU"]
    # The time of a call that lost its core would be blamed on whichever op it was in.
    whole = sorted((event for event in on_host if event.name == _CALL), key=lambda event: event.cpu_time_total)
    whole = whole[: (len(whole) + 1) // 2]
    # A device's backward pass runs on a thread of its own.
    elsewhere = [event for event in on_host if event.cpu_parent is None and event.name not in (_CALL, _RESTORE)]

    totals: dict[tuple[tuple[str, ...], bool], list[float]] = defaultdict(lambda: [0.0, 0.0])

    def add(frames: tuple[str, ...], microseconds: float, among: int, is_on_device: bool = False) -> None:
        totals[frames, is_on_device][0] += microseconds / 1e6 / among
        totals[frames, is_on_device][1] += 1 / among

    for roots, among in (([child for each in whole for child in each.cpu_children], len(whole)), (elsewhere, calls)):
        for frames, event in _walk(roots, ()):
            add(frames, event.self_cpu_time_total, among)
    for event in on_device:
        if not getattr(event, "is_user_annotation", False) and event.name not in (_CALL, _RESTORE):
            add(("on the device", kernel_name(event.name)), event.time_range.elapsed_us(), calls, True)
    ops = [OpTime(frames, seconds, count, where) for (frames, where), (seconds, count) in totals.items()]
    return ops, sum(event.cpu_time_total for event in whole) / 1e6 / len(whole)


def kernel_name(signature: str) -> str:
    """Without arguments, lambdas and namespaces. Template arguments stay: they tell elementwise kernels apart."""
    name = signature.replace("(anonymous namespace)::", "")
    while (shorter := re.sub(r" ?\([^()]*\)", "", name)) != name:
        name = shorter
    name = re.sub(r"^void |::(\{lambda#\d+\}|operator( const)?(?!\w))", "", name)
    return re.sub(r"\w+::| (?=>)", "", name)


def _walk(events: list[Any], above: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    for event in events:
        yield (*above, event.name), event
        yield from _walk(event.cpu_children, (*above, event.name))
