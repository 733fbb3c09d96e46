"""Seeing the calls that a test makes: of functions, however it reaches them, and of torch's modules."""

from __future__ import annotations

import builtins
import contextlib
import functools
import inspect
import sys
import sysconfig
from collections.abc import Callable, Iterator, Mapping
from types import ModuleType
from typing import Any, NamedTuple

import pytest

from opgauge_runner.probe.functions import load

_BUILT_WITH = "_opgauge_built_with"
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")


class Arguments(NamedTuple):
    positional: tuple[Any, ...]
    keywords: Mapping[str, Any]


class Callee(NamedTuple):
    function: Any  # or a module's class
    reached_as: str  # the path by which the test got to it
    module: Any = None  # the instance

    @property
    def built_with(self) -> Arguments:
        return vars(self.module).get(_BUILT_WITH) or Arguments((), {})

    @property
    def path(self) -> str:
        """Where it is defined, unless that is private to a framework."""
        owner = getattr(self.function, "__self__", None)
        named, suffix = (owner, f".{self.function.__name__}") if inspect.isclass(owner) else (self.function, "")
        path = f"{getattr(named, '__module__', '')}:{getattr(named, '__qualname__', '')}{suffix}"
        if path.startswith("torch.nn.modules."):
            return f"torch.nn:{path.partition(':')[2]}"
        with contextlib.suppress(ImportError, AttributeError, ValueError):
            if is_same(load(path)[0], self.function) and not path.startswith(("torch._", "numpy._", "scipy.")):
                return path
        return self.reached_as


# Gets the callee, its arguments, and a function that makes the call. It returns the call's result.
CallObserver = Callable[[Callee, Arguments, Callable[[], Any]], Any]


class Enough(BaseException):
    """Ends a test that has shown what was wanted of it."""


class _Spy:
    def __init__(self, callee: Callee, observer: CallObserver) -> None:
        self.callee, self.observer, self.__wrapped__ = callee, observer, callee.function

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        call = functools.partial(self.__wrapped__, *args, **keywords)
        return self.observer(self.callee, Arguments(args, keywords), call)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)


def unwrapped(value: Any) -> Any:
    return value.callee.function if type(value) is _Spy else value


def is_same(one: Any, other: Any) -> bool:
    """A class's method, such as `apply`, is a new object each time that it is looked up."""
    one, other = unwrapped(one), unwrapped(other)
    owner = getattr(one, "__self__", None)
    is_method = inspect.isclass(owner) and owner is getattr(other, "__self__", None)
    return one is other or (is_method and one.__name__ == other.__name__)


def _spied(value: Any, path: str, observer: CallObserver) -> Any:
    if isinstance(value, ModuleType):
        file = getattr(value, "__file__", None) or _STANDARD_LIBRARY * (not hasattr(value, "__path__"))
        is_standard = file.startswith(_STANDARD_LIBRARY) and "-packages" not in file
        # Triton looks for its language among a kernel's globals.
        return value if is_standard or value.__name__.startswith(("triton", "pytest")) else _proxy(value, observer)
    is_function = inspect.isroutine(value) or isinstance(value, functools.partial) or type(value).__name__ == "ufunc"
    is_compiled = callable(value) and hasattr(value, "__wrapped__") and not inspect.isclass(value)
    return _Spy(Callee(value, path), observer) if (is_function or is_compiled) and type(value) is not _Spy else value


def _proxy(module: ModuleType, observer: CallObserver) -> Any:
    class Proxy:
        def __getattribute__(self, name: str) -> Any:
            return _spied(getattr(module, name), f"{module.__name__}:{name}", observer)

        def __setattr__(self, name: str, value: Any) -> None:
            setattr(module, name, unwrapped(value))

    return Proxy()


@functools.cache
def remember_constructors() -> None:
    """For good: Python cannot take a class's `__new__` away again."""

    def new(cls: type, /, *args: Any, **keywords: Any) -> Any:
        module: Any = object.__new__(cls)
        vars(module)[_BUILT_WITH] = Arguments(args, keywords)
        return module

    sys.modules["torch"].nn.Module.__new__ = new


@contextlib.contextmanager
def spying(item: Any, observer: CallObserver, everywhere: str | None = None) -> Iterator[None]:
    """On what the test's own module calls. The function at the path `everywhere` is seen whoever calls it."""
    names, import_module = vars(item.module), builtins.__import__

    def importing(name: str, globals: Any = None, *rest: Any, **keywords: Any) -> Any:
        module = import_module(name, globals, *rest, **keywords)
        return _spied(module, name, observer) if globals is names else module

    with pytest.MonkeyPatch.context() as patches:
        if everywhere and not inspect.isclass(target := load(everywhere)[0]):
            for module in [each for each in sys.modules.values() if type(each) is ModuleType]:
                for name in [name for name, each in vars(module).items() if each is target]:
                    patches.setitem(vars(module), name, _spied(target, everywhere, observer))
        for table in (names, item.funcargs):
            for name, value in list(table.items()):
                if not name.startswith(("__", "@")):
                    patches.setitem(table, name, _spied(value, f"{item.module.__name__}:{name}", observer))
        patches.setattr(builtins, "__import__", importing)
        if torch := sys.modules.get("torch"):
            call, apply = torch.nn.Module.__call__, torch.autograd.Function.apply.__func__

            def call_module(module: Any, /, *args: Any, **keywords: Any) -> Any:
                made = functools.partial(call, module, *args, **keywords)
                return observer(Callee(type(module), "", module), Arguments(args, keywords), made)

            @functools.wraps(apply)
            def apply_function(cls: Any, /, *args: Any, **keywords: Any) -> Any:
                made = functools.partial(apply, cls, *args, **keywords)
                return observer(Callee(cls.apply, ""), Arguments(args, keywords), made)

            patches.setattr(torch.nn.Module, "__call__", call_module)
            patches.setattr(torch.autograd.Function, "apply", classmethod(apply_function))
        yield
