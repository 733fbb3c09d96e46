"""From hundreds of cases to what a person would say."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from opgauge.cases.case import CONTIGUOUS, Case
from opgauge.metrics import METRICS, changed
from opgauge.records import RANKS, Accuracy, CaseResult, Finding
from opgauge.units import format_ulp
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
    return result.latency is not None and bool(changed(result, "latency", "worse"))


def group_findings(results: Sequence[CaseResult], cases: Mapping[str, Case]) -> list[Finding]:
    inaccurate: dict[str, list[tuple[Case, Accuracy]]] = defaultdict(list)
    slow: dict[str, list[tuple[Case, CaseResult]]] = defaultdict(list)
    for result in results:
        if result.accuracy and accuracy_counts(result):
            inaccurate[result.op].append((cases[result.id], result.accuracy))
        if latency_counts(result):
            slow[result.op].append((cases[result.id], result))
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


def _latency_finding(members: list[tuple[Case, CaseResult]]) -> Finding:
    def telling(member: tuple[Case, CaseResult]) -> tuple[int, float]:
        metric, figures = next(iter(changed(member[1], "latency", "worse").items()))
        return METRICS.index(metric), -(figures.ratio or figures.size[1])

    members = sorted(members, key=telling)
    case, result = members[0]
    where = " ".join([f"at {'x'.join(map(str, case.shapes[0])) or '0d'}", *_circumstances(case)])
    metric, figures = next(iter(changed(result, "latency", "worse").items()))
    change, before = metric.worded(figures)
    return Finding(
        op=case.op.name,
        kind="latency",
        summary=f"{case.op.name} {case.dtype}: {change} {where} ({before})",
        rank="ordinary",
        cases=[member.id for member, _ in members],
    )
