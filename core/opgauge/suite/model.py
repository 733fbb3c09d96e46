"""The keys of a suite file."""

import math
import re
import warnings
from collections.abc import Iterable
from itertools import product
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from opgauge import dtypes
from opgauge.calls.call import Shapes
from opgauge.cases.op import Limits
from opgauge.catalogue.ops import CATALOGUE
from opgauge.names import unknown_name
from opgauge.records import RANKS, Check, Rank
from opgauge.suite.fields import (
    MAX_ELEMENTS,
    SEARCH_SECONDS,
    Arguments,
    BuiltinName,
    Device,
    Dtype,
    ExamplesPath,
    Folder,
    FormName,
    Framework,
    ImportPath,
    InputClass,
    Invariant,
    KeywordValues,
    Length,
    Many,
    Mode,
    NamedShape,
    OpName,
    Requirement,
    RivalPath,
    SearchTime,
    ShapeField,
    VariableName,
    VariableValue,
    nested,
    one_of,
)
from opgauge.suite.grids import Grid
from opgauge.suite.sections import Mistake, Section, ToleranceEntry

MOST_CALLS = 1000  # that one kernel lists
MOST_RIVALS = 8
# Any other framework may be a vendor's backend for torch.
NOT_TORCH = ("numpy", "jax", "onnxruntime", "paddle", "tvm")


class InputEntry(Section):
    shorthand = "dtype"
    dtype: Dtype | None = None
    generator: ImportPath | None = None
    values: InputClass | None = None

    @model_validator(mode="before")
    @classmethod
    def _bare_forms(cls, given: Any) -> Any:
        return {"generator": given} if isinstance(given, str) and ":" in given else {} if given is None else given


class SizeEntry(Section):
    """Of one axis: the lengths that are checked and timed, and the limits that bind the search."""

    values: Many[Length] = []
    multiple_of: int = Field(1, ge=1)
    min: int = Field(1, ge=0)
    max: int = Field(2**62, ge=1)

    @model_validator(mode="before")
    @classmethod
    def _bare_forms(cls, given: Any) -> Any:
        return given if isinstance(given, dict) else {"values": given}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if outside := [each for each in self.values if each and not self.limits.admit(each)]:
            raise Mistake(f"{outside[0]} is outside the limits of its own axis", "values")
        if self.min > self.max:
            raise Mistake("min is above max", "min")
        return self

    @property
    def limits(self) -> Limits:
        return Limits(self.multiple_of, self.min, self.max)


# The key `validate` hides a method that pydantic has deprecated.
warnings.filterwarnings("ignore", 'Field name "validate" in "Kernel"')


class Kernel(Section):
    shorthand = "call"
    call: ImportPath
    op: OpName | None = None  # the catalogue op that it computes, where its own name is another
    reference: ImportPath | None = None
    baseline: ImportPath | None = None  # the same op in the plain framework: oracle, bar and time to beat
    rivals: dict[str, RivalPath] = {}  # further functions to time it against, by the name of their column
    validate: ImportPath | None = None  # type: ignore[assignment]
    examples: ExamplesPath | None = None  # a function that yields calls, or a test that makes them
    init: KeywordValues | None = None  # for the constructors of both modules
    share_parameters: bool = True  # otherwise both modules are built under one seed, and keep their own
    random: bool = False
    untrusted: bool = False
    input_classes: Many[InputClass] | None = None
    layouts: bool = True
    huge: bool | None = None
    shapes: Annotated[list[list[NamedShape]], nested(3), Field(max_length=MOST_CALLS)] = []
    sizes: dict[str, SizeEntry] = {}
    search: SearchTime | None = None
    scratch: Many[str] = []  # arguments that it may leave in any state
    invariants: Many[Invariant] = []
    inputs: Many[InputEntry] = []
    keywords: Many[KeywordValues] = []
    dtypes: Many[Dtype] | None = None
    forms: Many[FormName] = []
    gradients: bool | Literal["own"] | None = None  # "own": only where it defines a backward pass itself
    tolerance: ToleranceEntry | None = None

    @property
    def is_own_op(self) -> bool:
        return bool(self.reference or self.baseline or self.validate)

    @property
    def oracle_paths(self) -> list[str]:
        """Of the functions that say what it is held to."""
        paths = [self.baseline, self.reference, self.validate, self.examples, *(each.generator for each in self.inputs)]
        return [each for each in paths if each and each != self.test]

    @property
    def test(self) -> str | None:
        return self.examples if self.examples and "::" in self.examples else None

    def listed_sizes(self, names: Iterable[str]) -> list[dict[str, int]]:
        """Each combination of the values that `sizes` lists for those names."""
        listed = {name: self.sizes[name].values for name in names if name in self.sizes and self.sizes[name].values}
        if math.prod(map(len, listed.values())) > MOST_CALLS:
            raise Mistake(f"a kernel may list at most {MOST_CALLS:,} calls", "sizes")
        return [dict(zip(listed, each, strict=True)) for each in product(*listed.values())]

    def listed_shapes(self) -> dict[Shapes, tuple[tuple[str | None, ...], ...]]:
        """Those of each call, with the name of each axis that has one."""
        found = {}
        for shapes in self.shapes:
            names = tuple(tuple(each if isinstance(each, str) else None for each in shape) for shape in shapes)
            for sizes in self.listed_sizes(filter(None, sum(names, ()))):
                own = tuple(tuple(sizes[each] if isinstance(each, str) else each for each in shape) for shape in shapes)
                found[own] = names
            if len(found) > MOST_CALLS:
                raise Mistake(f"a kernel may list at most {MOST_CALLS:,} calls", "sizes")
        return found


