"""The catalogue as `opgauge ops` shows it."""

from collections.abc import Iterator
from typing import Any

from opgauge import dtypes
from opgauge.catalogue.definition import Op
from opgauge.catalogue.ops import CATALOGUE
from opgauge.reporting.text import Line
from opgauge.suite.fields import builtin_suites

_KINDS = {"float": dtypes.FLOATS, "complex": dtypes.COMPLEX, "int": dtypes.INTEGERS, "float8": dtypes.FLOAT8}


def _signature(op: Op) -> str:
    keywords = [f"{name}={value!r}" for name, value in op.keywords.items()]
    return f"{op.name}({', '.join([*'xyz'[: len(op.inputs)], *keywords])})"


def _tolerance(op: Op) -> str:
    return f"{op.bound.ulp:g}{' + 2√n' if op.bound.grows else ''} ULP"


def _dtype_summary(op: Op) -> str:
    whole = {kind: names for kind, names in _KINDS.items() if set(names) <= set(op.dtypes)}
    return " ".join([*whole, *(name for name in op.dtypes if not any(name in names for names in whole.values()))])


def _suites() -> dict[str, str]:
    return {name: text.partition("\n")[0].lstrip("# ") for name, text in sorted(builtin_suites().items())}


def catalogue_listing() -> dict[str, Any]:
    ops = [
        {
            "name": name,
            "signature": _signature(op),
            "dtypes": op.dtypes,
            "tolerance": _tolerance(op),
            "basis": op.bound.basis,
        }
        for name, op in sorted(CATALOGUE.items())
    ]
    return {"ops": ops, "suites": [{"name": name, "description": text} for name, text in _suites().items()]}


def catalogue_lines() -> Iterator[Line]:
    yield Line(f"{len(CATALOGUE)} ops, with their dtypes and default tolerance", "bold")
    for _, op in sorted(CATALOGUE.items()):
        yield Line(f"{_signature(op):<62} {_dtype_summary(op):<25} {_tolerance(op)}")
    yield Line()
    yield Line("Built-in suites, for 'include'", "bold")
    for name, text in _suites().items():
        yield Line(f"{name:<23} {text}")
