"""What was checked of each op, and what was left out and why."""

import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from opgauge.records import CaseResult, Coverage, Gap, Part
from opgauge.thresholds import THRESHOLDS
from opgauge.verdicts.scores import CaseInfo

_NOT_JUDGED = ("unjudged", "unsupported", "removed")
_REASON_LENGTH = 300


def coverage_of(
    op: str,
    results: Sequence[CaseResult],
    cases: Mapping[str, CaseInfo],
    left_out: Sequence[Gap],
    *,
    required: bool,
    searched: int = 0,
) -> Coverage:
    """`left_out` is what the op has no case for. A `required` op fails the run if nothing of it was judged."""
    judged = Counter(
        cases[each.id].kind for each in results if each.accuracy and _is_judged(each) and not each.searched
    )
    gaps = [*_gaps(results), *left_out, *_low_share(results, cases)]
    lacking = _lacking(results, cases, required=required)
    return Coverage(
        op=op,
        forward=judged["forward"],
        gradients=judged["gradients"],
        timed=sum(bool(each.latency and each.latency.head) for each in results if not each.searched),
        unjudged=sum(bool(each.accuracy and each.accuracy.verdict == "unjudged") for each in results),
        reason="; ".join(map(str, gaps)),
        gaps=gaps,
        searched=searched,
        missing=lacking is not None,
        lacking=lacking or "",
    )


def _lacking(results: Sequence[CaseResult], cases: Mapping[str, CaseInfo], *, required: bool) -> str | None:
    """What was asked for and has no judged case: a size, a dtype, a direction, or with no words the whole op.

    A budget may cut the depth of any op, and the breadth of none.
    """
    if required and not _shows_anything(results, cases):
        return ""
    for result in results:
        accuracy = result.accuracy
        if accuracy and accuracy.excused_by == "does_not_fit" and cases[result.id].is_row and not accuracy.known:
            return f"at the listed size {result.id.split('/')[2]}"
    groups: dict[tuple[str, str], list[CaseResult]] = defaultdict(list)
    for result in results:
        if result.accuracy and cases[result.id].kind != "timed":
            groups[result.dtype, cases[result.id].kind].append(result)
    for (dtype, kind), group in groups.items():
        excuses = {each.accuracy.excused_by for each in group if each.accuracy}
        unjudged = [
            each for each in group if each.accuracy and each.accuracy.verdict == "unjudged" and not each.accuracy.known
        ]
        is_owed = "out_of_time" in excuses or (required and any(cases[each.id].is_listed for each in unjudged))
        if "unconfirmed" in excuses or (is_owed and not any(map(_is_judged, group))):
            return " ".join(filter(None, [dtype and f"in {dtype}", "for gradients" * (kind == "gradients")]))
    return None


def _low_share(results: Sequence[CaseResult], cases: Mapping[str, CaseInfo]) -> Iterator[Gap]:
    heads = [each.accuracy.head for each in results if each.accuracy and cases[each.id].facts.usual]
    shares = [head.outputs / (head.outputs + head.unscored) for head in heads if head and head.outputs]
    if shares and (share := statistics.mean(shares)) < THRESHOLDS.low_share:
        yield Gap(part="outputs", reason=f"only {share:.0%} of its outputs on ordinary inputs have one right value")


def _is_failed_by_both(result: CaseResult) -> bool:
    accuracy = result.accuracy
    return bool(accuracy and accuracy.verdict == "same" and accuracy.known and accuracy.head and accuracy.head.gross)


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
    chosen = forward or ordinary or scored or telling or results
    return any(_is_judged(each) and not _is_failed_by_both(each) for each in chosen)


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
