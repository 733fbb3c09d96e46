"""A definition and its workloads in FlashInfer's trace format, as the modules and the entry of a check's suite."""

import ast
import math
import re
from collections.abc import Iterator, Mapping
from itertools import accumulate
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AliasPath, BaseModel, Field, NonNegativeInt, ValidationError

from opgauge.errors import OpgaugeError
from opgauge.names import unknown_name
from opgauge.units import counted, format_quantity, listed
from opgauge_runner.probe.examples import MOST_EXAMPLES

NOTES = "notes.txt"  # for the report; a probe may add to them
_FIXED_ABOVE = 2**22  # elements; a weight that is larger is made once in each process, and no case carries it
# Each case costs a dozen calls of the reference in float64, so one that is large at any size gets few.
_FEW_CLASSES, _FEW_ABOVE = ["normal", "large", "unread"], 2**17
_MOST_FIXED_BYTES = 2**32
_BUILT_UP_TO = 2**26  # bytes of weights, which a builder makes anew for each size
_MOST_OF_ALL_WORKLOADS = 2**28
_BASELINE = """import opgauge_reference
from opgauge_runner.probe.definitions.functions import Reference

reference = Reference({definition!r}, opgauge_reference.{function})


def run(**inputs):
    return reference(**inputs)
"""
_EXAMPLES = """import opgauge_builder
from opgauge_baseline import reference
from opgauge_runner.probe.definitions.examples import DefinedCalls

calls = DefinedCalls(reference, {builder}, {notes!r})
"""
_SOLUTION = """
from opgauge_baseline import reference
from opgauge_runner.probe.definitions.functions import Solution

solution = Solution(reference, file.{function})


def run(**inputs):
    return solution(**inputs)
"""
Model = TypeVar("Model", bound=BaseModel)


class _DefinedAxis(BaseModel):
    type: Literal["const", "var"]
    value: NonNegativeInt | None = None


class _DefinedTensor(BaseModel):
    shape: list[str] | None
    dtype: str
    optional: bool = False
    param: str | None = None  # of an output: the argument that FlashInfer's own function writes it to


class _TraceDefinition(BaseModel):
    name: str
    axes: dict[str, _DefinedAxis]
    inputs: dict[str, _DefinedTensor] = Field(min_length=1)
    outputs: dict[str, _DefinedTensor]
    constraints: list[str] = []
    reference: str
    init: str | None = None


class _RandomInput(BaseModel):
    type: Literal["random"]


class _ScalarInput(BaseModel):
    type: Literal["scalar"]
    value: bool | int | float


class _StoredInput(BaseModel):
    type: Literal["safetensors"]
    path: str
    tensor_key: str


class _TraceWorkload(BaseModel):
    definition: str
    axes: dict[str, NonNegativeInt] = Field(validation_alias=AliasPath("workload", "axes"))
    inputs: dict[str, Annotated[_RandomInput | _ScalarInput | _StoredInput, Field(discriminator="type")]] = Field(
        validation_alias=AliasPath("workload", "inputs")
    )


