"""The kinds of value that a suite file holds, each with its check."""

import ast
import itertools
import math
import re
import shlex
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from importlib import resources
from importlib.metadata import entry_points
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, Field, GetCoreSchemaHandler, GetJsonSchemaHandler, StringConstraints
from pydantic.json_schema import JsonSchemaValue
from pydantic_core import CoreSchema, core_schema

from opgauge import dtypes
from opgauge.cases import input_classes
from opgauge.catalogue.ops import CATALOGUE
from opgauge.errors import OpgaugeError
from opgauge.names import unknown_name
from opgauge.revision_names import check_requirement
from opgauge.units import parse_duration

MAX_ELEMENTS = 2**40  # of a tensor; what fits in memory is asked when a case is run
MAX_RANK = 8
SEARCH_SECONDS = 30.0
FORMS = ("out", "inplace", "scalar", "mixed", "raises")
_DTYPE_PREFIX = r"((torch|numpy|np|jnp|paddle)\.)?"
_IMPORT_PATH = r"\w+(\.\w+)*:\w+(\.\w+)*"
_TEST_ID = r"[^:]+\.py(::\w+)+(\[.*\])?"
_PYTHON_LITERAL = r"None|(?=.*\d)[-+.\deE(), ]{1,100}"
_MOST_SPELLED_OUT = 20

T = TypeVar("T")


# The runner adds the backends of the Python that it measures in, where that is not its own.
FRAMEWORK_FINDERS: list[Callable[[], Iterable[str]]] = []


def _inside_repository(folder: str) -> str:
    if folder.startswith(("/", "~")) or ".." in folder.split("/"):
        raise ValueError(f"give a folder of the repository, relative to its root, not {folder!r}")
    return folder


def frameworks() -> set[str]:
    return entry_points(group="opgauge.backends").names.union(*(find() for find in FRAMEWORK_FINDERS))


def builtin_suites() -> dict[str, str]:
    """Their texts, by name."""
    folder = resources.files("opgauge.suite") / "builtin"
    return {file.name.removesuffix(".yaml"): file.read_text(encoding="utf-8") for file in folder.iterdir()}


@dataclass(frozen=True)
class _Lenient:
    """Reads what people type into the proper form, and has the JSON Schema admit it."""

    read: Callable[[Any], Any]
    widen: Callable[[JsonSchemaValue], JsonSchemaValue]

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.no_info_before_validator_function(self.read, handler(source))

    def __get_pydantic_json_schema__(self, schema: CoreSchema, handler: GetJsonSchemaHandler) -> JsonSchemaValue:
        return self.widen(handler(schema))


def one_of(kind: str, valid: Callable[[], Iterable[str]]) -> _Lenient:
    prefix, aliases = (_DTYPE_PREFIX, dtypes.ALIASES) if kind == "dtype" else ("", {})

    def read(value: Any) -> str:
        name = re.sub(f"^{prefix}", "", str(value).strip().lower())
        name = aliases.get(name, name)
        if name not in valid():
            raise ValueError(unknown_name(kind, value, valid()))
        return name

    def widen(_: JsonSchemaValue) -> JsonSchemaValue:
        names = sorted(valid())
        if len(names) > _MOST_SPELLED_OUT:
            return {"enum": names}
        any_case = re.sub("[a-z]", lambda letter: f"[{letter[0]}{letter[0].upper()}]", "|".join([*names, *aliases]))
        return {"anyOf": [{"enum": names}, {"type": "string", "pattern": f"^{prefix}({any_case})$"}]}

    return _Lenient(read, widen)


def nested(depth: int) -> _Lenient:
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

    def widen(schema: JsonSchemaValue) -> JsonSchemaValue:
        return {"anyOf": list(itertools.accumulate(range(depth), lambda outer, _: outer["items"], initial=schema))}

    return _Lenient(wrap, widen)


def _shape(lengths: tuple[Any, ...]) -> tuple[Any, ...]:
    if len(lengths) > MAX_RANK:
        raise ValueError(f"a shape may have at most {MAX_RANK} axes")
    if math.prod(max(length, 1) for length in lengths if isinstance(length, int)) > MAX_ELEMENTS:
        raise ValueError(f"a tensor may have at most {MAX_ELEMENTS:,} elements")
    return lengths


def _length_or_name(given: Any) -> int | str:
    if isinstance(given, str) and given.strip().isidentifier():
        return given.strip()
    if isinstance(given, bool) or not re.fullmatch(r"\s*\d+(\.0*)?\s*", str(given)):
        raise ValueError(f"an axis is a whole number from 0 up, or a name, not {given!r}")
    return int(float(given))


