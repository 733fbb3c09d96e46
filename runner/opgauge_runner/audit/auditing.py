"""Running wrong kernels through a suite's cases."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import groupby
from typing import Literal

import numpy as np

from opgauge import dtypes
from opgauge.calls.results import Results, Tensor
from opgauge.cases.case import Case
from opgauge.cases.op import Op
from opgauge.cases.tolerances import Sqnr, Tolerance, Ulp
from opgauge.cases.trial import Trial
from opgauge.errors import OpgaugeError
from opgauge.numerics.errors import Expected
from opgauge.numerics.formats import Array
from opgauge.records import Record
from opgauge.reporting.text import Line
from opgauge.scoring.score import scores_of
from opgauge.suite.generation import accuracy_cases
from opgauge.suite.hosts import hosted, hosts_of
from opgauge.units import counted
from opgauge_runner.audit.validators import audit_validator
from opgauge_runner.audit.wrong_kernels import WrongKernel, wrong_kernels
from opgauge_runner.job_setup import Job, set_up
from opgauge_runner.oracles.several_answers import Distribution, Validator
from opgauge_runner.progress import Progress, Repeating

_WITNESS_SEED = 7919
_LARGEST_WITNESS = 100_000
_NO_FAULT_IF_LOSSY = ("lower precision", "NaN read as 0", "subnormals flushed")


class OpAudit(Record):
    op: str
    caught: dict[str, str]  # by wrong kernel, the first case that fails it
    through: list[str]
    equivalent: list[str]  # no fault for this op and these dtypes, as identity is none for `positive`


class Audit(Record):
    verdict: Literal["passed", "failed"]
    ops: list[OpAudit]


def audit_suite(job: Job, progress: Progress) -> Audit:
    with set_up(job, Repeating(progress)) as setup:
        plan = setup.plan
        # A case whose failure is excused catches nothing.
        groups = {
            name: [case for case in cases if not plan.known_reason(case.id)]
            for name, cases in groupby(
                sorted(plan.cases.values(), key=lambda case: case.op.name), lambda case: case.op.name
            )
        }
        if not groups:
            raise OpgaugeError("the suite has no accuracy case to audit")
        ops = {case.op.name: case.op for case in plan.cases.values()}
        results = []
        for done, (name, cases) in enumerate(groups.items()):
            progress("Auditing", done, len(groups))
            if isinstance(ops[name].oracle, Validator) and cases:
                caught, through, equivalent = audit_validator(setup.head, cases)
                results.append(OpAudit(op=name, caught=caught, through=through, equivalent=equivalent))
                continue
            kinds = {case.dtype for case in plan.cases.values() if case.op.name == name}
            kernel = plan.suite.kernels.get(name)
            wanted = plan.suite.gradients if kernel is None or kernel.gradients is None else kernel.gradients
            gradients = bool(setup.head.abilities.gradients and wanted)
            settings = {"flushes": plan.suite.flushes_subnormals, "layouts": kernel is None or kernel.layouts}
            results.append(audit_op(ops[name], kinds, cases, plan.tolerances, gradients=gradients, **settings))
    return Audit(verdict="failed" if any(result.through for result in results) else "passed", ops=results)


def audit_op(
    op: Op,
    kinds: Iterable[str],
    cases: Sequence[Case],
    tolerances: Mapping[str, Tolerance],
    *,
    gradients: bool,
    flushes: bool = False,
    layouts: bool = True,
) -> OpAudit:
    kernels = wrong_kernels(op)
    if not layouts:
        del kernels["strides ignored"]  # the kernel says that it takes contiguous arrays alone
    if (op.signature and op.signature.random) or any(isinstance(tolerances[case.id], Sqnr) for case in cases):
        kernels = {name: kernel for name, kernel in kernels.items() if name not in _NO_FAULT_IF_LOSSY}
    caught = _first_failures(
        kernels, ((Trial.of(case, 0, flushes=flushes), tolerances[case.id]) for case in _cheapest_first(cases))
    )
    # A survivor is wrong if other inputs show it to differ from the reference by more than rounding does.
    survivors = {name: kernel for name, kernel in kernels.items() if name not in caught}
    forms = {case.form for case in cases} & {"out", "inplace"}
    free = hosted(op, hosts_of(op, op.dtypes[0]), op.dtypes[0]) if op.listed else op
    usual = [
        case
        for dtype in sorted(kinds)
        for case in accuracy_cases(free, dtype, forms, gradients=gradients, exhaustive=False)
    ]
    witnesses = (
        (Trial.of(case, _WITNESS_SEED, flushes=flushes), Ulp(2 if op.oracle.bound.conditioned else 0.5))
        for case in _cheapest_first(usual)
        if case.size < _LARGEST_WITNESS or op.listed
    )
    wrong = _first_failures(survivors, witnesses)
    return OpAudit(
        op=op.name,
        caught=caught,
        through=[name for name in survivors if name in wrong],
        equivalent=[name for name in survivors if name not in wrong],
    )


def _cheapest_first(cases: Sequence[Case]) -> list[Case]:
    return sorted(
        (
            case
            for case in cases
            if not (case.must_raise or case.unsupported or (case.gradient and not case.op.oracle.has_values))
        ),
        key=lambda case: case.size > _LARGEST_WITNESS,
    )


def _first_failures(kernels: Mapping[str, WrongKernel], trials: Iterable[tuple[Trial, Tolerance]]) -> dict[str, str]:
    failures: dict[str, str] = {}
    for trial, tolerance in trials if kernels else ():
        # Costly, and most wrong kernels are right on most cases without looking.
        expected = cache(partial(_expected, trial))

        def right(expected: Callable[[], dict[str, Expected]] = expected) -> list[Array]:
            return [each.values for each in expected().values()]

        for name, kernel in kernels.items():
            try:
                with np.errstate(all="ignore"):
                    outputs = None if name in failures else kernel(trial, right)
                if outputs is None or not right():
                    continue
                pairs = zip(expected().items(), outputs, strict=False)
                results = Results({own: Tensor.of(dtypes.rounded(output, each.dtype)) for (own, each), output in pairs})
                scores = scores_of(trial, results, expected(), tolerance)
            except OpgaugeError:
                break  # a case with no right value catches nothing
            if not all(each.within_tolerance for each in scores.values()):
                failures[name] = trial.case.id
        if len(failures) == len(kernels):
            break
    return failures


def _expected(trial: Trial) -> dict[str, Expected]:
    """Of a random op, its baseline's own draws."""
    oracle = trial.case.op.oracle
    if not isinstance(oracle, Distribution):
        return dict(oracle.with_jumps(trial, oracle.expected(trial)))
    draws = {name: (each.dtype, each.numbers()) for name, each in oracle.samples(trial).arrays.items()}
    return {name: Expected(dtype, values, np.ones(()), np.ones((), bool)) for name, (dtype, values) in draws.items()}


def audit_lines(audit: Audit) -> Iterator[Line]:
    blind = [each for each in audit.ops if each.through]
    caught = sum(len(each.caught) for each in audit.ops)
    if not blind:
        yield Line(
            f"PASSED  the suite's cases catch all {caught:,} wrong kernels of {counted(len(audit.ops), 'op')}",
            "bold green",
        )
        return
    through = sum(len(each.through) for each in blind)
    yield Line(f"FAILED  {through:,} of {caught + through:,} wrong kernels get through", "bold red")
    for each in blind:
        yield Line(f"  {each.op}: {'; '.join(each.through)}")
