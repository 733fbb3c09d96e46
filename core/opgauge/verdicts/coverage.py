"""What was checked of each op, and what was left out and why."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from opgauge.records import CaseResult, Coverage, Gap, Part
from opgauge.verdicts.scores import CaseInfo

_NOT_JUDGED = ("unjudged", "unsupported", "removed")
_REASON_LENGTH = 300


def coverage_of(
    op: str, results: Sequence[CaseResult], cases: Mapping[str, CaseInfo], left_out: Sequence[Gap], *, required: bool
) -> Coverage:
    """`left_out` is what the op has no case for. A `required` op fails the run if nothing of it was judged."""
    judged = Counter(cases[each.id].kind for each in results if each.accuracy and _is_judged(each))
    gaps = [*_gaps(results), *left_out]
    return Coverage(
        op=op,
        forward=judged["forward"],
        gradients=judged["gradients"],
        timed=sum(bool(each.latency and each.latency.head) for each in results),
        unjudged=sum(bool(each.accuracy and each.accuracy.verdict == "unjudged") for each in results),
        reason="; ".join(map(str, gaps)),
        gaps=gaps,
        missing=required and not _shows_anything(results, cases),
    )


def _is_judged(result: CaseResult) -> bool:
    if result.accuracy is None:
        return bool(result.latency and result.latency.head)
    return result.accuracy.verdict not in _NOT_JUDGED


def _is_void(result: CaseResult) -> bool:
    """An empty output, or a call that must raise, is right in many a broken kernel."""
    accuracy = result.accuracy
    head = accuracy and accuracy.head
    return bool((accuracy and accuracy.verdict == "removed") or (head and not head.fault and not head.outputs))


def _shows_anything(results: Sequence[CaseResult], cases: Mapping[str, CaseInfo]) -> bool:
    """By its outputs on ordinary inputs, where it has such cases: a broken kernel may well be right on infinities."""
    telling = [each for each in results if not _is_void(each)]
    scored = [each for each in telling if cases[each.id].kind != "timed"]
    ordinary = [each for each in scored if cases[each.id].ordinary]
    forward = [each for each in ordinary if cases[each.id].kind == "forward"]
    return any(map(_is_judged, forward or ordinary or scored or telling or results))


def _gaps(results: Sequence[CaseResult]) -> Iterator[Gap]:
    accuracies = [each.accuracy for each in results if each.accuracy]
    reasons: dict[Part, list[str]] = {
        "unjudged": [each.reason for each in accuracies if each.verdict == "unjudged"],
        "unsupported": [each.reason for each in accuracies if each.verdict == "unsupported"],
        "unsure": [each.latency.reason for each in results if each.latency and each.latency.verdict == "unsure"],
    }
    for part, given in reasons.items():
        kinds: dict[str, Counter[str]] = defaultdict(Counter)
        for reason in given:
            # Figures, and the detail after a colon, differ from case to case.
            kinds[re.sub(r"[\d.,]+", "", reason.partition(": ")[0])][reason[:_REASON_LENGTH]] += 1
        for alike in sorted(kinds.values(), key=Counter.total, reverse=True):
            commonest = alike.most_common(1)[0][0]
            yield Gap(part=part, reason=commonest + ", or the like" * (len(alike) > 1), cases=alike.total())
