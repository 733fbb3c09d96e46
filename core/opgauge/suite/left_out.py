"""Why an op has no case of some kind."""

from collections.abc import Collection, Iterator, Sequence

from opgauge import dtypes
from opgauge.cases.case import Case
from opgauge.records import Check, Gap
from opgauge.suite.model import Suite

NOT_ASKED = "not asked for"


def left_out(
    suite: Suite,
    checks: Collection[Check],
    cases: Sequence[Case],
    *,
    has_gradients: bool,
    filtered: bool,
    interpreter: str | None = None,
) -> Iterator[Gap]:
    """`cases` are all of one op's, and `filtered` says that the run was asked for only some."""
    kernel = suite.kernels.get(cases[0].op.name)
    otherwise = "no such case was selected" if filtered else "the suite's shapes, dtypes and input classes give no case"
    differentiable = any(case.op.has_gradient and case.dtype in dtypes.FLOATS for case in cases)
    if all(case.timed for case in cases):
        yield Gap(part="accuracy", reason=otherwise if "accuracy" in checks else NOT_ASKED)
    elif has_gradients and (reason := cases[0].op.no_gradient):
        yield Gap(part="gradients", reason=reason)
    elif differentiable and not any(case.gradient and not case.timed for case in cases):
        wanted = suite.gradients if kernel is None or kernel.gradients is None else kernel.gradients
        reason = otherwise if wanted else "the suite turns them off"
        yield Gap(part="gradients", reason=reason if has_gradients else f"{suite.framework} has none")
    for reason in dict.fromkeys(each for case in cases if not case.timed for each in case.op.unchecked):
        yield Gap(part="checks", reason=reason)
    if not any(case.timed for case in cases):
        reason = f"{interpreter} is never timed" if interpreter else otherwise
        yield Gap(part="timing", reason=reason if "latency" in checks else NOT_ASKED)
