"""The path that a call takes through the repository's code, the device kernels that it launches, and their numbers."""

from __future__ import annotations

import contextlib
import dis
import os
import sys
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from functools import cache
from types import CodeType, FrameType
from typing import Any

from opgauge.calls.results import Trace
from opgauge_runner.probe import loaded
from opgauge_runner.probe.backends.triton_tuning import configuration_names, has_tf32_dot

_MOST_NUMBERS = 200


class Tracer:
    def __init__(self, own_packages: str | None, watched: Mapping[str, Sequence[int]] | None) -> None:
        """`own_packages` is where the revision is installed, if it is.

        On the `watched` lines, or with None on all, branches within a line are seen too. A file with such lines is
        known by its path in the repository.
        """
        self.own_packages, self._watched = own_packages, watched
        self._root = os.getcwd()  # noqa: PTH109  (a test may leave it)
        self.is_watching = any((watched or {}).values())
        self._files: dict[str, tuple[str, Container[int]] | None] = {}
        self._jumps_of: dict[CodeType, set[int]] = {}
        self._numbers_of: dict[CodeType, list[float]] = {}
        self._forget()

    def _forget(self) -> None:
        self._steps: dict[str, dict[tuple[int, int], int]] = {}
        self._branches: dict[str, set[tuple[int, int, int]]] = {}
        self._codes: dict[CodeType, None] = {}
        self._launches: dict[str, None] = {}
        self._numbers: list[float] = []
        self._configurations: dict[str, None] = {}
        self.tf32 = ""  # how a device kernel used that

    def take(self) -> Trace:
        """All since the last one."""
        steps = {
            file: tuple((*step, min(count, 3)) for step, count in own.items()) for file, own in self._steps.items()
        }
        numbers = [*self._numbers, *(each for code in self._codes for each in self._numbers_of[code])]
        trace = Trace(
            steps,
            {file: tuple(sorted(own)) for file, own in self._branches.items() if own},
            tuple(self._launches),
            tuple(dict.fromkeys(numbers))[:_MOST_NUMBERS],
            tuple(self._configurations),
            tuple(dict.fromkeys(group for code in self._codes for group in _words_in(code))),
        )
        self._forget()
        return trace

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        earlier, torch = sys.gettrace(), sys.modules.get("torch")
        with contextlib.ExitStack() as stack:
            if torch:  # or the backward pass of a device would run in another thread, unseen
                stack.enter_context(torch.autograd.set_multithreading_enabled(False))
            self.watch_triton(stack)
            sys._getframe().f_trace_opcodes = True  # or Python 3.12 would report them in no frame
            sys.settrace(self._on_call)
            try:
                yield
            finally:
                sys.settrace(earlier)

    def _on_call(self, frame: FrameType, event: str, argument: object) -> Any:
        code = frame.f_code
        if code.co_filename not in self._files:
            self._files[code.co_filename] = self._known_as(code.co_filename)
        if (known := self._files[code.co_filename]) is None:
            return None
        if code not in self._numbers_of:
            named = [frame.f_globals.get(name) for name in code.co_names]
            defaults = getattr(frame.f_globals.get(code.co_name), "__defaults__", None)
            self._numbers_of[code] = list(_numbers_in((code.co_consts, tuple(named), defaults), 3))
            self._jumps_of[code] = {each.offset for each in dis.get_instructions(code) if "_IF_" in each.opname}
        self._codes[code] = None
        (name, watched), jumps = known, self._jumps_of[code]
        steps, last = self._steps.setdefault(name, {}), -code.co_firstlineno
        branches, jump = self._branches.setdefault(name, set()), None

        def on_event(frame: FrameType, event: str, argument: object) -> Any:
            nonlocal last, jump
            if jump and frame.f_lasti != jump[1]:
                branches.add((*jump, frame.f_lasti))
                jump = None
            if event == "opcode":
                jump = (last, frame.f_lasti) if frame.f_lasti in jumps else None
            elif event != "exception":
                step = last, frame.f_lineno if event == "line" else 0
                steps[step], last = steps.get(step, 0) + 1, step[1]
                frame.f_trace_opcodes = bool(jumps) and last in watched
            return on_event

        return on_event

    def loaded_files(self) -> list[str]:
        """Of the watched ones."""
        known = filter(None, map(self._known_as, loaded.files()))
        return [name for name, _ in known if name in (self._watched or ())]

    def _known_as(self, file: str) -> tuple[str, Container[int]] | None:
        is_installed = bool(self.own_packages and file.startswith(self.own_packages))
        if not (is_installed or loaded.is_own_file(file)):
            return None
        if self._watched is None:
            return file, range(2**31)
        # An installed copy has lost the folders above its package.
        own = file[len(self.own_packages or "") :] if is_installed else os.path.relpath(file, self._root)
        names = [name for name in self._watched if name == own or (is_installed and f"/{name}".endswith(own))]
        return (names[0], set(self._watched[names[0]])) if names else (file, ())

    def watch_triton(self, stack: contextlib.ExitStack) -> None:
        for module, name in (
            ("jit", "JITFunction"),
            ("interpreter", "InterpretedFunction"),
            ("autotuner", "Autotuner"),
        ):
            if owner := getattr(sys.modules.get(f"triton.runtime.{module}"), name, None):
                stack.callback(setattr, owner, "run", owner.run)
                owner.run = self._noting(owner.run)

    def _noting(self, run: Callable[..., Any]) -> Callable[..., Any]:
        def noted(kernel: Any, *arguments: Any, **keywords: Any) -> Any:
            if configs := getattr(kernel, "configs", None):
                self._numbers += _numbers_in(tuple(tuple(each.kwargs.values()) for each in configs), 2)
                self._configurations |= dict.fromkeys(configuration_names(kernel))
            elif code := getattr(getattr(kernel, "fn", None), "__code__", None):
                given = {**dict(zip(code.co_varnames[: code.co_argcount], arguments)), **keywords}
                marked = [name for name, kind in kernel.fn.__annotations__.items() if "constexpr" in str(kind)]
                fixed = {name: given[name] for name in marked if isinstance(given.get(name), (int, float, str))}
                self._numbers += _numbers_in(tuple(fixed.values()), 1)
                settings = ",".join(f"{name}={value}" for name, value in fixed.items())
                self._launches[f"{code.co_filename}:{code.co_name}:{settings}"] = None
            compiled = run(kernel, *arguments, **keywords)
            if not self.tf32 and has_tf32_dot(compiled):
                self.tf32 = f"in tl.dot of {compiled.name}, whose default that is"
            return compiled

        return noted


@cache
def _words_in(code: CodeType) -> list[tuple[str, ...]]:
    """Python keeps the right side of `x in ("a", "b")` as one constant."""
    steps = list(dis.get_instructions(code))
    tested = (one.argval for one, other in zip(steps, steps[1:]) if other.opname == "CONTAINS_OP")
    groups = (each for each in tested if isinstance(each, (tuple, frozenset)))
    return [tuple(sorted(each for each in group if isinstance(each, str) and each.isidentifier())) for group in groups]


def _numbers_in(value: object, depth: int) -> Iterator[float]:
    if type(value).__name__ == "constexpr":
        value = getattr(value, "value", None)
    if isinstance(value, (int, float)) and not isinstance(value, bool) and abs(value) < 1e300:
        yield value if type(value) is int else float(value)
    elif isinstance(value, (tuple, list, frozenset)) and depth and len(value) <= _MOST_NUMBERS:
        for each in value:
            yield from _numbers_in(each, depth - 1)
