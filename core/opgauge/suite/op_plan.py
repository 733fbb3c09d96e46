"""What a suite asks of one op, and the cases that this stands for."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product

from opgauge import dtypes
from opgauge.calls.call import Keywords, Shapes
from opgauge.cases.case import GIVEN, Case, make_case
from opgauge.cases.inputs import NUDGES
from opgauge.cases.op import Op
from opgauge.cases.tolerances import Sqnr, Tolerance
from opgauge.cases.variations import is_strided, with_gradient
from opgauge.catalogue.definition import Setting
from opgauge.records import Check
from opgauge.suite.fields import FORMS
from opgauge.suite.further_cases import further_cases
from opgauge.suite.generation import accuracy_cases, few_signatures, timed_cases
from opgauge.suite.hosts import hosted, hosts_of, pooled_draws
from opgauge.suite.huge import is_huge
from opgauge.suite.invariant_cases import invariant_cases
from opgauge.suite.model import Selection, Suite
from opgauge.thresholds import THRESHOLDS

_WORTH_COMPILING = ("float32", "bfloat16", "float16")
# For lossy and random ops and for validators, which say nothing of extreme inputs.
ORDINARY_CLASSES = ("normal", "positive", "negative")


@dataclass(frozen=True)
class Abilities:
    """What the framework and the code under test can do, as a probe reports it."""

    dtypes: Collection[str]  # those that are tried unless the suite names others
    gradients: bool
    without_axis: Collection[str] = ()  # kernels that take no `axis`
    lacks: Mapping[str, Collection[str]] = field(default_factory=dict)  # by mode: "strides", "gradients", forms
    slow_modes: Collection[str] = ()  # where each shape, layout and set of keywords costs seconds of compiling
    defaults: Mapping[str, Keywords] = field(default_factory=dict)  # of each kernel's own signature


class OpPlan:
    def __init__(
        self, op: Op, suite: Suite, selection: Selection, abilities: Abilities, *, varied: bool = True
    ) -> None:
        """An op that is not `varied` leaves that to another example of its kernel, unless it has its own path."""
        self._suite, self._abilities, self._is_varied = suite, abilities, varied
        self._kernel = kernel = suite.kernels.get(op.name)
        self.op = _rows_as_draws(op) if op.name in abilities.without_axis and op.keywords.get("axis", 0) is None else op
        self.op = replace(self.op, tf32=True) if suite.tf32 else self.op
        self._named = (kernel and kernel.dtypes) or selection.dtypes or suite.dtypes
        self._has_example = any(role.example is not None for role in op.arguments)
        self.dtypes = [each for each in op.dtypes if self._has_example or each in (self._named or abilities.dtypes)]
        wanted = suite.gradients if kernel is None or kernel.gradients is None else kernel.gradients
        self.gradients = bool(abilities.gradients and wanted and op.has_gradient)
        entry = (kernel and kernel.tolerance) or selection.tolerance or suite.tolerance
        self.tolerance: Tolerance = entry.value if entry else "default"
        self._classes = (
            selection.input_classes if kernel is None or kernel.input_classes is None else kernel.input_classes
        )
        # Only a base can vouch for these: a lossy kernel with a static scale saturates by design.
        self.compared_classes: list[str] = []
        if self._classes is None and isinstance(self.tolerance, Sqnr):
            self._classes, self.compared_classes = [*ORDINARY_CLASSES, "zero_blocks"], ["large"]
        self.search_seconds = suite.search_seconds(kernel) if kernel else 0

    def cases(self, checks: Collection[Check]) -> Iterator[Case]:
        for mode in self._suite.modes:
            sparing = mode in self._abilities.slow_modes
            chosen = self.dtypes
            if sparing and not (self._named or self._has_example):
                chosen = [dtype for dtype in chosen if dtype in _WORTH_COMPILING] or chosen[:1]
            cases: list[Case] = []
            if "accuracy" in checks and chosen:
                cases += self._listed(chosen)
                cases += self._generated(self.hosts(chosen[0], resizes=not sparing), chosen, sparing=sparing)
            if "latency" in checks:
                latency = self._suite.latency
                for dtype in chosen if self._named else chosen[:1]:
                    cases += timed_cases(self.op, dtype, latency.shapes, gradients=self.gradients and latency.gradients)
            cases = [case for case in cases if self.admits(case, mode)]
            cases += [] if sparing else self._further(cases)
            yield from (self._marked(case, mode) for case in cases)

    def hosts(self, dtype: str, *, resizes: bool = True) -> list[Shapes]:
        """The shapes at which values and layouts are varied."""
        return hosts_of(self.op, dtype, resizes=resizes) if self._is_varied and self.has_variations else []

    @property
    def has_variations(self) -> bool:
        return self._classes != [] or not self._has_example

    def varied_at(self, shapes: Shapes) -> list[Case]:
        """The variations at one more size, for a listed call that takes a path of its own."""
        cases = self._generated([shapes], self.dtypes, sparing=False) if self.has_variations else ()
        return [
            self._marked(case, "eager") for case in cases if self.admits(case, "eager") and case.shapes[0] == shapes[0]
        ]

    def admits(self, case: Case, mode: str = "eager") -> bool:
        kernel, lacks = self._kernel, self._abilities.lacks.get(mode, ())
        if is_strided(case) and case.values != GIVEN and ("strides" in lacks or (kernel and not kernel.layouts)):
            return False
        if case.gradient and "gradients" in lacks:
            return False
        if case.timed:
            return True
        if isinstance(self.tolerance, Sqnr) and _has_no_signal(case):
            return False
        if case.gradient and self.op.signature and self.op.signature.random and not _is_nudged(case):
            return False
        # A kernel has the forms that its entry lists, whatever its framework has.
        searched = ["normal"] * self.has_variations + self.compared_classes if case.origin == "searched" else []
        is_wanted = self._classes is None or case.values in (*self._classes, GIVEN, *searched)
        return is_wanted and (kernel is not None or case.form not in lacks)

    def _listed(self, chosen: Sequence[str]) -> Iterator[Case]:
        """Each listed size once for each dtype, direction and listed set of keywords."""
        op, values = self.op, GIVEN if self._has_example else "normal"
        variants = op.variants if self._kernel and self._kernel.keywords else ()
        for dtype, shapes, keywords in product(
            chosen, sorted(op.listed, key=lambda each: sum(map(math.prod, each))), [{}, *variants]
        ):
            draws = 1 if self._has_example else pooled_draws(op, dtype, shapes)
            case = make_case(op, dtype, Setting(shapes, keywords, draws=draws), values)
            yield case
            if self.gradients and dtype in dtypes.FLOATS and (backward := with_gradient(case)).gradient:
                yield backward

    def _generated(self, hosts: Sequence[Shapes], chosen: Sequence[str], *, sparing: bool) -> Iterator[Case]:
        if self.op.listed and not hosts:
            return
        op = hosted(self.op, hosts, chosen[0]) if hosts else self.op
        forms = self._kernel.forms if self._kernel else () if sparing else (*FORMS, "operator")
        settings = {"gradients": self.gradients, "exhaustive": self._suite.exhaustive}
        for dtype in chosen:
            if sparing:
                yield from few_signatures(op, dtype, forms, leading=dtype == chosen[0], **settings)
            else:
                yield from accuracy_cases(op, dtype, forms, named=bool(self._named), **settings)

    def _further(self, cases: Sequence[Case]) -> list[Case]:
        kernel = self._kernel
        huge = self._suite.huge if kernel is None or kernel.huge is None else kernel.huge
        defaults, is_searched = self._abilities.defaults.get(self.op.name, {}), bool(self.search_seconds or not kernel)
        found = further_cases(cases, defaults, huge=huge, unread=not is_searched and self.op.oracle.has_values)
        invariants = invariant_cases(cases, kernel.invariants) if kernel and kernel.invariants else ()
        return [*(each for each in found if each.values != "unread" or self.admits(each)), *invariants]

    def _marked(self, case: Case, mode: str) -> Case:
        op, origin = self.op, case.origin
        arrays = [each.shape for each in case.operands[: len(op.arguments)] if not each.scalar]
        is_own_size = any(shapes[0] == arrays[0] and set(arrays) <= {*shapes, ()} for shapes in op.listed if arrays)
        if op.listed and not (is_own_size or case.timed or is_huge(case)):
            origin = "moved"
        elif mode == "eager" and self._is_asked_for(case):
            origin = "listed"
        return case if (mode, origin) == (case.mode, case.origin) else replace(case, mode=mode, origin=origin)

    def _is_asked_for(self, case: Case) -> bool:
        op, kernel = self.op, self._kernel
        if kernel is None or case.values not in ("normal", GIVEN) or case.timed or case.options or case.must_raise:
            return False
        first = (op.family.gradients if case.gradient else op.family.settings)[:1]
        shapes = op.listed or [each.shapes for each in first]
        keywords = [{}, *kernel.keywords] if op.listed else [each.keywords for each in first]
        is_given = case.values == GIVEN and all(
            role.example is None or role.example.dtype.name == each.dtype
            for role, each in zip(op.arguments, case.operands, strict=False)
        )
        says_gradients = (
            "gradients" in self._suite.model_fields_set if kernel.gradients is None else kernel.gradients is True
        )
        return (
            case.argument_shapes in shapes
            and case.keywords in keywords
            and (case.values == GIVEN or not (self._has_example or is_strided(case)))
            and (is_given or bool(self._named))
            and (not case.gradient or (says_gradients and case.gradient == with_gradient(case).gradient))
        )


def _is_nudged(case: Case) -> bool:
    """A random op's gradient is held to its own outputs at nudged inputs, which takes many calls and plain values."""
    return case.draws == 1 + 2 * NUDGES * len(case.gradient) and case.values == "normal" and not is_strided(case)


def _has_no_signal(case: Case) -> bool:
    """A ratio of signal to noise needs many different outputs. Repeated rows give few, and an empty sum gives zeros."""
    used = [case.upstream_layout, *(operand.layout for operand in case.operands)]
    is_repeated = case.values != GIVEN and any(layout.startswith("broadcast") for layout in used)
    return is_repeated or any(0 in shape for shape in case.shapes)


def _rows_as_draws(op: Op) -> Op:
    """A kernel that only reduces whole arrays still meets every input class, one row to a call."""
    count = THRESHOLDS.statistical_outputs
    rows = [
        setting._replace(shapes=(setting.shapes[0][1:],), keywords={}, draws=count)
        for setting in op.family.settings
        if setting.keywords == {"axis": -1} and setting.shapes[0][0] == count
    ]
    return replace(op, family=replace(op.family, settings=[*rows, *op.family.settings]))