MODEL_AXES = ("batch", "length", "width")  # the first, second and last of a model's first input


class ModelEntry(Section):
    """Each function takes nothing, and returns (model, args, keywords)."""

    shorthand = "load"
    load: ImportPath
    baseline: ImportPath | None = None  # the same model in the plain framework: oracle and bar
    dtypes: Many[Dtype] | None = None
    gradients: bool | None = None
    search: SearchTime | None = None
    sizes: dict[Annotated[str, one_of("axis", lambda: MODEL_AXES)], SizeEntry] = {}  # only their limits


class LiteralCase(Section):
    op: str
    dtype: Dtype = "float32"
    inputs: Many[Any]
    keywords: KeywordValues = {}
    tolerance: ToleranceEntry | None = None


class KnownFailure(Section):
    case: str  # an id, or a pattern with *
    reason: str = Field(min_length=1)


class LatencySettings(Section):
    shapes: Annotated[list[ShapeField], nested(2)] = []
    threshold: float = Field(0.03, gt=0, lt=10)
    threads: int = Field(1, ge=1, le=1024)
    gradients: bool = False
    cache: Annotated[Literal["warm", "cold"], one_of("cache policy", lambda: ("warm", "cold"))] = "warm"
    exclusive: bool = False  # only one process can hold the device


class PytestSettings(Section):
    tests: Many[str] = []  # paths, node ids or installed modules; by default what pytest finds
    args: Arguments = []
    assertions: Many[Annotated[str, Field(pattern=r"^(\w+(\.\w+)*:)?\w+(\.\w+)*$")]] = []  # further comparisons
    search: SearchTime | None = None
    sizes: dict[str, SizeEntry] = {}  # limits of the tests' parameters, which bind the search

    @model_validator(mode="before")
    @classmethod
    def _bare_forms(cls, given: Any) -> Any:
        return {} if given is True else {"tests": given} if isinstance(given, str | list) else given


class Selection(Section):
    """What to check. A built-in suite is just this."""

    ops: Many[OpName] | None = None
    dtypes: Many[Dtype] | None = None
    input_classes: Many[InputClass] | None = None
    include: Many[BuiltinName] = []
    cases: Many[LiteralCase] = []
    grids: Many[Grid] = []
    tolerance: ToleranceEntry | None = None


class Suite(Selection):
    framework: Framework
    device: Device = "cpu"
    modes: Many[Mode] = Field(["eager"], min_length=1)
    requirements: Many[Requirement] = []
    build: str | None = None
    python_path: Many[Folder] = []  # of the repository, to import from
    variables: dict[VariableName, VariableValue] = {}  # of the environment that the kernels and tests run in
    wheel: str | None = None  # a path or URL with {commit}, installed in place of building
    options: KeywordValues = {}  # the backend's own settings
    checks: Many[Annotated[Check, one_of("check", lambda: ("accuracy", "latency"))]] = Field(
        ["accuracy", "latency"], min_length=1
    )
    kernels: dict[str, Kernel] = {}
    models: dict[str, ModelEntry] = {}
    pytest: PytestSettings | None = None
    gradients: bool = True
    search: SearchTime = SEARCH_SECONDS  # the most for each kernel; 0 turns it off
    exhaustive: bool = False
    huge: bool = False
    flushes_subnormals: bool = False
    tf32: bool = False  # products of float32 may keep 10 bits of each factor
    known_failures: Many[KnownFailure] = []
    fail_on: Annotated[Rank, one_of("rank", lambda: RANKS)] = "negligible"
    timeout: float = Field(30, gt=0)
    compile_timeout: float = Field(600, ge=0)  # more, while a first call keeps the CPU busy
    memory_limit_gb: float | None = Field(None, gt=0)
    latency: LatencySettings = LatencySettings()

    def search_seconds(self, kernel: Kernel | ModelEntry) -> float:
        return self.search if kernel.search is None else kernel.search

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for name, kernel in self.kernels.items():
            _check_kernel(name, kernel, self.ops or [])
        for name in self.models:
            _check_model(name, self)
        for index, case in enumerate(self.cases):
            _check_literal(case, self.kernels, "cases", index)
        for index, grid in enumerate(self.grids):
            _check_grid(grid, self.kernels, "grids", index)
        return self


