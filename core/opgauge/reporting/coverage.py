"""What a run checked and what it left out, in a few lines."""

from collections import defaultdict
from typing import get_args

from opgauge.records import Gap, Part, Report
from opgauge.units import counted, listed

_GAPS_SHOWN = 8


def coverage_line(report: Report) -> str | None:
    """None for a report from before coverage was recorded."""
    if not report.coverage:
        return None
    forward, gradients, timed = (
        sum(getattr(each, name) for each in report.coverage) for name in ("forward", "gradients", "timed")
    )
    counts = f"{counted(forward, 'case')} forward, {gradients:,} of gradients, {timed:,} timed"
    ending = "Left out:" if any(each.gaps for each in report.coverage) else "Nothing was left out."
    return f"Checked {counted(len(report.coverage), 'op')}: {counts}. {ending}"


def gap_lines(report: Report) -> list[str]:
    """The worst first. Ops with the same gap share a line."""
    groups: dict[tuple[Part, str], list[tuple[str, int]]] = defaultdict(list)
    for each in report.coverage:
        for gap in each.gaps:
            groups[gap.part, gap.reason].append((each.op, gap.cases))
    lines = []
    for (part, reason), members in sorted(groups.items(), key=lambda group: get_args(Part).index(group[0][0])):
        ops = "every op" if len(members) == len(report.coverage) > 1 else listed([op for op, _ in members])
        lines.append(f"{ops}: {Gap(part=part, reason=reason, cases=sum(cases for _, cases in members))}")
    rest = len(lines) - _GAPS_SHOWN
    return [*lines[:_GAPS_SHOWN], f"and {rest:,} more; the JSON report has them all"] if rest > 1 else lines