def read_definition(
    path: Path, workloads: Path | None, overrides: Mapping[str, Any], function: str, device: str, folder: Path
) -> tuple[dict[str, str], dict[str, Any], dict[str, Any]]:
    """The text of each module, the kernel's entry, and further keys of the suite.

    The candidate's text goes after the line that loads its `file`.
    """
    definition = _parsed(_TraceDefinition, _text(path), f"{path} is no definition in FlashInfer's trace format")
    constants = {name: axis.value for name, axis in definition.axes.items() if axis.value is not None}
    for name, value in overrides.items():
        if name not in constants or type(value) is not int:
            problem = f"{name} takes a whole number" if name in constants else unknown_name("axis", name, constants)
            raise OpgaugeError(f"--set changes a constant axis of {path}: {problem}")
        constants[name] = value
    rows = list(_workloads(workloads, definition)) if workloads else []
    stored = {name for row in rows for name, each in row.inputs.items() if isinstance(each, _StoredInput)}
    sizes = _sizes(definition, constants)
    fixed = [name for name, size in sizes.items() if size > _FIXED_ABOVE and name not in stored]
    widths = {name: re.search(r"64|32|16|$", definition.inputs[name].dtype) for name in fixed}
    if (
        total := sum(sizes[name] * int((bits and bits[0]) or 8) // 8 for name, bits in widths.items())
    ) > _MOST_FIXED_BYTES:
        amounts = f"{format_quantity(total, 'B')}, and may have {format_quantity(_MOST_FIXED_BYTES, 'B')}"
        raise OpgaugeError(f"the weights of {path} have {amounts}; shorten an axis with --set")
    workspaces = [name for name in definition.inputs if "workspace" in name]
    kept = _within_memory(rows, definition, constants, fixed)
    is_large = sum(_sizes(definition, dict.fromkeys(definition.axes, 1) | constants).values()) > _FEW_ABOVE
    notes = ["Its smallest call is large, so it got only normal values, large ones, and NaN where it does not read."]
    notes = notes * is_large + [
        f"For their size, {listed(fixed)} kept one set of values, and were not watched for writes."
    ] * bool(fixed)
    if len(kept) < len(rows):
        notes.append(
            f"The largest {counted(len(rows) - len(kept), 'workload')} of {len(rows)} did not run, for their size."
        )
    in_place = dict(_in_place(definition))
    data = definition.model_dump(exclude={"reference", "init"}) | {
        "constants": constants, "fixed": fixed + workspaces, "in_place": in_place, "device": device,
        "workloads": [each.model_dump() for each in kept],
    }  # fmt: skip
    init = "" if total > _BUILT_UP_TO or rows else definition.init or ""
    builder = f"opgauge_builder.{_function_in(init, f'the init of {path}')}" if init else "None"
    reference = _function_in(definition.reference, f"the reference of {path}")
    modules = {
        "opgauge_reference": definition.reference,
        "opgauge_builder": init,
        "opgauge_baseline": _BASELINE.format(definition=data, function=reference),
        "opgauge_examples_file": _EXAMPLES.format(builder=builder, notes=str(folder / NOTES)),
        "opgauge_candidate": _SOLUTION.format(function=function),
    }
    scratch = [
        name
        for name, each in definition.inputs.items()
        if (name in in_place.values() or "semaphores" in name) and not each.optional
    ]
    entry = {
        "call": "opgauge_candidate:run",
        "baseline": "opgauge_baseline:run",
        "examples": "opgauge_examples_file:calls",
        "scratch": [name for name in scratch if name not in fixed],
        "gradients": False,
        "layouts": False,  # the format has no strides
    }
    (folder / NOTES).write_text("".join(f"{each}\n" for each in notes), encoding="utf-8")
    return modules, entry, {"input_classes": _FEW_CLASSES} if is_large else {}


def _text(path: Path) -> str:
    try:
        return path.expanduser().read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise OpgaugeError(f"cannot read {path}: {getattr(error, 'strerror', 'it is not UTF-8')}") from None


def _parsed(model: type[Model], text: str, complaint: str) -> Model:
    try:
        return model.model_validate_json(text)
    except ValidationError as error:
        first = error.errors()[0]
        raise OpgaugeError(
            ": ".join(filter(None, [complaint, ".".join(map(str, first["loc"])), first["msg"]]))
        ) from None


def _function_in(source: str, what: str) -> str:
    """`run`, or else the last one, which comes after its helpers."""
    try:
        names = [each.name for each in ast.parse(source).body if isinstance(each, ast.FunctionDef)]
    except (SyntaxError, ValueError) as error:
        raise OpgaugeError(f"{what} is not valid Python: {error}") from None
    if not names:
        raise OpgaugeError(f"{what} defines no function")
    return "run" if "run" in names else names[-1]


def _in_place(definition: _TraceDefinition) -> Iterator[tuple[str, str]]:
    """Each output that may be left in an input, with that input."""
    for name, output in definition.outputs.items():
        place = next(iter(definition.inputs)) if output.param == "input" else output.param or name
        if place in definition.inputs:
            yield name, place


def _sizes(definition: _TraceDefinition, lengths: Mapping[str, int]) -> dict[str, int]:
    """Of the inputs whose axes all have a length."""
    shapes = {name: each.shape or [] for name, each in definition.inputs.items()}
    return {name: math.prod(map(lengths.__getitem__, own)) for name, own in shapes.items() if {*own} <= lengths.keys()}


def _workloads(path: Path, definition: _TraceDefinition) -> Iterator[_TraceWorkload]:
    """A file of traces has each workload once for each solution, and may have those of other definitions."""
    seen = set()
    for number, line in enumerate(_text(path).split("\n"), 1):
        where = f"{path}, line {number}"
        row = _parsed(_TraceWorkload, line, f"{where} is no workload") if line.strip() else None
        if row is None or row.definition != definition.name or row.model_dump_json() in seen:
            continue
        seen.add(row.model_dump_json())
        for kind, names, known in (("axis", row.axes, definition.axes), ("input", row.inputs, definition.inputs)):
            for name in names.keys() - known.keys():
                raise OpgaugeError(f"{where}: {unknown_name(kind, name, known)}")
        for source in (each for each in row.inputs.values() if isinstance(each, _StoredInput)):
            # The path starts at the root of the set of traces, which nothing names.
            file = next(
                filter(Path.is_file, (each / source.path for each in path.expanduser().resolve().parents)), None
            )
            if file is None:
                raise OpgaugeError(f"{where}: no folder above it has {source.path}")
            with file.open("rb") as opened:
                if opened.read(23) == b"version https://git-lfs":
                    raise OpgaugeError(f"{where}: {file} is only a pointer; run 'git lfs pull'")
            source.path = str(file)
        yield row
    if not seen:
        raise OpgaugeError(f"{path} has no workload of {definition.name}")


def _within_memory(
    rows: list[_TraceWorkload], definition: _TraceDefinition, constants: Mapping[str, int], fixed: list[str]
) -> list[_TraceWorkload]:
    """The smallest ones. All are held at once."""

    def size(row: _TraceWorkload) -> int:
        return sum(size for name, size in _sizes(definition, {**constants, **row.axes}).items() if name not in fixed)

    rows = sorted(rows, key=size)[:MOST_EXAMPLES]
    kept = [
        row for row, total in zip(rows, accumulate(map(size, rows)), strict=True) if total <= _MOST_OF_ALL_WORKLOADS
    ]
    if rows and not kept:
        raise OpgaugeError(
            f"every workload has more than {_MOST_OF_ALL_WORKLOADS:,} elements; shorten an axis with --set"
        )
    return kept