def _check_model(name: str, suite: Suite) -> None:
    path = ("models", name)
    if suite.framework in NOT_TORCH:
        raise Mistake("models are torch modules, and need 'framework: torch'", *path)
    if not f"_{name}".replace("-", "_").replace(".", "_").isidentifier():
        raise Mistake("a model's name is made of letters, digits, '_', '-' and '.'", *path)
    if name in suite.kernels or name in (suite.ops or ()):
        raise Mistake(f"{name!r} is the name of an op or a kernel too; name the model otherwise", *path)
    if not set(suite.models[name].dtypes or ()) <= set(dtypes.FLOATS):
        raise Mistake(f"a model's dtypes are among {', '.join(dtypes.FLOATS)}", *path, "dtypes")
    if any(each.values for each in suite.models[name].sizes.values()):
        raise Mistake("a model's function gives its sizes; state only multiple_of, min or max", *path, "sizes")


def _check_kernel(name: str, kernel: Kernel, own_ops: list[str]) -> None:
    path = ("kernels", name)
    if not name.replace("-", "_").replace(".", "_").isidentifier():
        raise Mistake("a kernel's name is made of letters, digits, '_', '-' and '.'", *path)
    if name in own_ops:
        raise Mistake(f"{name!r} is under ops too; name this one otherwise and add 'op: {name}'", *path)
    _check_oracle(kernel, *path)
    _check_rivals(kernel, *path)
    _check_sizes(kernel, *path)
    if kernel.examples:
        return
    if kernel.is_own_op:
        if not kernel.shapes:
            raise Mistake(
                "an op of your own needs 'shapes': one list of input shapes for each case, or 'examples'", *path
            )
        arity = len(kernel.inputs) or len(kernel.shapes[0])
    else:
        if (kernel.op or name) not in CATALOGUE:
            raise Mistake(
                f"{unknown_name('op', name, CATALOGUE)} An op of your own needs a 'reference' or a 'baseline'", *path
            )
        if kernel.inputs:
            raise Mistake(
                "'inputs' goes with a 'baseline' or a 'reference'; the catalogue knows this op's", *path, "inputs"
            )
        op = CATALOGUE[kernel.op or name]
        arity = len(op.inputs)
        for index, keywords in enumerate(kernel.keywords):
            _check_keywords(keywords, op.name, *path, "keywords", index)
    for index, shapes in enumerate(kernel.shapes):
        if len(shapes) != arity or not arity:
            raise Mistake(f"{len(shapes)} shapes for {arity} inputs", *path, "shapes", index)


def _check_sizes(kernel: Kernel, *path: str) -> None:
    used = {each for shapes in kernel.shapes for shape in shapes for each in shape if isinstance(each, str)}
    for name in sorted(used):
        if name not in kernel.sizes or not kernel.sizes[name].values:
            raise Mistake(
                f"the axis {name!r} needs its lengths, as in 'sizes: {{{name}: [64, 4096]}}'", *path, "shapes"
            )
    for name, entry in kernel.sizes.items():
        if "." in name and entry.values:
            raise Mistake("an axis that is named by its place can have limits, and no values", *path, "sizes", name)
        if "." not in name and name not in used and not kernel.examples:
            raise Mistake(
                unknown_name("axis", name, used) if used else "no shape names this axis", *path, "sizes", name
            )
    try:
        listed = kernel.listed_shapes()
    except Mistake as mistake:
        raise Mistake(str(mistake), *path, *mistake.path) from None
    if any(math.prod(shape) > MAX_ELEMENTS for shapes in listed for shape in shapes):
        raise Mistake(f"a tensor may have at most {MAX_ELEMENTS:,} elements", *path, "shapes")


