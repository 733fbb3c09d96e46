"""Which function is a kernel and which its baseline, by watching a test."""

from __future__ import annotations

import contextlib
import inspect
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from opgauge.calls.naming import named_arrays
from opgauge.numerics.formats import Array, Shape
from opgauge.numerics.sizes import relative_distance
from opgauge_runner.probe import loaded
from opgauge_runner.probe.functions import by_place
from opgauge_runner.probe.testing.fitting import (
    PLACEMENT,
    by_name,
    fitted_call,
    fitted_init,
    other_floats,
    signature_of,
)
from opgauge_runner.probe.testing.operands import operand
from opgauge_runner.probe.testing.records import Twins, is_test_file
from opgauge_runner.probe.testing.spying import Arguments, Callee, Enough, spying

_COMPARISON = re.compile(r".*(assert|close|equal|compare|check(?!point)).*", re.IGNORECASE)
_PLAIN_WORD = re.compile(r"(^|[._:])(refs?|reference|naive|slow|plain|golden|baseline|eager|torch)($|[._:])")
_SAMPLED = 4096
_AGREEING = 0.02


@dataclass(eq=False)
class _Sample:
    """Of an array, whatever its dtype: `x.double()` is still `x`."""

    shape: Shape
    values: Array
    precision: str  # with a `dtype` it would pass for an array

    def __eq__(self, other: object) -> bool:
        is_alike = isinstance(other, _Sample) and self.shape == other.shape
        return is_alike and np.array_equal(self.values, other.values, equal_nan=True)  # type: ignore[attr-defined]


def _is_array(value: Any) -> bool:
    return hasattr(value, "shape") and hasattr(value, "dtype") and not inspect.isclass(value)


