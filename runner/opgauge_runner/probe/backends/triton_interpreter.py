"""Triton's interpreter, which runs GPU kernels on the CPU: good for their logic, and no guide to their speed."""

from __future__ import annotations

import importlib
import inspect
import os
import re
from collections.abc import Callable
from functools import cache

from opgauge.calls.call import Call
from opgauge.calls.results import BITS
from opgauge_runner.probe.backends.base import Unsupported

NAME = "Triton's interpreter"


def is_on() -> bool:
    return os.environ.get("TRITON_INTERPRET", "").lower() in ("1", "true", "on", "yes", "y")


def begin(call: Call) -> None:
    # It keeps these as integers: arithmetic on them is garbage, and a conversion to them truncates.
    for dtype in (call.dtype, *(operand[0] for operand in call.operands)):
        if dtype in BITS:
            raise Unsupported(f"{dtype} is unreliable in {NAME}; check it on a GPU")
    _amend_once()


def software() -> dict[str, str]:
    return {"triton": f"{importlib.import_module('triton').__version__}, interpreted"} if is_on() else {}


@cache
def _amend_once() -> None:
    for amend in _AMENDMENTS:
        amend()


def tune_without_timing():  # type: ignore[no-untyped-def]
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


def supply_libdevice():  # type: ignore[no-untyped-def]
    """The interpreter leaves these functions as stubs that return None."""
    import math

    import numpy as np
    import triton.language as tl
    from triton.language.extra import libdevice
    from triton.runtime import interpreter

    same = "abs floor ceil trunc rint sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh hypot"
    functions = {name: getattr(np, name) for name in f"{same} fmod copysign".split()}
    functions |= {f"a{name}": getattr(np, f"arc{name}") for name in "sin cos tan tan2 sinh cosh tanh".split()}  # noqa: SIM905
    functions |= {"pow": np.power, "rsqrt": lambda x: 1 / np.sqrt(x), "fma": lambda x, y, z: x * y + z}
    functions |= {name: np.vectorize(getattr(math, name), [float]) for name in ("erf", "erfc")}
    functions |= {f"fast_{name}f": functions[name] for name in ("sin", "cos", "tan", "tanh", "exp", "log", "pow")}

    def apply(function, *arguments):  # type: ignore[no-untyped-def]
        tensors = [interpreter.interpreter_semantic.to_tensor(each) for each in arguments]
        widest = max(tensors, key=lambda each: (each.dtype.is_floating(), each.dtype.primitive_bitwidth))
        exact = function(*(each.handle.data.astype(float) for each in tensors))
        handle = interpreter.TensorHandle(exact.astype(widest.handle.data.dtype), widest.dtype)
        is_block = any(each.type.is_block() for each in tensors)
        return tl.tensor(handle, tl.block_type(widest.dtype, list(exact.shape)) if is_block else widest.dtype)

    def stub(*arguments, apply, function):  # type: ignore[no-untyped-def]
        return apply(function, *arguments)

    # In place, since the kernels have imported them already.
    for name in functions.keys() & vars(libdevice):
        own = getattr(libdevice, name)
        own.__code__, own.__kwdefaults__ = stub.__code__, {"apply": apply, "function": functions[name]}


def pass_floats_as_tensors():  # type: ignore[no-untyped-def]
    """A compiled kernel gets a Python float as a float32 scalar, which has `to` and widens what it meets."""
    import numpy as np
    import triton.language as tl
    from triton.runtime import interpreter

    convert = interpreter._implicit_cvt

    def converted(value):  # type: ignore[no-untyped-def]
        if not isinstance(value, float):
            return convert(value)
        return tl.tensor(interpreter.TensorHandle(np.array([value], np.float32), tl.float32), tl.float32)

    interpreter._implicit_cvt = converted


# Reproducers hold the text of these.
_AMENDMENTS: list[Callable[[], None]] = [tune_without_timing, supply_libdevice, pass_floats_as_tensors]


def script() -> str:
    if not is_on():
        return ""
    source = "".join(f"\n\n{inspect.getsource(each)}\n\n{each.__name__}()\n" for each in _AMENDMENTS)
    return re.sub(r"  # (type|noqa):.*", "", source)
