"""Putting a kernel's arguments so that its baseline takes them too."""

from __future__ import annotations

import contextlib
import inspect
from itertools import takewhile
from typing import Any

from opgauge_runner.probe.functions import by_place
from opgauge_runner.probe.testing.spying import Arguments, Callee

PLACEMENT = ("device", "dtype")  # of a module, which opgauge places itself


def signature_of(function: Any, method: str | None = None) -> inspect.Signature | None:
    """Of a class's method, without `self`. None where it says nothing."""
    with contextlib.suppress(TypeError, ValueError):
        found = inspect.signature(getattr(function, method) if method else function)
        listed = list(found.parameters.values())[bool(method) :]
        if method or any(each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD) for each in listed):
            return found.replace(parameters=listed)
    return None


def by_name(signature: inspect.Signature | None, given: Arguments) -> dict[Any, Any] | None:
    """With the defaults. None where they do not fit."""
    if signature is None:
        return {**dict(enumerate(given.positional)), **given.keywords}
    try:
        bound = signature.bind(*given.positional, **given.keywords)
    except TypeError:
        return None
    bound.apply_defaults()
    return dict(bound.arguments)


def _is_default(signature: inspect.Signature, name: str, value: Any) -> bool:
    default = signature.parameters[name].default if name in signature.parameters else inspect.Parameter.empty
    return type(value) is type(default) and type(value) in (bool, int, float, str, type(None)) and value == default


def other_floats(own: inspect.Signature, other: inspect.Signature) -> dict[str, float]:
    """Left to their defaults, such as for `eps`, the two would compute different things."""
    floats = {name: each.default for name, each in own.parameters.items() if type(each.default) is float}
    return {
        name: each for name, each in floats.items() if name in other.parameters and not _is_default(other, name, each)
    }


def fitted_call(kernel: Callee, baseline: Any, given: Arguments) -> Arguments | None:
    """As they were given if that fits, and else by position. What only the kernel has must be at its default."""
    method = "forward" if kernel.module is not None else None
    own, other = signature_of(kernel.function, method), signature_of(baseline, method)
    if own is None or other is None or by_name(own, given) is None:
        return given if by_name(other, given) is not None else None
    named = own.bind(*given.positional, **given.keywords).arguments
    positional, names = list(given.positional), list(own.parameters)
    keywords = {
        name: each
        for name, each in given.keywords.items()
        if name in other.parameters or not _is_default(own, name, each)
    }
    while len(names) >= len(positional) > len(other.parameters) and _is_default(
        own, names[len(positional) - 1], positional[-1]
    ):
        positional.pop()
    keywords |= {name: each for name, each in other_floats(own, other).items() if name not in named}
    for name in [*names[len(positional) :], ""]:
        found = Arguments(tuple(positional), dict(keywords))
        # A baseline's **kwargs may swallow a keyword that means something to the kernel.
        if keywords.keys() <= other.parameters.keys() and by_name(other, found) is not None:
            return found
        if name not in keywords:
            break
        positional.append(keywords.pop(name))
    return None


def fitted_init(kernel: Callee, baseline: type) -> dict[str, Any] | None:
    """The keywords that build both modules as the test built the kernel."""
    own, other = signature_of(kernel.function, "__init__"), signature_of(baseline, "__init__")
    if own is None or other is None or (named := by_name(own, kernel.built_with)) is None:
        return None
    found = {}
    for name, value in named.items():
        parameter = own.parameters[name]
        if parameter.kind is parameter.VAR_KEYWORD:
            found.update(value)
        elif parameter.kind is parameter.VAR_POSITIONAL:
            found.update(zip(other.parameters, value))
        elif not _is_default(own, name, value) or (name in other.parameters and not _is_default(other, name, value)):
            found[name] = value
    found = {
        name: tuple(each) if isinstance(each, (list, tuple)) else each
        for name, each in found.items()
        if name not in PLACEMENT
    }
    is_plain = all(each is None or type(each) in (bool, int, float, str, tuple) for each in found.values())
    # The two may have other names for their first arguments, as `hidden_size` and `normalized_shape` are.
    leading = list(takewhile(lambda name: name in found, list(own.parameters)[: len(other.parameters)]))
    count = max((at + 1 for at, name in enumerate(leading) if name not in other.parameters), default=0)
    if all(own.parameters[name].default is inspect.Parameter.empty for name in leading[:count]):
        found = {**{f"_{at}": found.pop(name) for at, name in enumerate(leading[:count])}, **found}
    given = Arguments(*by_place(found))
    fits = given.keywords.keys() <= other.parameters.keys() and by_name(other, given) is not None
    return found if is_plain and fits else None
