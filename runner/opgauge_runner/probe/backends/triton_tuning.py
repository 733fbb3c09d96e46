"""Triton's autotuners: naming their configurations, forcing one, and giving both sides of a comparison the same."""

from __future__ import annotations

import hashlib
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_shared: list[Path] = []


class RejectedConfiguration(Exception):
    """The tuner itself would never choose it for this call."""


def configuration_names(tuner: Any) -> list[str]:
    """As in "matmul+BLOCK=64+num_warps=4". The interpreter ignores the options of a launch, so there they are none."""
    inner = tuner.fn
    while not isinstance(inner, type(tuner.base_fn)) and type(inner).__name__ != "InterpretedFunction":
        inner = inner.fn
    is_interpreted = inner is not tuner.base_fn
    settings = [each.all_kwargs() for each in tuner.configs]

    def is_named(key: str) -> bool:
        return key in tuner.arg_names or (not is_interpreted and len({str(each.get(key)) for each in settings}) > 1)

    parts = [[f"{key}={value}" for key, value in each.items() if is_named(key)] for each in settings]
    names = ["+".join([tuner.base_fn.__name__, *each]) for each in parts]
    return ["".join(each if each.isalnum() or each in "=+.-" else "_" for each in name) for name in names]


def has_tf32_dot(compiled: Any) -> bool:
    """Triton marks every product so, and it tells only on those of float32."""
    found = getattr(compiled, "asm", {})
    return "ptx" in found and bool(re.search(r"inputPrecision = tf32 : tensor<[\dx]*f32>", found["ttir"]))


def pinned(name: str | None, function: Any = None) -> Any:
    """From now on the tuner that has this configuration takes no other. Reproducers carry this function as source."""
    from triton.runtime.autotuner import Autotuner

    run = Autotuner.run = getattr(Autotuner.run, "unpinned", Autotuner.run)

    def forced(tuner: Any, *arguments: Any, **keywords: Any) -> Any:
        configs, names = tuner.configs, configuration_names(tuner)
        if name not in names:
            return run(tuner, *arguments, **keywords)
        tuner.nargs = dict(zip(tuner.arg_names, arguments))
        left = [each.all_kwargs() for each in tuner.prune_configs(keywords)]
        tuner.configs = [each for each, own in zip(configs, names) if own == name and each.all_kwargs() in left][:1]
        try:
            if not tuner.configs:
                raise RejectedConfiguration("the kernel's own pruning")
            return run(tuner, *arguments, **keywords)
        except Exception as error:
            # What `Autotuner._bench` forgives. The interpreter has a failed static_assert as an AssertionError.
            kinds = {type(error).__name__, type(error.__cause__).__name__}
            if kinds & {"OutOfResources", "PTXASError"}:
                raise RejectedConfiguration("the device") from None
            if "CompileTimeAssertionFailure" in kinds or kinds == {"InterpreterError", "AssertionError"}:
                raise RejectedConfiguration("a static_assert") from None
            raise
        finally:
            tuner.configs = configs

    if name:
        forced.unpinned = run  # type: ignore[attr-defined]
        Autotuner.run = forced
    return function


def pin(name: str | None) -> None:
    if name or "triton.runtime.autotuner" in sys.modules:
        pinned(name)


def share_choices(folder: str) -> None:
    """Among all processes that time kernels. Triton's own cache would not serve, as its key has the kernel's line."""
    if module := sys.modules.get("triton.runtime.autotuner"):
        _shared[:] = [Path(folder)]
        module.Autotuner.cache = property(_choices_of, lambda tuner, value: None)


def _choices_of(tuner: Any) -> _Choices:
    if "shared_choices" not in vars(tuner):
        tuner.shared_choices = _Choices(tuner)
    choices: _Choices = tuner.shared_choices
    return choices


class _Choices(dict):  # type: ignore[type-arg]
    """A tuner's configuration for each key, with a file for each."""

    def __init__(self, tuner: Any) -> None:
        super().__init__()
        self._configs = {str(each): each for each in tuner.configs}
        self._identity = [sys.modules["triton"].__version__, *self._configs, *_sources(tuner.fn, set())]

    def _file(self, key: object) -> Path:
        return _shared[0] / hashlib.sha256(repr((self._identity, key)).encode()).hexdigest()[:32]

    def __contains__(self, key: object) -> bool:
        if super().__contains__(key):
            return True
        file = self._file(key)
        if config := self._configs.get(file.read_text(encoding="utf-8") if file.exists() else ""):
            super().__setitem__(key, config)
        return config is not None

    def __setitem__(self, key: object, config: object) -> None:
        super().__setitem__(key, config)
        partial = self._file(key).with_suffix(f".{os.getpid()}")
        partial.write_text(str(config), encoding="utf-8")
        partial.replace(self._file(key))


def _sources(kernel: Any, seen: set[int]) -> Iterator[str]:
    """Of a kernel, and of the device functions and constants that it names."""
    while not hasattr(kernel, "src") and hasattr(kernel, "fn"):
        kernel = kernel.fn
    if type(kernel).__name__ == "constexpr":
        yield repr(kernel)
    elif hasattr(kernel, "src") and id(kernel) not in seen:
        seen.add(id(kernel))
        yield kernel.src
        for name in kernel.fn.__code__.co_names:
            if type(named := kernel.fn.__globals__.get(name)).__module__.startswith("triton."):
                yield from _sources(named, seen)
