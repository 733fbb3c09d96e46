"""The catalogue as `opgauge ops` shows it."""

import textwrap
from collections.abc import Iterator
from typing import Any

from opgauge import dtypes
from opgauge.catalogue.definition import Definition
from opgauge.catalogue.formulas import FORMULAS
from opgauge.catalogue.ops import CATALOGUE
from opgauge.errors import OpgaugeError
from opgauge.names import unknown_name
from opgauge.reporting.text import Line
from opgauge.suite.fields import builtin_suites

_KINDS = {"float": dtypes.FLOATS, "complex": dtypes.COMPLEX, "int": dtypes.INTEGERS, "float8": dtypes.FLOAT8}


def _signature(op: Definition) -> str:
    keywords = [f"{name}={value!r}" for name, value in op.keywords.items()]
    return f"{op.name}({', '.join([*FORMULAS[op.name].arguments, *keywords])})"


def _tolerance(op: Definition) -> str:
    return f"{op.bound.ulp:g}{' + 2√n' if op.bound.grows else ''} ULP"


def _dtype_summary(op: Definition) -> str:
    whole = {kind: names for kind, names in _KINDS.items() if set(names) <= set(op.dtypes)}
    return " ".join([*whole, *(name for name in op.dtypes if not any(name in names for names in whole.values()))])


def _suites() -> dict[str, str]:
    return {name: text.partition("\n")[0].lstrip("# ") for name, text in sorted(builtin_suites().items())}


def _op(name: str) -> Definition:
    if name not in CATALOGUE:
        raise OpgaugeError(unknown_name("op", name, CATALOGUE))
    return CATALOGUE[name]


def op_listing(name: str) -> dict[str, Any]:
    op = _op(name)
    return {
        "name": name,
        "signature": _signature(op),
        "formula": FORMULAS[name].text,
        "arguments": FORMULAS[name].arguments,
        "keywords": dict(op.keywords),
        "dtypes": op.dtypes,
        "tolerance": _tolerance(op),
        "basis": op.bound.basis,
    }


def op_lines(name: str) -> Iterator[Line]:
    op = _op(name)
    yield Line(_signature(op), "bold")
    yield Line()
    yield from map(Line, textwrap.wrap(FORMULAS[name].text, 100, initial_indent="  ", subsequent_indent="  "))
    yield Line()
    inputs = zip(FORMULAS[name].arguments, op.inputs, op.family.settings[0].shapes, strict=True)
    rows = {
        each: f"{role.dtype or 'array'}, by position; for example of shape {list(shape)}"
        for each, role, shape in inputs
    }
    tried = [*op.variants, *(setting.keywords for setting in op.family.settings)]
    for keyword, default in op.keywords.items():
        others = dict.fromkeys(repr(each[keyword]) for each in tried if each.get(keyword, default) != default)
        rows[f"{keyword}="] = f"default {default!r}" + (f"; also tried with {', '.join(others)}" if others else "")
    rows["dtypes"] = ", ".join(op.dtypes)
    rows["gradients"] = "checked" if op.has_gradient and op.family.gradients else "not checked"
    rows["tolerance"] = f"{_tolerance(op)} ({op.bound.basis})"
    yield from (Line(f"  {label:<18}{text}") for label, text in rows.items())
    if op.keywords:
        yield Line()
        yield Line("A kernel need not take every keyword: a case that sets one which it lacks is 'unsupported'.", "dim")


def catalogue_listing() -> dict[str, Any]:
    ops = [op_listing(name) for name in sorted(CATALOGUE)]
    return {"ops": ops, "suites": [{"name": name, "description": text} for name, text in _suites().items()]}


def catalogue_lines() -> Iterator[Line]:
    yield Line(f"{len(CATALOGUE)} ops, with their dtypes and default tolerance; 'opgauge ops NAME' defines one", "bold")
    for _, op in sorted(CATALOGUE.items()):
        yield Line(f"{_signature(op):<62} {_dtype_summary(op):<25} {_tolerance(op)}")
    yield Line()
    yield Line("Built-in suites, for 'include'", "bold")
    for name, text in _suites().items():
        yield Line(f"{name:<23} {text}")
