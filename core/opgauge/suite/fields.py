"""The kinds of value that a suite file holds, each with its check."""

import math
import re
from collections.abc import Callable, Iterable
from importlib import resources
from importlib.metadata import entry_points
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field

from opgauge import dtypes, input_classes
from opgauge.catalogue.ops import CATALOGUE
from opgauge.errors import OpgaugeError
from opgauge.names import unknown_name
from opgauge.revision_names import check_requirement

MAX_ELEMENTS = 2**26
MAX_RANK = 8
FORMS = ("out", "inplace", "scalar", "mixed", "raises")

T = TypeVar("T")


def builtin_suites() -> dict[str, str]:
    """Their texts, by name."""
    folder = resources.files("opgauge.suite") / "builtin"
    return {file.name.removesuffix(".yaml"): file.read_text(encoding="utf-8") for file in folder.iterdir()}


def one_of(kind: str, valid: Callable[[], Iterable[str]]) -> BeforeValidator:
    def check(value: Any) -> str:
        name = str(value).strip().lower()
        if kind == "dtype":
            name = re.sub(r"^(torch|numpy|np)\.", "", name)
            name = dtypes.ALIASES.get(name, name)
        if name not in valid():
            raise ValueError(unknown_name(kind, value, valid()))
        return name

    return BeforeValidator(check)


def nested(depth: int) -> BeforeValidator:
    """Accepts a single value where a list of them goes; `depth` is how deep a proper list nests."""

    def wrap(value: Any) -> Any:
        found, inner = 0, value
        while isinstance(inner, list):
            if not inner:
                return value
            found, inner = found + 1, inner[0]
        for _ in range(depth - found):
            value = [value]
        return value

    return BeforeValidator(wrap)


def _shape(lengths: tuple[int, ...]) -> tuple[int, ...]:
    if len(lengths) > MAX_RANK:
        raise ValueError(f"a shape may have at most {MAX_RANK} axes")
    if math.prod(max(length, 1) for length in lengths) > MAX_ELEMENTS:
        raise ValueError(f"a tensor may have at most {MAX_ELEMENTS:,} elements")
    return lengths


def _import_path(path: str) -> str:
    if not re.fullmatch(r"\w+(\.\w+)*:\w+(\.\w+)*", path):
        raise ValueError(f"{path!r} is not of the form package.module:function")
    return path


def _requirement(requirement: str) -> str:
    try:
        check_requirement(requirement)
    except OpgaugeError as error:
        raise ValueError(str(error)) from None
    return requirement


def _keywords(keywords: dict[str, Any]) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        if isinstance(value, list):
            return tuple(map(plain, value))
        if value is None or isinstance(value, int | float | str):
            return value
        raise ValueError(f"a keyword is a number, a text, true, false, null or a list of those, not {value!r}")

    for name in keywords:
        if not name.isidentifier():
            raise ValueError(f"{name!r} cannot be a keyword's name")
    return {name: plain(value) for name, value in keywords.items()}


Many = Annotated[list[T], nested(1)]
Framework = Annotated[str, one_of("framework", lambda: entry_points(group="opgauge.backends").names)]
Dtype = Annotated[str, one_of("dtype", lambda: dtypes.ALL)]
OpName = Annotated[str, one_of("op", lambda: CATALOGUE)]
BuiltinName = Annotated[str, one_of("built-in suite", builtin_suites)]
InputClass = Annotated[str, one_of("input class", lambda: input_classes.NAMES)]
FormName = Annotated[str, one_of("form", lambda: FORMS)]
Mode = Annotated[str, one_of("mode", lambda: ("eager", "compiled", "static"))]
ShapeField = Annotated[tuple[Annotated[int, Field(ge=0)], ...], AfterValidator(_shape)]
ImportPath = Annotated[str, AfterValidator(_import_path)]
Requirement = Annotated[str, AfterValidator(_requirement)]
KeywordValues = Annotated[dict[str, Any], AfterValidator(_keywords)]
