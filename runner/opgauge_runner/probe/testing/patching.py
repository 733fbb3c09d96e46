"""Putting an observer around comparison functions, wherever tests get them from."""

from __future__ import annotations

import functools
import importlib.abc
import importlib.util
import inspect
import re
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from opgauge_runner.probe.testing.records import is_called_by_a_test

BUILT_IN = ("numpy.testing:assert_allclose", "torch.testing:assert_close", "numpy:allclose", "torch:allclose")
# A comparison of the project's own that need not be named, such as assert_close or assert_verbose_allclose.
OWN_COMPARISON = re.compile(r"_?assert_\w*close")

# Gets the function, with a method's object already bound, and the call's arguments; makes the call.
Observer = Callable[[Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]


class Patcher(importlib.abc.MetaPathFinder):
    """A module's function is wrapped as the module is imported: importing torch for tests that never do is slow."""

    def __init__(self, names: Sequence[str], observer: Observer) -> None:
        self._observer = observer
        self._names = [name for name in names if ":" not in name]
        self._paths = [name for name in (*BUILT_IN, *names) if ":" in name]
        self._finding: set[str] = set()
        self._wrappers: set[Any] = set()
        self._originals: list[tuple[Any, str, Any]] = []
        self.missing = set(names)

    def start(self) -> None:
        sys.meta_path.insert(0, self)
        for name in {path.partition(":")[0] for path in self._paths} & sys.modules.keys():
            self._patch_module(sys.modules[name])

    def stop(self) -> None:
        sys.meta_path.remove(self)
        for owner, name, original in self._originals:
            setattr(owner, name, original)

    def patch_test(self, module: ModuleType | None, cls: type | None) -> None:
        """A bare name is looked for in the test's class, its module, and the modules which that has imported."""
        imported = [each for each in vars(module).values() if isinstance(each, ModuleType)] if module else []
        for name in [*self._names, *filter(OWN_COMPARISON.fullmatch, list(vars(module)) if module else ())]:
            for owner in filter(None, (cls, module, *imported)):
                if self._patch(owner, name):
                    self.missing.discard(name)

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name in self._finding or not any(each.startswith(f"{name}:") for each in self._paths):
            return None
        self._finding.add(name)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._finding.remove(name)
        if spec and spec.loader:
            spec.loader = _LoaderThen(spec.loader, self._patch_module)  # type: ignore[assignment]
        return spec

    def _patch_module(self, module: ModuleType) -> None:
        for path in self._paths:
            name, _, attributes = path.partition(":")
            if name == module.__name__ and self._patch(module, attributes):
                self.missing.discard(path)

    def _patch(self, owner: Any, attributes: str) -> bool:
        *parents, name = attributes.split(".")
        owner = functools.reduce(lambda outer, inner: getattr(outer, inner, None), parents, owner)
        in_class = isinstance(owner, type)
        original = inspect.getattr_static(owner, name, None)
        function = original.__func__ if isinstance(original, (staticmethod, classmethod)) else original
        if not callable(function) or inspect.isclass(function):
            return False
        if function in self._wrappers:
            return True
        bound = in_class and not isinstance(original, staticmethod) and inspect.isfunction(function)

        @functools.wraps(function)
        def wrapper(*args: Any, **keywords: Any) -> Any:
            __tracebackhide__ = True
            # Libraries ask `allclose` for their own ends.
            if name == "allclose" and not is_called_by_a_test():
                return function(*args, **keywords)
            if bound:
                return self._observer(functools.partial(function, args[0]), args[1:], keywords)
            return self._observer(function, args, keywords)

        self._wrappers.add(wrapper)
        self._originals.append((owner, name, original))
        kind = classmethod if isinstance(original, classmethod) else staticmethod if in_class and not bound else None
        setattr(owner, name, kind(wrapper) if kind else wrapper)
        return True


class _LoaderThen:
    def __init__(self, loader: importlib.abc.Loader, then: Callable[[ModuleType], None]) -> None:
        self._loader, self._then = loader, then

    def exec_module(self, module: ModuleType) -> None:
        self._loader.exec_module(module)
        self._then(module)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)