def _sampled(value: Any) -> Any:
    if _is_array(value):
        flat = value.reshape(-1)
        found = operand(flat[:: len(flat) // _SAMPLED + 1])
        return found and _Sample(tuple(value.shape), found.values, found.dtype)
    if isinstance(value, Mapping):
        return {name: _sampled(each) for name, each in value.items()}
    return tuple(map(_sampled, value)) if isinstance(value, (tuple, list)) else value


def _samples_in(value: Any) -> list[_Sample]:
    numbers = (np.asarray(each) if isinstance(each, float) else each for each in named_arrays(value).values())
    return [found for each in numbers if _is_array(each) and (found := _sampled(each))]


@dataclass(eq=False)
class _Made:
    callee: Callee
    given: Arguments  # sampled
    state: Any  # of a module
    results: list[_Sample]
    launches: bool
    is_half: bool


class PairWatcher:
    """Two callees that get the same arguments, and whose results are compared or agree, are twins."""

    def __init__(self, own_packages: str | None) -> None:
        self._own_packages = own_packages
        self._made: list[_Made] = []
        self._compared: list[list[_Sample]] = []
        self._launches, self._is_inside = 0, False

    @contextlib.contextmanager
    def watching(self, item: Any) -> Iterator[None]:
        with spying(item, self._observe), pytest.MonkeyPatch.context() as patches:
            if kernels := getattr(sys.modules.get("triton.runtime.jit"), "KernelInterface", None):
                launch = kernels.__getitem__

                def launching(kernel: Any, grid: Any) -> Any:
                    self._launches += 1
                    if sys.modules["torch"]._C._current_graph_task_id() >= 0 and self.twins():
                        raise Enough  # a backward pass is the slowest part, and shows nothing more
                    return launch(kernel, grid)

                patches.setattr(kernels, "__getitem__", launching)
            yield

    def _home(self, callee: Callee) -> str:
        """Of its definition: the project's "tests" or its "own" code, or "elsewhere"."""
        file = getattr(sys.modules.get(callee.path.partition(":")[0]), "__file__", None) or "<"
        if not (loaded.is_own_file(file) or (self._own_packages and file.startswith(self._own_packages))):
            return "elsewhere"
        return "tests" if is_test_file(file) else "own"

    def _observe(self, callee: Callee, given: Arguments, call: Callable[[], Any]) -> Any:
        if self._is_inside or not (arrays := _samples_in([given.positional, dict(given.keywords)])):
            return call()
        if _COMPARISON.fullmatch(callee.path.partition(":")[2]):
            self._compared.append(arrays)
            with contextlib.suppress(Exception):  # a later kernel is still to be seen
                return call()
            return None
        sampled, launches = Arguments(*map(_sampled, given)), self._launches
        state = _sampled(dict(callee.module.named_parameters())) if callee.module is not None else None
        self._is_inside = self._home(callee) != "tests"
        try:
            result = call()
        finally:
            self._is_inside = False
        is_half = arrays[0].precision == "float16"
        self._made.append(_Made(callee, sampled, state, _samples_in(result), self._launches > launches, is_half))
        return result

    def twins(self) -> list[Twins]:
        homes = {each: self._home(each.callee) for each in self._made if each.results and each.callee.path}
        found: dict[str, Twins] = {}
        for kernel in (each for each, home in homes.items() if home == "own"):
            plain = [each for each in homes if not each.launches and each.callee.path != kernel.callee.path]
            plain = [each for each in plain if homes[each] != "own" or self._is_plainer(each, kernel)]
            same = [each for each in reversed(plain) if _got_the_same(kernel, each)]
            twin = next((each for each in same if self._were_compared(kernel, each) or _agree(kernel, each)), None)
            if baseline := twin.callee.path if twin else _parent_of(kernel, plain):
                path = kernel.callee.path
                folders = tuple(filter(None, map(_folder_of, (path, baseline))))
                found.setdefault(path, Twins(path, baseline, twin is None, folders, kernel.is_half))
        return list(found.values())

    def kernels(self) -> list[str]:
        """The project's own callees that launched a device kernel."""
        return sorted({each.callee.path for each in self._made if each.launches and self._home(each.callee) == "own"})

    def _were_compared(self, one: _Made, other: _Made) -> tuple[int, int] | None:
        """The places of their results among a comparison's arrays."""
        for arrays in self._compared:
            places = [[at for at, each in enumerate(arrays) if each in made.results] for made in (one, other)]
            if all(places) and places[0][0] != places[1][-1]:
                return places[0][0], places[1][-1]
        return None

    def _is_plainer(self, plain: _Made, kernel: _Made) -> bool:
        """Of two of the project's own. Where neither launches a kernel, their names tell, or which is expected."""
        says = [bool(_PLAIN_WORD.search(each.callee.path.lower())) for each in (plain, kernel)]
        if kernel.launches or says[0] != says[1]:
            return kernel.launches or says[0]
        places = self._were_compared(kernel, plain)
        is_tie = kernel.results == plain.results and self._made.index(kernel) > self._made.index(plain)
        return places is not None and places[0] < places[1] and not is_tie


def _got_the_same(kernel: _Made, plain: _Made) -> bool:
    one, other = kernel.callee, plain.callee
    if (one.module is None) != (other.module is None) or kernel.state != plain.state:
        return False
    if [each.shape for each in kernel.results] != [each.shape for each in plain.results]:
        return False

    def are_alike(method: str | None, ours: Arguments | None, theirs: Arguments) -> bool:
        own, signature = (signature_of(each.function, method) for each in (one, other))
        first, second = ours and by_name(signature, Arguments(*map(_sampled, ours))), by_name(signature, theirs)
        if first is None or second is None or first.keys() != second.keys():
            return False
        defaults, free = other_floats(own, signature) if own and signature else {}, PLACEMENT * (method == "__init__")
        return all(
            name in free or _is_equal(each, second[name]) or each == defaults.get(name, ...)
            for name, each in first.items()
        )

    if one.module is None:
        return are_alike(None, fitted_call(one, other.function, kernel.given), plain.given)
    init = fitted_init(one, other.function)
    return are_alike("forward", fitted_call(one, other.function, kernel.given), plain.given) and are_alike(
        "__init__", None if init is None else Arguments(*by_place(init)), Arguments(*map(_sampled, other.built_with))
    )


def _is_equal(one: Any, other: Any) -> bool:
    """`reverse=True` is not `dim=1`."""
    return bool(one is other or (one == other and isinstance(one, bool) == isinstance(other, bool)))


def _agree(one: _Made, other: _Made) -> bool:
    """A test often reshapes or slices the results before it compares them."""
    first, second = one.results[0].values, other.results[0].values
    scale = np.abs(first).max(initial=0)
    return bool(scale) and relative_distance(first / scale, second / scale) < _AGREEING


def _parent_of(kernel: _Made, others: list[_Made]) -> str | None:
    """The class of torch.nn that it extends, unless the test shows that their parameters mean different things."""
    callee = kernel.callee
    parents = callee.function.__mro__ if callee.module is not None else ()
    parent = next((each for each in parents if each.__module__.startswith("torch.nn.modules.")), None)
    if parent is None or parent.__module__.endswith((".module", ".container")) or parent.__name__.startswith("_"):
        return None
    if any(each.callee.function is parent and each.state != kernel.state for each in others):
        return None
    fits = fitted_init(callee, parent) is not None and fitted_call(callee, parent, kernel.given) is not None
    return f"torch.nn:{parent.__name__}" if fits else None


def _folder_of(path: str) -> str | None:
    """That its module is imported from, where that lies in the repository."""
    name = path.partition(":")[0]
    file = Path(getattr(sys.modules.get(name), "__file__", None) or "/")
    if not file.is_relative_to(Path.cwd()):
        return None
    return file.parents[name.count(".") + (file.stem == "__init__")].relative_to(Path.cwd()).as_posix()
