"""A report as Markdown, for a pull request's comment or a job's summary.

All that a repository wrote goes into code spans and fences, the only places where no forge looks for mentions,
links, HTML or commands.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from opgauge.records import Finding, Report, Verdict
from opgauge.reporting.changes import change_lines, changes_summary
from opgauge.reporting.costs import changed_costs, first_cause, improved_costs
from opgauge.reporting.coverage import coverage_line, gap_lines
from opgauge.reporting.rerun import rerun_command
from opgauge.reporting.table import tables_of
from opgauge.reporting.table_cells import LEGEND, Column, TableCell, WordedTable, worded_tables
from opgauge.reporting.table_text import MEAN
from opgauge.reporting.text import revision_label, total_lines
from opgauge.units import counted
from opgauge.verdicts.speedups import claim_text

_CASES_SHOWN = 3
_NOTES_SHOWN = 10
_ROWS_SHOWN = 80
_SPAN_LENGTH = 400
_REASON_LENGTH = 6000
_RANKS = {"ordinary": "", "extreme": ", on extreme inputs", "negligible": ", with a negligible absolute error"}
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class ShownFinding(NamedTuple):
    finding: Finding
    reproducer: str | None = None
    remarks: Sequence[str] = ()  # in Markdown: its culprit, or that it was accepted


class HardwareSection(NamedTuple):
    """What was found on one kind of hardware."""

    report: Report
    entries: Sequence[ShownFinding]

    @classmethod
    def of(cls, report: Report, reproducers: Mapping[str, str]) -> "HardwareSection":
        return cls(report, [ShownFinding(finding, reproducers.get(finding.cases[0])) for finding in report.findings])


def code(text: str) -> str:
    text = " ".join(_CONTROL.sub(" ", text).split())
    text = text if len(text) <= _SPAN_LENGTH else text[: _SPAN_LENGTH - 1] + "…"
    ticks = "`" * (_longest_ticks(text) + 1)
    return f"`{text}`" if text and ticks == "`" else f"{ticks} {text} {ticks}"


def fenced(text: str, language: str = "text") -> str:
    """Indented, which readers do not see, since GitLab may take a line that starts with a slash for a command."""
    fence = "`" * max(3, _longest_ticks(text) + 1)
    lines = [fence + language, *_CONTROL.sub("", text).rstrip().split("\n"), fence]
    return "\n".join(f" {line}" for line in lines)


def link(text: str, url: str) -> str:
    return f"[{text}](<{re.sub(r'[<> ]', '', _CONTROL.sub('', url))}>)"


def headline(verdict: Verdict, findings: int, *, set_aside: int = 0) -> str:
    """Some of the findings may be accepted or muted; in a run that passed, all are set aside."""
    if verdict == "error":
        return "could not judge"
    if verdict != "passed" and not findings:
        return "the claimed speed-up is not shown"
    if verdict == "passed":
        title, set_aside = "passed", findings
    elif verdict == "regressed":
        title = counted(findings - set_aside, "regression")
    else:
        title = f"{counted(findings - set_aside, 'op')} out of tolerance"
    return f"{title}, with {counted(set_aside, 'finding')} set aside" if set_aside else title


def markdown(sections: Sequence[HardwareSection], title: str, *, most_bytes: int, footer: str = "") -> str:
    """Every finding that fits, and then every reproducer that still does."""
    start = f"### opgauge: {title}"
    blocks = [block for section in sections for block in _blocks(section, named=len(sections) > 1)]
    room = most_bytes - _size(start) - _size(footer) - 200  # for the line that says what was left out
    kept: set[int] = set()
    for number, block in sorted(enumerate(blocks), key=lambda pair: pair[1].need):
        belongs = block.need != _REPRODUCER or number - 1 in kept
        if belongs and _size(block.text) <= room:
            kept.add(number)
            room -= _size(block.text)
    missing = [block.need for number, block in enumerate(blocks) if number not in kept]
    nouns = {_FINDING: "finding", _TABLE: "table", _REPRODUCER: "reproducer"}
    counts = {noun: missing.count(need) for need, noun in nouns.items()}
    left_out = " and ".join(counted(count, noun) for noun, count in counts.items() if count)
    texts = [block.text for number, block in enumerate(blocks) if number in kept]
    return "\n\n".join(filter(None, [start, *texts, left_out and f"Left out for length: {left_out}.", footer])) + "\n"


_FRAME, _FINDING, _TABLE, _REPRODUCER = range(4)


class _Block(NamedTuple):
    need: int  # the lowest gets room first
    text: str


def _blocks(section: HardwareSection, *, named: bool) -> Iterator[_Block]:
    report, results = section.report, {result.id: result for result in section.report.cases}
    if named and report.hardware:
        yield _Block(_FRAME, f"#### On {code(report.hardware.accelerator or report.hardware.cpu)}")
    if report.claim:
        yield _Block(_FRAME, claim_text(report.claim))
    if report.reason and not (report.claim and report.reason == claim_text(report.claim)):
        first, _, log = report.reason.partition("\n")
        yield _Block(_FRAME, fenced(f"{first[:_REASON_LENGTH]}\n{log[-_REASON_LENGTH:]}"))
    if report.notes:
        yield _Block(_FRAME, "\n".join(f"> - {code(note)}" for note in report.notes[:_NOTES_SHOWN]))
    if summary := changes_summary(report):
        yield _Block(_FRAME, "\n".join([summary, *(f"- {code(line)}" for line in change_lines(report))]))
    for finding, reproducer, remarks in section.entries:
        lines = [f"**{finding.kind.capitalize()}{_RANKS[finding.rank]}:** {code(finding.summary)}", ""]
        lines += [f"- {remark}" for remark in remarks]
        is_timed = finding.kind == "latency"
        if is_timed and (cause := first_cause(results.get(finding.cases[0]))):
            lines.append(f"- Cause: {code(cause)}")
        for case in finding.cases[:_CASES_SHOWN]:
            part = getattr(results.get(case), finding.kind, None)
            lines.append(f"- {code(case)}" + (f": {code(part.reason)}" if part and part.reason else ""))
            lines += [f"  - {code(cost)}" for cost in changed_costs(results[case])] if is_timed and part else []
        if rest := finding.cases[_CASES_SHOWN:]:
            lines.append(f"- and {counted(len(rest), 'more case')}")
        if finding.limit:
            lines.append(
                f"- If the kernel is not meant for such sizes, give it this line in the suite: {code(finding.limit)}"
            )
        if not reproducer and (command := rerun_command(finding.cases[0], report)) and len(command) <= _SPAN_LENGTH:
            lines.append(f"- To see it again: {code(command)}")
        yield _Block(_FINDING, "\n".join(lines))
        if reproducer:
            script = fenced(reproducer, "python")
            yield _Block(_REPRODUCER, f"<details><summary>Reproducer</summary>\n\n{script}\n\n</details>")
    if improvements := improved_costs(report):
        yield _Block(_FRAME, "\n".join(f"- {code(text)}" for text in improvements))
    shown_tables, left_out = worded_tables(tables_of(report), _ROWS_SHOWN)
    yield from (_Block(_TABLE, _table(worded)) for worded in shown_tables)
    if footer := [*[LEGEND] * any(each.has_speedups for each in shown_tables), *filter(None, [left_out])]:
        yield _Block(_FRAME, " ".join(footer).replace("~", "\\~"))
    if covered := coverage_line(report):
        yield _Block(_FRAME, "\n".join([code(covered), *(f"- {code(line)}" for line in gap_lines(report))]))
    sides = " → ".join(code(revision_label(side)) for side in (report.base, report.head) if side)
    if totals := [*filter(None, [sides]), *(code(line.text) for line in total_lines(report))]:
        yield _Block(_FRAME, " · ".join(totals))


def _table(worded: WordedTable) -> str:
    def own(text: str) -> str:
        """A bar would end the cell even inside a code span."""
        return code(text.replace("|", "¦")) if text else ""

    def shown(column: Column, cell: TableCell) -> str:
        if column.kind == "call":
            return own(cell.text)
        text = cell.text.replace("~", "\\~").replace(" ", "\N{NO-BREAK SPACE}")
        return f"**{text}**" if text and cell.tone in ("good", "bad") else text

    columns = worded.columns
    lines = [[f"{each.title} {own(each.name)}".strip() for each in columns]]
    lines.append([":--" if each.kind == "call" else "--:" for each in columns])
    lines += [[shown(each, each.cells[index]) for each in columns] for index in range(len(worded.rows))]
    if worded.has_means:
        lines.append([f"**{MEAN}**", *(shown(each, each.mean._replace(tone="good")) for each in columns[1:])])
    table = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    notes = " ".join(each.worded(code) for each in worded.notes)
    return "\n\n".join(filter(None, [f"**{code(worded.title)}**", table, notes]))


def _longest_ticks(text: str) -> int:
    return max(map(len, re.findall("`+", _CONTROL.sub("", text))), default=0)


def _size(text: str) -> int:
    return len(text.encode()) + 2
