"""From a suite to its cases."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import translate
from functools import cache, cached_property, partial
from itertools import chain, product

import numpy as np

from opgauge.cases import input_classes
from opgauge.cases.case import LITERAL, Case, make_case
from opgauge.cases.op import Op, kind_of
from opgauge.cases.tolerances import Tolerance
from opgauge.catalogue.definition import Setting
from opgauge.catalogue.ops import CATALOGUE
from opgauge.errors import OpgaugeError
from opgauge.oracles.catalogue import framework_op
from opgauge.records import Check
from opgauge.suite.grids import MAX_CASES
from opgauge.suite.model import Kernel, Selection, Suite
from opgauge.suite.op_plan import Abilities, OpPlan
from opgauge.suite.reading import read_builtin
from opgauge.suite.sections import ToleranceEntry

_OTHER_WORDS_IN_IDS = (
    "bfloat16 uint8 complex64 bool scalar timed-sorted contiguous transposed fused step unaligned swap fortran "
    "channels_last broadcast inplace out-resized operator augmented upstream grad parameters raises compiled"
)


@dataclass
class Plan:
    suite: Suite
    cases: dict[str, Case] = field(default_factory=dict)
    tolerances: dict[str, Tolerance] = field(default_factory=dict)
    caseless: dict[str, str] = field(default_factory=dict)  # the kernels of which no case can be made, with why
    ops: dict[str, list[OpPlan]] = field(default_factory=dict)  # of each kernel
    dropped: set[str] = field(default_factory=set)  # cases that only the base's suite has

    def keep_ops(self, names: Collection[str]) -> None:
        self.cases = {case_id: case for case_id, case in self.cases.items() if case.op.name in names}
        self.tolerances = {case_id: self.tolerances[case_id] for case_id in self.cases}
        self.dropped &= self.cases.keys()
        self.ops = {name: plans for name, plans in self.ops.items() if name in names}
        self.caseless = {name: reason for name, reason in self.caseless.items() if name in names}

    def with_those_of(self, base: "Plan", gone: Collection[str]) -> "Plan":
        """With the base's cases too, but for the `gone` kernels', so that a commit cannot drop what it breaks."""
        kept = {
            case_id: case
            for case_id, case in base.cases.items()
            if case_id not in self.cases and not case.timed and case.op.name not in (*gone, *self.caseless)
        }
        tolerances = self.tolerances | {case_id: base.tolerances[case_id] for case_id in kept}
        return replace(self, cases=self.cases | kept, tolerances=tolerances, dropped=set(kept))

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
    ops_of: Callable[[str], Sequence[Op]],
    checks: Collection[Check],
    wanted: Callable[[str], bool] = lambda case_id: True,
) -> Plan:
    """`ops_of` gives the ops that a kernel stands for."""
    plan = Plan(suite)
    kernels: dict[str, Sequence[Op]] = {}
    for name in suite.kernels:
        try:
            kernels[name] = ops_of(name)
        except OpgaugeError as error:  # a broken oracle costs only its own op
            kernels[name], plan.caseless[name] = (), str(error)
    plan.ops = {name: _op_plans(ops, suite, abilities) for name, ops in kernels.items()}

    def plans(name: str, selection: Selection) -> Sequence[OpPlan]:
        if name in kernels and selection is suite:
            return plan.ops[name]
        return [
            OpPlan(op, suite, selection, abilities)
            for op in (kernels[name] if name in kernels else [framework_op(name)])
        ]

    unseen = set(kernels)
    everything = suite.ops is None and not (
        suite.kernels or suite.models or suite.include or suite.grids or suite.pytest
    )
    selections: list[tuple[Selection, list[str]]] = [
        (suite, [*kernels, *(CATALOGUE if everything else suite.ops or ())])
    ]
    for selection, names in [*selections, *((builtin, builtin.ops or []) for builtin in _included(suite))]:
        generated = (
            (case, each.tolerance) for name in names for each in plans(name, selection) for case in each.cases(checks)
        )
        written = (
            _written_out(suite, selection, abilities, partial(plans, selection=selection))
            if "accuracy" in checks
            else ()
        )
        for case, tolerance in chain(generated, written):
            unseen.discard(case.op.name)
            if case.id not in plan.cases and wanted(case.id):
                plan.cases[case.id], plan.tolerances[case.id] = case, tolerance
            if len(plan.cases) > MAX_CASES:
                raise OpgaugeError(f"a suite may have at most {MAX_CASES:,} cases; name fewer ops or dtypes")
    no_case = "the suite's dtypes and input classes leave it no case"
    plan.caseless = dict.fromkeys(sorted(unseen), no_case) | plan.caseless
    return plan


def _op_plans(ops: Sequence[Op], suite: Suite, abilities: Abilities) -> list[OpPlan]:
    """Of the examples that differ by their sizes alone, the smallest two are varied."""
    alike: dict[object, list[Op]] = defaultdict(list)
    for op in sorted(ops, key=lambda op: sum(math.prod(shape) for shapes in op.listed for shape in shapes)):
        alike[kind_of(op)].append(op)
    return [OpPlan(op, suite, suite, abilities, varied=op in alike[kind_of(op)][:2]) for op in ops]


def _included(selection: Selection) -> Iterator[Selection]:
    for builtin in map(read_builtin, selection.include):
        yield from _included(builtin)
        yield builtin


def _written_out(
    suite: Suite, selection: Selection, abilities: Abilities, plans: Callable[[str], Sequence[OpPlan]]
) -> Iterator[tuple[Case, Tolerance]]:
    """The cases under `cases` and `grids`."""
    found: list[tuple[Case, ToleranceEntry | None, OpPlan]] = []
    for literal in selection.cases:
        setting = Setting(tuple(map(np.shape, literal.inputs)), literal.keywords)
        for each in plans(literal.op):
            case = make_case(each.op, literal.dtype, setting, LITERAL, literal=tuple(literal.inputs))
            found.append((case, literal.tolerance, each))
    for grid in selection.grids:
        for each in chain.from_iterable(map(plans, grid.ops)):
            found += [(_if_it_can_run(case, suite, abilities), grid.tolerance, each) for case in grid.cases(each.op)]
    for (case, entry, each), mode in product(found, suite.modes):
        yield replace(case, mode=mode), entry.value if entry else each.tolerance


def _if_it_can_run(case: Case, suite: Suite, abilities: Abilities) -> Case:
    """A grid's case is never dropped, so that its table can be read against the report."""
    kernel = suite.kernels.get(case.op.name)
    if case.gradient and not abilities.gradients:
        return replace(case, unsupported="this framework has no gradients")
    if kernel and case.form not in ("plain", *kernel.forms):
        return replace(case, unsupported=f"the kernel does not list {case.form} under forms")
    if kernel and any(operand.scalar for operand in case.operands) and "scalar" not in kernel.forms:
        return replace(case, unsupported="the kernel does not list scalar under forms")
    return case
