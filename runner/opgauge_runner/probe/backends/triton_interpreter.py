"""Triton's interpreter, which runs GPU kernels on the CPU: good for their logic, and no guide to their speed."""

from __future__ import annotations

import importlib.util
import inspect
import os
import re
import sys
from collections.abc import Callable
from functools import cache

from opgauge.calls.call import Call
from opgauge.calls.results import BITS
from opgauge_runner.probe.backends.absent_gpu import stand_in_for_a_gpu
from opgauge_runner.probe.backends.base import Unsupported
from opgauge_runner.probe.backends.triton_replay import replay_operations

NAME = "Triton's interpreter"


def is_on() -> bool:
    return os.environ.get("TRITON_INTERPRET", "").lower() in ("1", "true", "on", "yes", "y")


def begin(call: Call) -> None:
    # It keeps these as integers: arithmetic on them is garbage, and a conversion to them truncates.
    for dtype in (call.dtype, *(operand[0] for operand in call.operands)):
        if dtype in BITS:
            raise Unsupported(f"{dtype} is unreliable in {NAME}; check it on a GPU")


def software() -> dict[str, str]:
    return {"triton": f"{importlib.import_module('triton').__version__}, interpreted"} if is_on() else {}


def lacks(error: BaseException) -> bool:
    """Whether a kernel stopped at something that the interpreter cannot do, such as inline assembly."""
    return type(error).__name__ == "InterpreterError" and "NotImplementedError(" in str(error)


def is_running() -> bool:
    return is_on() and "triton" in sys.modules


def amend_if_on() -> None:
    """For tests, whose framework is not known."""
    if is_on() and all(map(importlib.util.find_spec, ("torch", "triton"))):
        amend()


@cache
def amend() -> None:
    """Before the kernels are imported, since many ask for their device then."""
    for amendment in (stand_in_for_a_gpu, *_AMENDMENTS, replay_operations):
        amendment()


def tune_without_timing():  # type: ignore[no-untyped-def]
    """With no GPU to time on, each shape and dtype picks its own configuration, so that many get checked."""
    import zlib

    from triton.runtime.autotuner import Autotuner
    from triton.runtime.errors import InterpreterError
    from triton.runtime.interpreter import interpreter_builder as builder

    prune = Autotuner.prune_configs

    def first_programs_only(*index):  # type: ignore[no-untyped-def]
        assert sum(index) < 2, "enough for a trial"
        builder.grid_idx = index

    def rotated(tuner, keywords):  # type: ignore[no-untyped-def]
        configs = prune(tuner, keywords)
        works: list[bool] = []
        given = {**tuner.nargs, **keywords}
        key = [given.get(name) for name in tuner.keys] + [getattr(each, "dtype", None) for each in given.values()]
        first = zlib.crc32(repr(key).encode()) % len(configs)

        def bench(call, quantiles):  # type: ignore[no-untyped-def]
            # One trial call, as a GPU makes many: a kernel that lacks reset_to_zero must go wrong here too.
            if not works:
                builder.set_grid_idx = first_programs_only
                try:
                    call()
                except InterpreterError as error:  # such as a static_assert that rules this configuration out
                    if "enough for a trial" not in str(error):
                        return [float("inf")]
                finally:
                    del builder.set_grid_idx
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


def count_in_tensors():  # type: ignore[no-untyped-def]
    """In a compiled kernel a loop's counter is a scalar tensor, except in a `static_range`."""
    import ast

    from triton.runtime import interpreter

    def visit_loop(transformer, loop):  # type: ignore[no-untyped-def]
        if isinstance(loop.iter, ast.Call) and ast.unparse(loop.iter.func).rpartition(".")[2] == "range":
            (assignment,) = ast.parse(f"{loop.target.id} = {loop.target.id}").body  # each converts its value
            loop.body.insert(0, ast.increment_lineno(assignment, loop.lineno - 1))
        return transformer.generic_visit(loop)

    interpreter.ASTTransformer.visit_For = visit_loop


def refuse_narrow_floats():  # type: ignore[no-untyped-def]
    """Also where a kernel or a test makes them. The table behind this is otherwise rebuilt for each operation."""
    from triton.runtime import interpreter

    look_up, known = interpreter._get_np_dtype, {}

    def numpy_dtype(kind):  # type: ignore[no-untyped-def]
        name = kind.scalar.name
        if name not in known:
            if name.startswith(("bf16", "fp8")):
                raise NotImplementedError(f"{name} is unreliable in Triton's interpreter; check it on a GPU")
            known[name] = look_up(kind)
        return known[name]

    interpreter._get_np_dtype = numpy_dtype


def skip_repeated_work():  # type: ignore[no-untyped-def]
    """It patches the whole language again for each call of a device function, and checks each sum for an overflow
    that it never reports. That is most of its time.
    """
    import dataclasses
    from types import SimpleNamespace

    import triton.language as tl
    from triton.runtime import interpreter

    patch, patched, kept = interpreter._patch_lang, set[int](), SimpleNamespace(restore=lambda: None)

    def patch_once(function):  # type: ignore[no-untyped-def]
        languages = frozenset(id(each) for each in function.__globals__.values() if each is tl or each is tl.core)
        if not (languages and languages <= patched):
            patch(function)
            patched.update(languages)
        return kept

    builder = interpreter.interpreter_builder
    interpreter._patch_lang, builder.options = patch_once, dataclasses.replace(builder.options, sanitize_overflow=False)


# Reproducers hold the text of these.
_AMENDMENTS: list[Callable[[], None]] = [
    tune_without_timing,
    supply_libdevice,
    pass_floats_as_tensors,
    count_in_tensors,
    refuse_narrow_floats,
    skip_repeated_work,
]


def before_imports() -> list[str]:
    standing_in = f"\n\n{inspect.getsource(stand_in_for_a_gpu)}\n\nstand_in_for_a_gpu()"
    return ['os.environ["TRITON_INTERPRET"] = "1"', standing_in] if is_on() else []


def script() -> str:
    if not is_on():
        return ""
    source = "".join(f"\n\n{inspect.getsource(each)}\n\n{each.__name__}()\n" for each in _AMENDMENTS)
    return re.sub(r"  # (type|noqa):.*", "", source)
