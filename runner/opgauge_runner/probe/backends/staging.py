"""For frameworks that build a graph or a kernel for given shapes before they can run anything."""

from __future__ import annotations

import contextlib
import inspect
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any, Optional

from opgauge_runner.probe.backends.base import Backend

Runnable = Callable[..., Any]
Built = tuple[Runnable, Optional[str]]  # what to call, and how it falls back if it does
_MOST_KEPT = 64


class Staged:
    """Builds on the first call with each set of shapes and dtypes, and then only runs."""

    def __init__(
        self, function: Runnable, build: Callable[[Runnable, Sequence[Any]], Built], *, only_last: bool
    ) -> None:
        self.function, self._build, self._only_last = function, build, only_last
        self._built: dict[tuple[Any, ...], Built] = {}
        self.fallback: str | None = None  # of the latest call

    def __call__(self, *inputs: Any) -> Any:
        key = tuple([(each.shape, each.dtype) if hasattr(each, "dtype") else each for each in inputs])
        if (built := self._built.get(key)) is None:
            if self._only_last:
                self._built.clear()
            built = self._built[key] = self._build(self.function, inputs)
        run, self.fallback = built
        return run(*inputs)


class StagingBackend(Backend):
    holds_one_build = False  # building replaces what the device had
    _staged: dict[Runnable, Staged] | None = None

    @abstractmethod
    def build(self, function: Runnable, inputs: Sequence[Any]) -> Built: ...

    def in_mode(self, function: Runnable, mode: str) -> Runnable:
        replaced = self.holds_one_build and function not in (self._staged or ())
        if self._staged is None or len(self._staged) > _MOST_KEPT or replaced:
            self._staged = {}
        return self._staged.setdefault(function, Staged(function, self.build, only_last=self.holds_one_build))

    @contextlib.contextmanager
    def fallbacks(self, function: Runnable) -> Iterator[list[str]]:
        found: list[str] = []
        yield found
        if isinstance(function, Staged) and function.fallback:
            found.append(function.fallback)


def source_of(module: ModuleType) -> str:
    """Without the lines that only a file's start may have, for a reproducer."""
    return inspect.getsource(module).split("from __future__ import annotations", 1)[1].strip() + "\n"
