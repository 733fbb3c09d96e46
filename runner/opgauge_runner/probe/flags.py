"""Which other values a function's keywords can have, from its signature and its source."""

from __future__ import annotations

import ast
import contextlib
import inspect
import textwrap
import typing
from collections.abc import Iterator
from typing import Any

from opgauge_runner.probe.functions import named_parameters

_PLAIN = (bool, int, float, str, type(None))
# A baseline hands these on to its framework, so its own source does not show them.
_USUAL_TEXTS = {"reduction": ("mean", "sum", "none"), "approximate": ("none", "tanh")}


def parameters_of(function: Any) -> tuple[tuple[str, ...], dict[str, Any], dict[str, tuple[Any, ...]]]:
    """Their names, their plain defaults, and the choices of those that are flags."""
    listed = named_parameters(function) or {}
    defaults = {name: each.default for name, each in listed.items() if type(each.default) in _PLAIN}
    choices = {}
    for name, each in listed.items():
        hint = each.annotation
        with contextlib.suppress(Exception):  # a name in it may exist only for type checkers
            hint = eval(hint, getattr(function, "__globals__", {})) if isinstance(hint, str) else hint
        if typing.get_origin(hint) is typing.Literal:
            choices[name] = tuple(value for value in typing.get_args(hint) if type(value) in _PLAIN)
        elif hint is bool or type(each.default) is bool:
            choices[name] = (False, True)
        elif texts := [*_USUAL_TEXTS.get(name, ()), *_compared_texts(function, name)]:
            choices[name] = tuple(dict.fromkeys(texts))
    return tuple(listed), defaults, choices


def _compared_texts(function: Any, name: str) -> Iterator[str]:
    """As in `kind == "relu"`, `kind in ("a", "b")` and `{"relu": ...}[kind]`."""
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
    except (OSError, TypeError, SyntaxError):  # it is compiled, or a lambda in the middle of a statement
        return
    for node in ast.walk(tree):
        parts: list[Any] = []
        if isinstance(node, ast.Compare):
            parts = [node.left, *node.comparators]
        elif isinstance(node, ast.Subscript) and isinstance(node.value, ast.Dict):
            parts = [node.slice, *node.value.keys]
        if any(isinstance(each, ast.Name) and each.id == name for each in parts):
            for each in (item for part in parts for item in getattr(part, "elts", [part])):
                if isinstance(each, ast.Constant) and isinstance(each.value, str) and each.value.isidentifier():
                    yield each.value
