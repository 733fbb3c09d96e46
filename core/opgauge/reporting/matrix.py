"""One suite on several frameworks, devices or modes, side by side for each op and dtype."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

from opgauge.metrics import has_size
from opgauge.records import CaseResult, Record, Report, Verdict
from opgauge.reporting.text import Line
from opgauge.units import format_decibels, format_seconds, format_ulp

_MODES = ("compiled", "static")
_REASONS_SHOWN = 40
_UNTRIED = "no such case was planned for this target; naming the dtype under dtypes has it tried"


class Cell(Record):
    """One op in one dtype on one target."""

    state: Literal["passed", "failed", "fallback", "unjudged", "unsupported", "untried"]
    cases: int  # that were scored
    failed: int
    fell_back: int
    unsupported: int
    unjudged: int = 0
    max_error: float | None  # in ULP
    sqnr: float | None = None  # the least, in decibels, for a lossy op
    seconds: float | None  # of its slowest timed case
    relative_time: float | None  # over the first target's: the geometric mean of the cases timed on both
    reason: str


class Row(Record):
    op: str
    dtype: str
    cells: dict[str, Cell]  # by target


class Target(Record):
    name: str
    verdict: Verdict
    reason: str


class Matrix(Record):
    verdict: Literal["passed", "failed", "error"]
    targets: list[Target]
    rows: list[Row]


def mode_of(case_id: str) -> str:
    ending = case_id.rpartition("/")[2]
    return ending if ending in _MODES else "eager"


def tabulate(reports: Mapping[str, Report]) -> Matrix:
    """From each target's report of one revision. The first is the one that the others' speed is set against."""
    groups: dict[tuple[str, str], dict[str, list[CaseResult]]] = defaultdict(lambda: defaultdict(list))
    for name, report in reports.items():
        for result in report.cases:
            groups[result.op, result.dtype][name].append(result)
    first = next(iter(reports))
    ran = [name for name, report in reports.items() if report.cases]
    rows = [
        Row(op=op, dtype=dtype, cells={name: cell_of(results[name], results[first]) for name in ran})
        for (op, dtype), results in sorted(groups.items())
    ]
    targets = [Target(name=name, verdict=report.verdict, reason=report.reason) for name, report in reports.items()]
    verdicts = {target.verdict for target in targets}
    verdict = "error" if "error" in verdicts else "failed" if "failed" in verdicts else "passed"
    return Matrix.model_validate({"verdict": verdict, "targets": targets, "rows": rows})


def cell_of(results: Sequence[CaseResult], first: Sequence[CaseResult] = ()) -> Cell:
    judged = [result.accuracy for result in results if result.accuracy]
    # An output that was held to no right value is no pass; a crash is a failure all the same.
    scores = [each.head for each in judged if each.head and (each.verdict != "unjudged" or each.head.fault)]
    unjudged = Counter(each.reason for each in judged if each.verdict == "unjudged")
    faults = Counter(
        score.symptom if score.fault != "tolerance" else "out of tolerance" for score in scores if score.fault
    )
    fallbacks = Counter(score.fallback for score in scores if score.fallback)
    refusals = Counter(each.reason for each in judged if each.verdict == "unsupported")
    times, others = _times(results), _times(first)
    ratios = [seconds / others[case_id] for case_id, seconds in times.items() if others.get(case_id) and seconds]
    causes = faults or fallbacks or unjudged or refusals or Counter([] if results else [_UNTRIED])
    idle: Literal["unsupported", "untried"] = "unsupported" if results else "untried"
    sized = [score for score in scores if has_size(score.fault) and score.sqnr is None]
    passed = scores or (times and not unjudged)
    return Cell(
        state="failed"
        if faults
        else "fallback"
        if fallbacks
        else "passed"
        if passed
        else "unjudged"
        if unjudged
        else idle,
        cases=len(scores),
        failed=faults.total(),
        fell_back=fallbacks.total(),
        unsupported=refusals.total(),
        unjudged=unjudged.total(),
        max_error=max((score.max_error for score in sized if score.max_error is not None), default=None),
        sqnr=min((score.sqnr for score in scores if score.sqnr is not None), default=None),
        seconds=max(times.values(), default=None),
        relative_time=statistics.geometric_mean(ratios) if ratios else None,
        reason="; ".join(str(cause) for cause, _ in causes.most_common(2)),
    )


def _times(results: Sequence[CaseResult]) -> dict[str, float]:
    return {
        result.id.removesuffix(f"/{mode_of(result.id)}"): result.latency.head.seconds
        for result in results
        if result.latency and result.latency.head
    }


def _cell_text(cell: Cell, *, is_first: bool) -> str:
    if cell.state in ("unjudged", "unsupported", "untried"):
        return cell.state
    failed, fell_back = f"FAILS {cell.failed}/{cell.cases}", f"FALLS BACK {cell.fell_back}/{cell.cases}"
    parts = [{"passed": "ok", "failed": failed, "fallback": fell_back}[cell.state]]
    parts += [format_ulp(cell.max_error)] if cell.max_error is not None else []
    parts += [format_decibels(cell.sqnr)] if cell.sqnr is not None else []
    parts += [format_seconds(cell.seconds)] if cell.seconds else []
    parts += [f"{cell.relative_time:.2f}×"] if cell.relative_time and not is_first else []
    return "  ".join(parts)


def matrix_lines(matrix: Matrix) -> Iterator[Line]:
    first = matrix.targets[0].name
    names = list(matrix.rows[0].cells) if matrix.rows else []
    table = [["op", "dtype", *names]]
    table += [
        [row.op, row.dtype, *(_cell_text(row.cells[name], is_first=name == first) for name in names)]
        for row in matrix.rows
    ]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for index, texts in enumerate(table if matrix.rows else ()):
        yield Line("   ".join(map(str.ljust, texts, widths)).rstrip(), "" if index else "bold")
    if any(cell.relative_time for row in matrix.rows for name, cell in row.cells.items() if name != first):
        yield Line(f"× is time over that of {first}, measured one after the other: read it as a rough figure.", "dim")
    faults = [
        f"  {row.op} {row.dtype} on {name}: {cell.reason}"
        for row in matrix.rows
        for name, cell in row.cells.items()
        if cell.state in ("failed", "fallback", "unjudged")
    ]
    yield Line()
    yield from map(Line, faults[:_REASONS_SHOWN])
    if len(faults) > _REASONS_SHOWN:
        yield Line(f"  and {len(faults) - _REASONS_SHOWN:,} more, which --json lists")
    for target in matrix.targets:
        states = Counter(row.cells[target.name].state for row in matrix.rows if target.name in row.cells)
        counts = ", ".join(f"{count} {state}" for state, count in sorted(states.items()))
        yield Line(f"{target.verdict.upper()}  {target.name}: {target.reason or counts}", "bold")
