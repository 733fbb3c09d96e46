"""Which of a commit's changed lines never ran."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from opgauge.records import ChangedFile, Report
from opgauge.units import counted, listed

_FILES_SHOWN = 6


def line_ranges(lines: Sequence[int]) -> list[tuple[int, int]]:
    runs = [[line for _, line in run] for _, run in groupby(enumerate(lines), lambda pair: pair[1] - pair[0])]
    return [(run[0], run[-1]) for run in runs]


def ranges_text(lines: Sequence[int], most: int = 6) -> str:
    return listed((str(first) if first == last else f"{first}-{last}" for first, last in line_ranges(lines)), most)


def _places(change: ChangedFile, lines: Sequence[int]) -> str:
    return f"{change.file}:{ranges_text(lines)}"


class DiffLine(NamedTuple):
    number: int
    text: str
    state: str  # the field of `ChangedFile` that lists it; empty for a neighbour
    follows_gap: bool


def diff_lines(change: ChangedFile) -> list[DiffLine]:
    states = {line: state for state in ("run", "unknown", "not_run") for line in getattr(change, state)}
    first = min(change.text, default=0)
    return [
        DiffLine(number, text, states.get(number, ""), number > first and number - 1 not in change.text)
        for number, text in sorted(change.text.items())
    ]


def change_counts(change: ChangedFile) -> str:
    counts = {"never ran or left a branch untaken": change.not_run, "not traced": change.unknown, "ran": change.run}
    text = ", ".join(f"{len(lines):,} {words}" for words, lines in counts.items() if lines)
    return f"{text} ({change.remark})" if change.remark else text


def changes_summary(report: Report) -> str | None:
    """None where no line of code changed."""
    run, not_run, unknown = (
        sum(len(getattr(each, name)) for each in report.changes) for name in ("run", "not_run", "unknown")
    )
    if not (total := run + not_run + unknown):
        return None
    if run == total:
        return f"{'The changed line' if total == 1 else f'All {total:,} changed lines'} ran."
    parts = [f"{not_run:,} never ran or left a branch untaken"] * bool(not_run) + [
        f"{unknown:,} could not be traced"
    ] * bool(unknown)
    return f"Of {counted(total, 'changed line')}, {' and '.join(parts)}:"


def change_lines(report: Report) -> list[str]:
    """Where, the lines that never ran first."""
    lines = [f"not run: {_places(each, each.not_run)}" for each in report.changes if each.not_run]
    lines += [
        f"unknown: {_places(each, each.unknown)}{f' ({each.remark})' * bool(each.remark)}"
        for each in report.changes
        if each.unknown
    ]
    rest = len(lines) - _FILES_SHOWN
    return [*lines[:_FILES_SHOWN], f"and {rest:,} more; the JSON report has them all"] if rest > 1 else lines
