"""What a run checked and what it left out, in a few lines."""

from collections import defaultdict
from typing import get_args

from opgauge.records import Gap, Part, Report
from opgauge.units import counted, listed

_GAPS_SHOWN = 8


def coverage_line(report: Report) -> str | None:
    """With the checks that no op had. None for a report from before coverage was recorded."""
    if not report.coverage:
        return None
    forward, gradients, timed = (
        sum(getattr(each, name) for each in report.coverage) for name in ("forward", "gradients", "timed")
    )
    searched = f"{count:,} searched, " if (count := sum(each.searched for each in report.coverage)) else ""
    counts = f"{counted(forward, 'case')} forward, {gradients:,} of gradients, {searched}{timed:,} timed"
    counts += (
        f" and {count:,} more at unlisted sizes"
        if (count := sum(each.searched_timed for each in report.coverage))
        else ""
    )
    general = [str(gap) for gap, ops in _gaps(report) if _is_general(gap, ops, report)]
    ending = " Left out:" if gap_lines(report) else "" if general else " Nothing was left out."
    return f"Checked {counted(len(report.coverage), 'op')}: {'; '.join([counts, *general])}.{ending}"


def gap_lines(report: Report) -> list[str]:
    """The other gaps, the worst first."""
    lines = [f"{listed(ops)}: {gap}" for gap, ops in _gaps(report) if not _is_general(gap, ops, report)]
    rest = len(lines) - _GAPS_SHOWN
    return [*lines[:_GAPS_SHOWN], f"and {rest:,} more; the JSON report has them all"] if rest > 1 else lines


def _gaps(report: Report) -> list[tuple[Gap, list[str]]]:
    """Each with the ops that share it."""
    groups: dict[tuple[Part, str], dict[str, int]] = defaultdict(dict)
    for each in report.coverage:
        for gap in each.gaps:
            groups[gap.part, gap.reason][each.op] = gap.cases
    ordered = sorted(groups.items(), key=lambda group: get_args(Part).index(group[0][0]))
    return [(Gap(part=part, reason=reason, cases=sum(ops.values())), list(ops)) for (part, reason), ops in ordered]


def _is_general(gap: Gap, ops: list[str], report: Report) -> bool:
    return not gap.cases and len(ops) == len(report.coverage) and not any(each.missing for each in report.coverage)
