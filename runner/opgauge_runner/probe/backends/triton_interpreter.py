"""Triton's interpreter, which runs GPU kernels on the CPU: good for their logic, and no guide to their speed."""

from __future__ import annotations

import importlib
import inspect
import os
from functools import cache

from opgauge_runner.probe.backends.base import Unsupported
from opgauge_runner.probe.wire import BITS, Message

NAME = "Triton's interpreter"


def is_on() -> bool:
    return os.environ.get("TRITON_INTERPRET", "").lower() in ("1", "true", "on", "yes", "y")


def begin(call: Message) -> None:
    # It keeps these as integers: arithmetic on them is garbage, and a conversion to them truncates.
    for dtype in (call["dtype"], *(operand[0] for operand in call["operands"])):
        if dtype in BITS:
            raise Unsupported(f"{dtype} is unreliable in {NAME}; check it on a GPU")
    _tune_once()


def software() -> dict[str, str]:
    return {"triton": f"{importlib.import_module('triton').__version__}, interpreted"} if is_on() else {}


@cache
def _tune_once() -> None:
    tune_without_timing()  # type: ignore[no-untyped-call]


def tune_without_timing():  # type: ignore[no-untyped-def]  # reproducers hold this function's text
    """With no GPU to time on, each shape and dtype picks its own configuration, so that many get checked."""
    import zlib

    from triton.runtime.autotuner import Autotuner
    from triton.runtime.errors import InterpreterError

    prune = Autotuner.prune_configs

    def rotated(tuner, keywords):  # type: ignore[no-untyped-def]
        configs = prune(tuner, keywords)
        works: list[bool] = []
        given = {**tuner.nargs, **keywords}
        key = [given.get(name) for name in tuner.keys] + [getattr(each, "dtype", None) for each in given.values()]
        first = zlib.crc32(repr(key).encode()) % len(configs)

        def bench(call, quantiles):  # type: ignore[no-untyped-def]
            # One trial call, as a GPU makes many: a kernel that lacks reset_to_zero must go wrong here too.
            if not works:
                try:
                    call()
                except InterpreterError:  # such as a static_assert that rules this configuration out
                    return [float("inf")]
                works.append(True)
            return [0.0]

        tuner.do_bench = bench
        return configs[first:] + configs[:first]

    Autotuner.prune_configs = rotated


def script() -> str:
    if not is_on():
        return ""
    source = inspect.getsource(tune_without_timing)
    lines = [line.partition("  # type:")[0] for line in source.splitlines()]
    return "\n\n" + "\n".join(lines) + "\n\n\ntune_without_timing()\n"
