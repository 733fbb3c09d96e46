"""Cases that are about how a kernel is called, and that are made from its plain ones."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from opgauge.calls.call import Keywords
from opgauge.calls.layouts import CONTIGUOUS
from opgauge.cases.case import GIVEN, Case
from opgauge.cases.patterns import applies
from opgauge.suite.hosts import HOST_SIZE
from opgauge.suite.huge import huge_cases

# An eps shows only where the variance is small.
_FOR_DEFAULTS = ("normal", "tiny")


def further_cases(cases: Sequence[Case], defaults: Keywords, *, huge: bool, unread: bool) -> Iterator[Case]:
    """`cases` are one op's, and `defaults` those of the kernel's own signature, in the base where there is one."""
    plain = [case for case in cases if _is_plain(case)]
    normal = [case for case in plain if case.values == "normal"] or [case for case in plain if case.values == GIVEN]
    if not normal or (normal[0].op.signature and normal[0].op.signature.random):
        return
    first = min(normal, key=lambda case: (case.dtype != normal[0].dtype, case.size > HOST_SIZE))
    if first.draws == 1:  # the second call must leave the first one's output alone
        yield replace(first, draws=2, options={"calls": 2})
    if first.op.signature and first.op.signature.untrusted:
        yield replace(first, draws=1, options={"calls": "repeated"})
    if unread and applies(with_nan := replace(first, draws=1, values="unread")):  # or else the search tries it
        yield with_nan
    # Every other case passes the reference's defaults, and so would not see the function's own change.
    own = {name: value for name, value in defaults.items() if _is_alike(value, first.op.keywords.get(name, ...))}
    if omitted := sorted(own.keys() - first.keywords.keys()):
        op = replace(first.op, keywords={**first.op.keywords, **own})
        alike = (
            each
            for each in plain
            if (each.dtype, each.shapes, each.keywords) == (first.dtype, first.shapes, first.keywords)
        )
        for case in (each for each in alike if each.values in _FOR_DEFAULTS):
            yield replace(case, op=op, options={"omitted": "+".join(omitted)})
    if huge:
        gradients = any(case.gradient and not case.timed for case in cases)
        yield from huge_cases(normal, gradients=gradients)


def _is_plain(case: Case) -> bool:
    contiguous = all(operand.layout == CONTIGUOUS and not operand.scalar for operand in case.operands)
    return contiguous and case.form == "plain" and not (case.gradient or case.timed or case.must_raise or case.options)


def _is_alike(own: object, references: object) -> bool:
    """A default of another type, such as None for "choose one", may mean what the reference does not know."""
    return type(own) is type(references) and isinstance(own, int | float | str)
