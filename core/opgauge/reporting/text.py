"""A report for the terminal: what regressed and why, then the rest in brief."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from opgauge.records import RANKS, Accuracy, CaseResult, Finding, Report, Revision
from opgauge.reporting.changes import change_lines, changes_summary
from opgauge.reporting.costs import changed_costs, first_cause, improved_costs
from opgauge.reporting.coverage import coverage_line, gap_lines
from opgauge.reporting.layer_times import share_lines
from opgauge.reporting.table import tables_of
from opgauge.reporting.table_cells import LEGEND, worded_tables
from opgauge.reporting.table_text import table_lines
from opgauge.units import counted, format_seconds
from opgauge.verdicts.speedups import claim_text

_CASES_SHOWN = 3
_ROWS_SHOWN = 60
_RANKS = {"ordinary": "", "extreme": "  [extreme inputs]", "negligible": "  [negligible absolute error]"}
_STYLES = {"passed": "bold green", "regressed": "bold red", "failed": "bold red", "error": "bold yellow"}


class Line(NamedTuple):
    text: str = ""
    style: str = ""


def failing_findings(report: Report) -> list[Finding]:
    return [finding for finding in report.findings if RANKS.index(finding.rank) <= RANKS.index(report.fail_on)]


def revision_label(revision: Revision) -> str:
    if revision.snapshot:
        return "the working tree"
    if revision.commit is None:
        return revision.name
    short = revision.commit[:8]
    return short if revision.commit.startswith(revision.name) else f"{revision.name} ({short})"


def report_lines(report: Report, width: int = 120) -> Iterator[Line]:
    sides = " → ".join(revision_label(side) for side in (report.base, report.head) if side)
    yield Line(f"{report.verdict.upper()}  {sides}".rstrip(), _STYLES[report.verdict])
    if report.reason:
        yield Line(report.reason)
    if report.claim and claim_text(report.claim) != report.reason:
        yield Line(claim_text(report.claim))
    for note in report.notes:
        yield Line(f"Note: {note}", "yellow")
    if summary := changes_summary(report):
        places = change_lines(report)
        yield from (Line(text, "yellow" if places else "dim") for text in [summary, *(f"  {each}" for each in places)])
    results = {result.id: result for result in report.cases}
    for finding in report.findings:
        yield Line()
        yield from _finding_lines(finding, results)
    yield from _table_lines(report, width)
    yield from (Line(text, "dim") for text in share_lines(report))
    if improvements := improved_costs(report):
        yield Line()
        yield from (Line(text, "green") for text in improvements)
    if report.cases or report.coverage:
        yield Line()
        yield from total_lines(report)
    if covered := coverage_line(report):
        yield Line(covered)
        yield from (Line(f"  {line}", "yellow") for line in gap_lines(report))


def _finding_lines(finding: Finding, results: dict[str, CaseResult]) -> Iterator[Line]:
    yield Line(finding.summary + _RANKS[finding.rank], "bold")
    if finding.kind == "latency" and (cause := first_cause(results[finding.cases[0]])):
        yield Line(f"  Cause: {cause}")
    for result in (results[case_id] for case_id in finding.cases[:_CASES_SHOWN]):
        part = result.accuracy if finding.kind == "accuracy" else result.latency
        yield Line(f"  {result.id}")
        yield Line(f"    {part.reason if part else ''}", "dim")
        if finding.kind == "latency":
            yield from (Line(f"    {cost}", "dim") for cost in changed_costs(result))
    rest = finding.cases[_CASES_SHOWN:]
    if rest:
        kinds = ", ".join(dict.fromkeys(results[case_id].dtype for case_id in rest))
        yield Line(f"  and {counted(len(rest), 'more case')} in {kinds}", "dim")
    if finding.limit:
        yield Line(f"  If the kernel is not meant for such sizes, give it this line in the suite: {finding.limit}")


def _table_lines(report: Report, width: int) -> Iterator[Line]:
    shown_tables, left_out = worded_tables(tables_of(report), _ROWS_SHOWN)
    for worded in shown_tables:
        yield Line()
        yield from (Line(*each) for each in table_lines(worded, width))
    if footer := [*[LEGEND] * any(each.has_speedups for each in shown_tables), *filter(None, [left_out])]:
        yield Line()
        yield Line(" ".join(footer), "dim")


def _standing(accuracy: Accuracy) -> str:
    if accuracy.excused_by == "shared_with_plain":
        return "with a fault shared with plain code"
    return "known" if accuracy.known else accuracy.verdict


def total_lines(report: Report) -> Iterator[Line]:
    accuracy = Counter(_standing(result.accuracy) for result in report.cases if result.accuracy)
    if "known" in accuracy:
        accuracy["with a known fault"] = accuracy.pop("known")
    latency = Counter(result.latency.verdict for result in report.cases if result.latency)
    for name, counts in (("Accuracy", accuracy), ("Latency", latency)):
        if counts:
            yield Line(f"{name}: " + ", ".join(f"{count:,} {verdict}" for verdict, count in counts.most_common()))
    if report.hardware:
        machine = report.hardware.accelerator or report.hardware.cpu
        yield Line(f"On {machine}, {counted(report.threads, 'thread')}, in {format_seconds(report.seconds)}", "dim")