def search_seconds(given: Any) -> Any:
    """From a time such as 30s, or from a yes or a no."""
    word = str(given).strip().lower()
    if word in ("true", "on", "false", "off"):
        return SEARCH_SECONDS if word in ("true", "on") else 0
    return parse_duration(word) if isinstance(given, str) else given


def _import_path(path: str) -> str:
    if not re.fullmatch(_IMPORT_PATH, path):
        raise ValueError(f"{path!r} is not of the form package.module:function")
    return path


def _examples_path(path: str) -> str:
    if "::" not in path and "/" not in path:
        return _import_path(path)
    if not re.fullmatch(_TEST_ID, path):
        raise ValueError(f"{path!r} is not of the form tests/test_file.py::test_name")
    return _inside_repository(path.removeprefix("./"))


def _requirement(requirement: str) -> str:
    try:
        check_requirement(requirement)
    except OpgaugeError as error:
        raise ValueError(str(error)) from None
    return requirement


def _keywords(keywords: dict[str, Any]) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        # YAML reads Python's None and (0, 1) as text, as it does a number in quotes.
        if isinstance(value, str) and re.fullmatch(_PYTHON_LITERAL, value):
            with suppress(ValueError, SyntaxError):
                value = ast.literal_eval(value)
        if isinstance(value, list | tuple):
            return tuple(map(plain, value))
        if value is None or isinstance(value, int | float | str):
            return value
        raise ValueError(f"a keyword is a number, a text, true, false, null or a list of those, not {value!r}")

    for name in keywords:
        if not name.isidentifier():
            raise ValueError(f"{name!r} cannot be a keyword's name")
    return {name: plain(value) for name, value in keywords.items()}


def _arguments(given: Any) -> Any:
    """A bare text is a command line."""
    if isinstance(given, list):
        return [str(each) if type(each) in (int, float) else each for each in given]
    return shlex.split(given) if isinstance(given, str) else given


Many = Annotated[list[T], nested(1)]
Arguments = Annotated[list[str], _Lenient(_arguments, lambda _: {"type": ["array", "string"]})]
Device = Annotated[str, StringConstraints(strip_whitespace=True, to_lower=True, pattern=r"^\w+(:\d+)?$")]
VariableName = Annotated[str, Field(pattern=r"^[A-Za-z_]\w*$")]
VariableValue = Annotated[str, Field(pattern=r"^[^\x00]*$")] | int | float
Folder = Annotated[str, AfterValidator(_inside_repository)]
Framework = Annotated[str, one_of("framework", frameworks)]
Dtype = Annotated[str, one_of("dtype", lambda: dtypes.ALL)]
OpName = Annotated[str, one_of("op", lambda: CATALOGUE)]
BuiltinName = Annotated[str, one_of("built-in suite", builtin_suites)]
InputClass = Annotated[str, one_of("input class", lambda: input_classes.NAMES)]
FormName = Annotated[str, one_of("form", lambda: FORMS)]
Mode = Annotated[str, one_of("mode", lambda: ("eager", "compiled", "static", "graph"))]
INVARIANTS = ("deterministic", "batch")
Invariant = Annotated[str, one_of("invariant", lambda: INVARIANTS)]
Length = Annotated[int, Field(ge=0)]
ShapeField = Annotated[tuple[Length, ...], AfterValidator(_shape)]
NamedShape = Annotated[
    tuple[Annotated[int | str, _Lenient(_length_or_name, lambda schema: schema)], ...], AfterValidator(_shape)
]
SearchTime = Annotated[
    float, Field(ge=0), _Lenient(search_seconds, lambda _: {"type": ["string", "number", "boolean"]})
]
ImportPath = Annotated[str, AfterValidator(_import_path), Field(json_schema_extra={"pattern": f"^{_IMPORT_PATH}$"})]
COMPILE = "compile"  # as a rival: the baseline under the framework's compiler
RivalPath = Annotated[
    str,
    AfterValidator(lambda text: text if text == COMPILE else _import_path(text)),
    Field(json_schema_extra={"pattern": f"^({COMPILE}|{_IMPORT_PATH})$"}),
]
ExamplesPath = Annotated[
    str, AfterValidator(_examples_path), Field(json_schema_extra={"pattern": f"^({_IMPORT_PATH}|{_TEST_ID})$"})
]
Requirement = Annotated[str, AfterValidator(_requirement)]
KeywordValues = Annotated[dict[str, Any], AfterValidator(_keywords)]