def _check_rivals(kernel: Kernel, *path: str) -> None:
    if len(kernel.rivals) > MOST_RIVALS:
        raise Mistake(f"a kernel may have at most {MOST_RIVALS} rivals", *path, "rivals")
    for name in kernel.rivals:
        if not re.fullmatch(r"[\w.+-]{1,40}", name):
            raise Mistake("a rival's name is up to 40 letters, digits, '_', '-', '+' and '.'", *path, "rivals", name)


def _check_oracle(kernel: Kernel, *path: str) -> None:
    if kernel.reference and (kernel.baseline or kernel.validate):
        other = "baseline" if kernel.baseline else "validate"
        raise Mistake(f"give 'reference' or {other!r}, not both", *path, other)
    if kernel.examples and not kernel.is_own_op:
        raise Mistake("'examples' goes with a 'baseline', a 'reference' or 'validate'", *path, "examples")
    if kernel.init is not None and not (kernel.baseline or kernel.validate):
        raise Mistake("'init' goes with a 'baseline' or with 'validate'", *path, "init")
    if kernel.random and not kernel.baseline:
        raise Mistake("'random' goes with a 'baseline', whose distribution the kernel is held to", *path, "random")
    if kernel.random and kernel.validate:
        raise Mistake("give 'random' or 'validate', not both", *path, "random")
    if kernel.forms and (kernel.random or kernel.validate or kernel.init is not None):
        raise Mistake("'forms' does not go with 'random', 'validate' or 'init'", *path, "forms")
    for key in ("shapes", "inputs", "keywords") if kernel.examples else ():
        if getattr(kernel, key):
            raise Mistake(f"{key!r} does not go with 'examples', which give the whole call", *path, key)


def _check_keywords(keywords: dict[str, Any], op: str, *path: str | int) -> None:
    valid = CATALOGUE[op].keywords
    for key in keywords:
        if key not in valid:
            raise Mistake(unknown_name("keyword", key, valid) if valid else f"{op} takes no keywords", *path, key)


def _checked_arity(
    name: str, dtype: str, keywords: dict[str, Any], kernels: dict[str, Kernel], *path: str | int
) -> int:
    """How many inputs the op takes, if it exists and takes this dtype and these keywords."""
    kernel = kernels.get(name)
    if kernel is None and name not in CATALOGUE:
        raise Mistake(unknown_name("op", name, [*CATALOGUE, *kernels]), *path, "op")
    if kernel and (kernel.examples or kernel.init is not None):
        raise Mistake(f"{name} has 'examples' or 'init'; give further calls as examples", *path, "op")
    if kernel and kernel.is_own_op:
        return len(kernel.shapes[0])
    op = CATALOGUE[(kernel and kernel.op) or name]
    _check_keywords(keywords, op.name, *path, "keywords")
    if dtype not in op.dtypes:
        raise Mistake(f"{op.name} is defined for {', '.join(op.dtypes)}", *path, "dtype")
    return len(op.inputs)


def _check_grid(grid: Grid, kernels: dict[str, Kernel], *path: str | int) -> None:
    for name, dtype, keywords in product(grid.ops, grid.dtypes, grid.keywords):
        arity = _checked_arity(name, dtype, keywords, kernels, *path)
        if grid.arity != arity:
            raise Mistake(f"{name} takes {arity} inputs; found {grid.arity}", *path, "shapes")


def _check_literal(case: LiteralCase, kernels: dict[str, Kernel], *path: str | int) -> None:
    arity = _checked_arity(case.op, case.dtype, case.keywords, kernels, *path)
    if len(case.inputs) != arity:
        example = "[" + ", ".join(["[1.0, 2.0]"] * arity) + "]"
        raise Mistake(f"{case.op} takes {arity}, as in {example}; found {len(case.inputs)}", *path, "inputs")
    for index, values in enumerate(case.inputs):
        try:
            numbers = np.array(values, complex if case.dtype in dtypes.COMPLEX else float)
        except (ValueError, TypeError, OverflowError):
            raise Mistake("an input is a number, or nested lists of equal length", *path, "inputs", index) from None
        if case.dtype in dtypes.INTEGERS:
            limits = np.iinfo(case.dtype)
            if not np.all((numbers == np.rint(numbers)) & (numbers >= limits.min) & (numbers <= limits.max)):
                raise Mistake(f"these values do not fit {case.dtype}", *path, "inputs", index)
