"""From hundreds of cases to what a person would say."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from opgauge.layer_names import LayerCase, layers_in_words
from opgauge.metrics import COMPILATIONS, METRICS, SIGNAL_TO_NOISE, Figures, changed, has_size
from opgauge.records import RANKS, Accuracy, CaseResult, Finding
from opgauge.units import format_ulp
from opgauge.verdicts.rules import masked_drift
from opgauge.verdicts.scores import CaseInfo


def accuracy_counts(result: CaseResult) -> bool:
    accuracy = result.accuracy
    return accuracy is not None and accuracy.verdict in ("regressed", "failed") and accuracy.known is None


def latency_counts(result: CaseResult) -> bool:
    return result.latency is not None and bool(changed(result, "latency", "worse"))


def group_findings(results: Sequence[CaseResult], cases: Mapping[str, CaseInfo]) -> list[Finding]:
    inaccurate: dict[str, list[tuple[CaseInfo, Accuracy]]] = defaultdict(list)
    slow: dict[str, list[tuple[CaseInfo, CaseResult]]] = defaultdict(list)
    for result in results:
        if result.accuracy and accuracy_counts(result):
            inaccurate[result.op].append((cases[result.id], result.accuracy))
        if latency_counts(result):
            slow[result.op].append((cases[result.id], result))
    return by_importance([*map(_accuracy_finding, inaccurate.values()), *map(_latency_finding, slow.values())])


def by_importance(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: (RANKS.index(finding.rank), finding.kind, finding.op))


def _accuracy_finding(members: list[tuple[CaseInfo, Accuracy]]) -> Finding:
    def telling(member: tuple[CaseInfo, Accuracy]) -> tuple[object, ...]:
        case, accuracy = member
        head = accuracy.head
        rank = RANKS.index(accuracy.rank or "ordinary")
        return (
            rank,
            accuracy.rule == "damage",
            case.complexity,
            not (head and head.wrong_kind),
            case.rarity,
            -((head and head.rms_error) or 0),
        )

    members = sorted(members, key=telling)
    # What a search has explained is the whole of it: it stops where a listed call is wrong.
    members.sort(key=lambda member: not member[0].depends_on)
    case, accuracy = members[0]
    symptom, before = _change(accuracy)
    sometimes = "on some calls only" if accuracy.head and accuracy.head.intermittent else ""
    layers = [*dict.fromkeys(each.layer for member, _ in members if (each := LayerCase.of(member.id)))]
    result = "the gradient" if case.kind == "gradients" and not (accuracy.result or layers) else accuracy.result
    where = " ".join(filter(None, [case.where, f"in {result}" * (result not in (None, "out")), case.how]))
    where = f"in {layers_in_words(layers)}{', ' * bool(where)}{where}" if layers else where
    words = [f"{case.op} {case.dtype}".strip() + ":", symptom, where, sometimes, before and f"({before})"]
    return Finding(
        op=case.op,
        kind="accuracy",
        summary="; ".join(filter(None, [" ".join(filter(None, words)), case.depends_on])),
        depends_on=case.depends_on,
        limit=case.limit if accuracy.verdict == "failed" else "",
        rank=min((each.rank or "ordinary" for _, each in members), key=RANKS.index),
        cases=[member.id for member, _ in members],
        layers=layers,
    )


def _change(accuracy: Accuracy) -> tuple[str, str]:
    """What the head does, and what there was before."""
    base, head = accuracy.base, accuracy.head
    if base and head and base.sqnr is not None and head.sqnr is not None and has_size(head.fault):
        return SIGNAL_TO_NOISE.worded(Figures(base.sqnr, head.sqnr, "worse", (0, 0)))
    symptom = (head.symptom or format_ulp(head.max_error or 0)) if head else "no longer supported"
    if base is None:
        return symptom, ""
    if head and not head.symptom:
        if accuracy.rule == "falls_back" and head.fallback:
            return "falls back", head.fallback
        if accuracy.rule == "wrapped":
            return "a result wrapped in a list or tuple", "was a bare array"
        if accuracy.rule == "bias":
            return f"a bias of {head.bias:+.2f} ULP, as from truncation,", f"was {base.bias or 0:+.2f}"
    if head and accuracy.rule == "masked_drift" and (masked := masked_drift(base, head)):
        return f"usually {format_ulp(masked[1])}", f"was {format_ulp(masked[0])}"
    if base.max_error is None and not base.fault:
        return symptom, "passed before"
    return symptom, f"was {base.symptom or (format_ulp(base.max_error) if base.max_error else 'exact')}"


def _latency_finding(members: list[tuple[CaseInfo, CaseResult]]) -> Finding:
    def telling(member: tuple[CaseInfo, CaseResult]) -> tuple[int, bool, float]:
        metric, figures = next(iter(changed(member[1], "latency", "worse").items()))
        return METRICS.index(metric), member[0].is_searched, -(figures.ratio or figures.size[1])

    members = sorted(members, key=telling)
    case, result = members[0]
    metric, figures = next(iter(changed(result, "latency", "worse").items()))
    change, before = metric.worded(figures)
    of_models = (each.latency for _, each in members if each.latency and each.latency.layers)
    layers = [*dict.fromkeys(cause.name for latency in of_models for cause in latency.causes)]
    where = "" if metric is COMPILATIONS else " ".join(filter(None, [case.where, case.how]))
    where = f"{where}, in {layers_in_words(layers)}" if layers else where
    return Finding(
        op=case.op,
        kind="latency",
        summary="; ".join(
            filter(None, [f"{case.op} {case.dtype}: {f'{change} {where}'.strip()} ({before})", case.depends_on])
        ),
        depends_on=case.depends_on,
        rank="ordinary",
        cases=[member.id for member, _ in members],
        layers=layers,
    )
