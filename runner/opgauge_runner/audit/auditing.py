"""Running wrong kernels through a suite's cases."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Literal

import numpy as np

from opgauge.cases.case import Case
from opgauge.cases.tolerances import Sqnr, Tolerance, Ulp
from opgauge.catalogue.definition import Op
from opgauge.dtypes import Array
from opgauge.errors import OpgaugeError
from opgauge.records import Record
from opgauge.reporting.text import Line
from opgauge.suite.generation import accuracy_cases
from opgauge.suite.signatures import ORDINARY_CLASSES, signature_cases
from opgauge.units import counted
from opgauge_runner.audit.validators import audit_validator
from opgauge_runner.audit.wrong_kernels import WrongKernel, wrong_kernels
from opgauge_runner.job_setup import Job, set_up
from opgauge_runner.probe.wire import Tensor
from opgauge_runner.probe_client.outcomes import Outcome, Trial
from opgauge_runner.progress import Progress, Repeating
from opgauge_runner.scoring.expectation import Expected, expect
from opgauge_runner.scoring.score import score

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
            if ops[name].validator and cases:
                caught, through, equivalent = audit_validator(setup.head, cases)
                results.append(OpAudit(op=name, caught=caught, through=through, equivalent=equivalent))
                continue
            kinds = {case.dtype for case in plan.cases.values() if case.op.name == name}
            kernel = plan.suite.kernels.get(name)
            wanted = plan.suite.gradients if kernel is None or kernel.gradients is None else kernel.gradients
            gradients = setup.head.abilities.gradients and wanted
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
        kernels, ((Trial.of(case, 0, flushes=flushes), tolerances[case.id]) for case in _cheapest_first(cases)), flushes
    )
    # A survivor is wrong if other inputs show it to differ from the reference by more than rounding does.
    survivors = {name: kernel for name, kernel in kernels.items() if name not in caught}
    forms = {case.form for case in cases} & {"out", "inplace"}
    generate = partial(signature_cases, accuracy_cases) if op.signature else accuracy_cases
    # An example that is kept as given may be all that hides a fault.
    free = replace(op, classes=op.classes or ORDINARY_CLASSES) if op.example else op
    usual = [
        case for dtype in sorted(kinds) for case in generate(free, dtype, forms, gradients=gradients, exhaustive=False)
    ]
    witnesses = (
        (Trial.of(case, _WITNESS_SEED, flushes=flushes), Ulp(2 if op.conditioned else 0.5))
        for case in _cheapest_first(usual)
        if _size(case) < _LARGEST_WITNESS or op.signature
    )
    wrong = _first_failures(survivors, witnesses, flushes)
    return OpAudit(
        op=op.name,
        caught=caught,
        through=[name for name in survivors if name in wrong],
        equivalent=[name for name in survivors if name not in wrong],
    )


def _size(case: Case) -> int:
    return case.draws * sum(int(np.prod(shape)) for shape in case.shapes)


def _cheapest_first(cases: Sequence[Case]) -> list[Case]:
    return sorted(
        (case for case in cases if not (case.must_raise or case.unsupported)),
        key=lambda case: _size(case) > _LARGEST_WITNESS,
    )


def _first_failures(
    kernels: Mapping[str, WrongKernel], trials: Iterable[tuple[Trial, Tolerance]], flushes: bool
) -> dict[str, str]:
    failures: dict[str, str] = {}
    for trial, tolerance in trials if kernels else ():
        expected: list[Expected] = []

        def right(trial: Trial = trial, expected: list[Expected] = expected) -> list[Array]:
            # Costly, and most wrong kernels are right on most cases without looking.
            expected[:] = expected or expect(trial.case, trial.inputs, flushes=flushes)
            return [each.values for each in expected]

        for name, kernel in kernels.items():
            try:
                with np.errstate(all="ignore"):
                    outputs = None if name in failures else kernel(trial, right)
                is_judged = outputs is not None and bool(right())
            except OpgaugeError:
                break  # a case with no right value catches nothing
            if outputs is not None and is_judged:
                tensors = [
                    Tensor(each.dtype, each.stored(output)) for output, each in zip(outputs, expected, strict=False)
                ]
                if not score(trial, Outcome(tensors), expected, tolerance).within_tolerance:
                    failures[name] = trial.case.id
        if len(failures) == len(kernels):
            break
    return failures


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
