"""From a suite to its cases."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import translate
from functools import cache, cached_property, partial
from itertools import chain, product

import numpy as np

from opgauge.cases import input_classes
from opgauge.cases.case import GIVEN, LITERAL, Case
from opgauge.cases.tolerances import Sqnr, Tolerance
from opgauge.catalogue.definition import Keywords, Op, Setting
from opgauge.catalogue.ops import CATALOGUE
from opgauge.errors import OpgaugeError
from opgauge.records import Check
from opgauge.suite.fields import FORMS
from opgauge.suite.further_cases import further_cases
from opgauge.suite.generation import accuracy_cases, few_signatures, is_strided, make_case, timed_cases
from opgauge.suite.grids import MAX_CASES
from opgauge.suite.kernel_ops import POOLED_OUTPUTS, RepositoryCode, op_for
from opgauge.suite.model import Kernel, Selection, Suite
from opgauge.suite.reading import read_builtin
from opgauge.suite.roots import with_roots
from opgauge.suite.sections import ToleranceEntry
from opgauge.suite.signatures import ORDINARY_CLASSES, signature_cases, timed_signature_cases

_OTHER_WORDS_IN_IDS = (
    "bfloat16 uint8 complex64 bool scalar timed-sorted contiguous transposed fused step unaligned swap fortran "
    "channels_last broadcast inplace out-resized operator augmented upstream grad parameters raises compiled"
)
_WORTH_COMPILING = ("float32", "bfloat16", "float16")


@dataclass(frozen=True)
class Abilities:
    """What the framework and the code under test can do, as a probe reports it."""

    dtypes: Collection[str]  # those that are tried unless the suite names others
    gradients: bool
    without_axis: Collection[str] = ()  # kernels that take no `axis`
    lacks: Mapping[str, Collection[str]] = field(default_factory=dict)  # by mode: "strides", and call forms
    slow_modes: Collection[str] = ()  # where each shape, layout and set of keywords costs seconds of compiling
    defaults: Mapping[str, Keywords] = field(default_factory=dict)  # of each kernel's own signature


@dataclass
class Plan:
    suite: Suite
    cases: dict[str, Case] = field(default_factory=dict)
    tolerances: dict[str, Tolerance] = field(default_factory=dict)
    caseless: dict[str, str] = field(default_factory=dict)  # the kernels of which no case can be made, with why

    def keep_ops(self, names: Collection[str]) -> None:
        self.cases = {case_id: case for case_id, case in self.cases.items() if case.op.name in names}
        self.tolerances = {case_id: self.tolerances[case_id] for case_id in self.cases}
        self.caseless = {name: reason for name, reason in self.caseless.items() if name in names}

    def known_reason(self, case_id: str) -> str | None:
        exact, patterns = self._known
        return exact.get(case_id) or next((reason for match, reason in patterns if match.match(case_id)), None)

    @cached_property
    def _known(self) -> tuple[Mapping[str, str], list[tuple[re.Pattern[str], str]]]:
        entries = self.suite.known_failures
        patterns = [(_wildcards(entry.case), entry.reason) for entry in entries if "*" in entry.case]
        return {entry.case: entry.reason for entry in entries}, patterns


@cache
def _wildcards(pattern: str) -> re.Pattern[str]:
    return re.compile(translate(pattern.replace("[", "[[]")))  # the ids of tests hold brackets


def matches(pattern: str | None, case_id: str) -> bool:
    """Whether the pattern, in which * and ? are wildcards, occurs anywhere in the id."""
    return pattern is None or _wildcards(f"*{pattern}*").match(case_id) is not None


def narrowed(suite: Suite, pattern: str | None) -> Suite:
    """Where the pattern is one kernel's name, the suite without the kernels in whose cases' ids it cannot occur.

    Planning those would import their references and load their baselines, only to drop each case.
    """
    name = (pattern or "").partition("/")[0]
    if name not in suite.kernels or suite.ops or suite.include or suite.grids or suite.cases:
        return suite

    def words(own: str, kernel: Kernel) -> str:
        op = CATALOGUE.get(kernel.op or own)
        keywords = [op.keywords, op.variants] if op else []
        return f"{own} {kernel.keywords} {kernel.input_classes} {keywords} {input_classes.NAMES} {_OTHER_WORDS_IN_IDS}"

    kept = {own: kernel for own, kernel in suite.kernels.items() if name in words(own, kernel)}
    return suite.model_copy(update={"kernels": kept})


def plan_suite(
    suite: Suite,
    abilities: Abilities,
    code: RepositoryCode,
    checks: Collection[Check],
    wanted: Callable[[str], bool] = lambda case_id: True,
    signed: Callable[[str], Sequence[Op]] = lambda name: (),
) -> Plan:
    """`signed` gives the ops of a kernel with a baseline or a validator: one for each example."""
    plan = Plan(suite)
    kernels: dict[str, Sequence[Op]] = {}
    for name, kernel in suite.kernels.items():
        try:
            kernels[name] = signed(name) if kernel.has_signature else [op_for(name, kernel, code)]
        except OpgaugeError as error:  # a broken reference costs only its own op
            kernels[name], plan.caseless[name] = (), str(error)
    unseen = set(kernels)
    everything = suite.ops is None and not (
        suite.kernels or suite.models or suite.include or suite.grids or suite.pytest
    )
    selections: list[tuple[Selection, list[str]]] = [
        (suite, [*kernels, *(CATALOGUE if everything else suite.ops or ())])
    ]
    selections += [(builtin, builtin.ops or []) for builtin in _included(suite)]
    planner = _Planner(suite, abilities, kernels, checks)
    for selection, names in selections:
        for case, entry in planner.cases(selection, names):
            unseen.discard(case.op.name)
            if case.id not in plan.cases and wanted(case.id):
                plan.cases[case.id] = case
                plan.tolerances[case.id] = entry.value if entry else "default"
            if len(plan.cases) > MAX_CASES:
                raise OpgaugeError(f"a suite may have at most {MAX_CASES:,} cases; name fewer ops or dtypes")
    plan.caseless = (
        dict.fromkeys(sorted(unseen), "the suite's dtypes and input classes leave it no case") | plan.caseless
    )
    return plan


def _included(selection: Selection) -> Iterator[Selection]:
    for builtin in map(read_builtin, selection.include):
        yield from _included(builtin)
        yield builtin


@dataclass
class _Planner:
    suite: Suite
    abilities: Abilities
    kernels: Mapping[str, Sequence[Op]]
    checks: Collection[Check]

    def cases(self, selection: Selection, names: list[str]) -> Iterator[tuple[Case, ToleranceEntry | None]]:
        for name, mode in product(names, self.suite.modes):
            kernel, tolerance = self.suite.kernels.get(name), self._tolerance(name, selection)
            lacks = self.abilities.lacks.get(mode, ())
            sparing = mode in self.abilities.slow_modes
            generated = [list(self._generated(op, kernel, selection, sparing=sparing)) for op in self._ops(name)]
            generated += [] if sparing else [list(self._further(each, kernel)) for each in generated if each]
            lacks = [*lacks, "strides"] if kernel and not kernel.layouts else lacks
            for case in chain.from_iterable(generated):
                # A kernel has the forms that its entry lists, whatever its framework has.
                if not (
                    ("strides" in lacks and is_strided(case) and case.values != GIVEN)
                    or (case.form in lacks and not kernel)
                ):
                    yield _in_mode(case, mode), tolerance
        for case, entry in self._listed(selection):
            yield from ((_in_mode(case, mode), entry) for mode in self.suite.modes)

    def _further(self, cases: Sequence[Case], kernel: Kernel | None) -> Iterator[Case]:
        huge = self.suite.huge if kernel is None or kernel.huge is None else kernel.huge
        defaults = self.abilities.defaults.get(cases[0].op.name, {})
        return further_cases(cases, defaults, huge=huge, own_shapes=bool(kernel and (kernel.shapes or kernel.examples)))

    def _listed(self, selection: Selection) -> Iterator[tuple[Case, ToleranceEntry | None]]:
        for literal in selection.cases if "accuracy" in self.checks else ():
            setting = Setting(tuple(map(np.shape, literal.inputs)), literal.keywords)
            for op in self._ops(literal.op):
                case = make_case(op, literal.dtype, setting, LITERAL, literal=tuple(literal.inputs))
                yield case, literal.tolerance or self._tolerance(literal.op, selection)
        for grid in selection.grids if "accuracy" in self.checks else ():
            for name in grid.ops:
                tolerance = grid.tolerance or self._tolerance(name, selection)
                yield from ((self._if_it_can_run(case), tolerance) for op in self._ops(name) for case in grid.cases(op))

    def _if_it_can_run(self, case: Case) -> Case:
        """A grid's case is never dropped, so that its table can be read against the report."""
        kernel = self.suite.kernels.get(case.op.name)
        if case.gradient and not self.abilities.gradients:
            return replace(case, unsupported="this framework has no gradients")
        if kernel and case.form not in ("plain", *kernel.forms):
            return replace(case, unsupported=f"the kernel does not list {case.form} under forms")
        if kernel and any(operand.scalar for operand in case.operands) and "scalar" not in kernel.forms:
            return replace(case, unsupported="the kernel does not list scalar under forms")
        return case

    def _ops(self, name: str) -> Sequence[Op]:
        return self.kernels[name] if name in self.kernels else [CATALOGUE[name]]

    def _tolerance(self, name: str, selection: Selection) -> ToleranceEntry | None:
        kernel = self.suite.kernels.get(name)
        return (kernel and kernel.tolerance) or selection.tolerance or self.suite.tolerance

    def _generated(self, op: Op, kernel: Kernel | None, selection: Selection, *, sparing: bool) -> Iterator[Case]:
        suite = self.suite
        named = (kernel and kernel.dtypes) or selection.dtypes or suite.dtypes
        chosen = [dtype for dtype in op.dtypes if dtype in (named or self.abilities.dtypes)]
        if op.example:
            chosen = list(op.dtypes)
        elif sparing and not named:
            chosen = [dtype for dtype in chosen if dtype in _WORTH_COMPILING] or chosen[:1]
        gradients = self.abilities.gradients and (
            suite.gradients if kernel is None or kernel.gradients is None else kernel.gradients
        )
        if op.name in self.abilities.without_axis and op.keywords.get("axis", 0) is None:
            op = _rows_as_draws(op)
        op = with_roots(op) if "accuracy" in self.checks else op
        forms = kernel.forms if kernel else () if sparing else (*FORMS, "operator")
        own_shapes = bool(kernel and (kernel.shapes or kernel.examples))
        classes = selection.input_classes if kernel is None or kernel.input_classes is None else kernel.input_classes
        tolerance = self._tolerance(op.name, selection)
        is_lossy = tolerance is not None and isinstance(tolerance.value, Sqnr)
        if classes is None and is_lossy:
            classes = [*ORDINARY_CLASSES, "zero_blocks"]
        for dtype in chosen if "accuracy" in self.checks else ():
            generate = (
                partial(few_signatures, leading=dtype == chosen[0], own_shapes=own_shapes)
                if sparing
                else partial(accuracy_cases, named=bool(named), own_shapes=own_shapes)
            )
            if op.signature:
                generate = partial(signature_cases, generate)
            for case in generate(op, dtype, forms, gradients=gradients, exhaustive=suite.exhaustive):
                if (classes is None or case.values in (*classes, GIVEN)) and not (is_lossy and _has_no_signal(case)):
                    yield case
        if "latency" in self.checks:
            for dtype in chosen if named else chosen[:1]:
                yield from (timed_signature_cases if op.signature else timed_cases)(
                    op,
                    dtype,
                    suite.latency.shapes,
                    gradients=gradients and suite.latency.gradients,
                    own_shapes=own_shapes,
                )


def _has_no_signal(case: Case) -> bool:
    """A ratio of signal to noise needs many different outputs. Repeated rows give few, and an empty sum gives zeros."""
    layouts = [case.upstream_layout, *(operand.layout for operand in case.operands)]
    is_repeated = case.values != GIVEN and any(layout.startswith("broadcast") for layout in layouts)
    return is_repeated or any(0 in shape for shape in case.shapes)


def _in_mode(case: Case, mode: str) -> Case:
    return case if mode == "eager" else replace(case, mode=mode)


def _rows_as_draws(op: Op) -> Op:
    """A kernel that only reduces whole arrays still meets every input class, one row to a call."""
    whole = [
        setting._replace(shapes=(setting.shapes[0][1:],), keywords={}, draws=POOLED_OUTPUTS)
        for setting in op.family.settings
        if setting.keywords == {"axis": -1} and setting.shapes[0][0] == POOLED_OUTPUTS
    ]
    return replace(op, family=replace(op.family, settings=[*whole, *op.family.settings]))
