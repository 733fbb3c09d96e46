"""From hundreds of cases to what a person would say."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from opgauge.cases.case import CONTIGUOUS, Case
from opgauge.records import RANKS, Accuracy, CaseResult, Finding, Latency
from opgauge.units import format_quantity, format_seconds, format_ulp
from opgauge.verdicts.accuracy import masked_drift

_INPUTS = {
    "normal": "ordinary inputs",
    "ties": "small whole and half numbers",
    "near_one": "inputs near 1",
    "offset": "inputs with a large offset",
    "spread": "inputs of all magnitudes",
    "special": "special values",
    "constant": "constant rows",
    "dominant": "rows with one dominant term",
    "sparse": "rows with zeros",
    "hard": "inputs near a root, tail or edge",
    "one_nan": "a long row with one NaN",
    "sweep": "a sweep of the dtype",
    "limits": "the dtype's limits",
    "powers": "integers near powers of two",
    "literal": "a literal case",
}
_FORMS = {
    "out": "with out=",
    "inplace": "in place",
    "operator": "as an operator",
    "augmented": "as an in-place operator",
}


def accuracy_counts(result: CaseResult) -> bool:
    accuracy = result.accuracy
    return accuracy is not None and accuracy.verdict in ("regressed", "failed") and accuracy.known is None


def latency_counts(result: CaseResult) -> bool:
    latency = result.latency
    if latency is None:
        return False
    costs = (latency.first_call, latency.peak_memory)
    return latency.verdict == "slower" or any(cost and cost.verdict == "regressed" for cost in costs)


def group_findings(results: Sequence[CaseResult], cases: Mapping[str, Case]) -> list[Finding]:
    inaccurate: dict[str, list[tuple[Case, Accuracy]]] = defaultdict(list)
    slow: dict[str, list[tuple[Case, Latency]]] = defaultdict(list)
    for result in results:
        if result.accuracy and accuracy_counts(result):
            inaccurate[result.op].append((cases[result.id], result.accuracy))
        if result.latency and latency_counts(result):
            slow[result.op].append((cases[result.id], result.latency))
    return by_importance([*map(_accuracy_finding, inaccurate.values()), *map(_latency_finding, slow.values())])


def by_importance(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: (RANKS.index(finding.rank), finding.kind, finding.op))


def _accuracy_finding(members: list[tuple[Case, Accuracy]]) -> Finding:
    def telling(member: tuple[Case, Accuracy]) -> tuple[object, ...]:
        """The best rank first; within it the plainest call, which blames the least on circumstances."""
        case, accuracy = member
        head = accuracy.head
        return (
            RANKS.index(accuracy.rank or "ordinary"),
            len(_circumstances(case)),
            case.op.dtypes.index(case.dtype) if case.dtype in case.op.dtypes else 0,
            case.shapes != case.op.family.settings[0].shapes,
            not (head and head.wrong_kind),
            case.values != "normal",
            case.values != "large",
            -((head and head.rms_error) or 0),
        )

    members = sorted(members, key=telling)
    case, accuracy = members[0]
    where = " ".join([f"on {_INPUTS.get(case.values, f'{case.values} inputs')}", *_circumstances(case)])
    if (
        case.shapes != case.op.family.settings[0].shapes
        and case.literal is None
        and case.values != "sweep"
        and not case.gradient
    ):
        where += f" of shape {list(case.shapes[0])}"
    head, base = accuracy.head, accuracy.base
    symptom = (head and (head.symptom or format_ulp(head.max_error or 0))) or "no longer supported"
    before = f" (was {base.symptom or (format_ulp(base.max_error) if base.max_error else 'exact')})" if base else ""
    if head and base and head.fallback and not base.fallback and not head.symptom:
        symptom, before = "falls back", f" ({head.fallback})"
    elif head and base and head.wrong_kind <= base.wrong_kind and (masked := masked_drift(base, head)):
        symptom, before = f"usually {format_ulp(masked[1])}", f" (was {format_ulp(masked[0])})"
    return Finding(
        op=case.op.name,
        kind="accuracy",
        summary=f"{case.op.name} {case.dtype}: {symptom} {where}{before}",
        rank=accuracy.rank or "ordinary",
        cases=[member.id for member, _ in members],
    )


def _circumstances(case: Case) -> list[str]:
    notes = ["in the gradient"] if case.gradient else []
    first = case.op.family.settings[0].keywords
    keywords = ", ".join(f"{key}={value}" for key, value in case.keywords.items() if first.get(key, ...) != value)
    notes += [f"with {keywords}"] if keywords else []
    layouts = {operand.layout for operand in case.operands} - {CONTIGUOUS}
    notes += [f"as a {'strided' if each.startswith('step') else each} view" for each in sorted(layouts)]
    notes += [_FORMS[case.form]] if case.form in _FORMS else []
    notes += ["with a Python number"] if any(operand.scalar for operand in case.operands) else []
    return notes + ([f"in {case.mode} mode"] if case.mode != "eager" else [])


def _latency_finding(members: list[tuple[Case, Latency]]) -> Finding:
    members = sorted(members, key=lambda member: (member[1].verdict != "slower", -(member[1].ratio or 0)))
    case, latency = members[0]
    where = " ".join([f"at {'x'.join(map(str, case.shapes[0])) or '0d'}", *_circumstances(case)])
    first, memory = latency.first_call, latency.peak_memory
    if latency.verdict == "slower" and latency.base and latency.head:
        change = f"{latency.ratio:.2f}× slower"
        before = f"{format_seconds(latency.head.seconds)}, was {format_seconds(latency.base.seconds)}"
    elif first and first.verdict == "regressed":
        change, before = f"the first call takes {format_seconds(first.head)}", f"was {format_seconds(first.base or 0)}"
    else:
        assert memory is not None
        change = f"peak memory is {format_quantity(memory.head, 'B')}"
        before = f"was {format_quantity(memory.base or 0, 'B')}"
    return Finding(
        op=case.op.name,
        kind="latency",
        summary=f"{case.op.name} {case.dtype}: {change} {where} ({before})",
        rank="ordinary",
        cases=[member.id for member, _ in members],
    )
