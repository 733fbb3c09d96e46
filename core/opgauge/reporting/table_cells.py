"""A table in words: its columns, less those that say nothing, and the lines under it."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple

from opgauge.metrics import PEAK_MEMORY
from opgauge.records import Score, Speedup
from opgauge.reporting.table import KernelTable, TableRow
from opgauge.units import (
    counted,
    format_decibels,
    format_interval,
    format_quantity,
    format_ratio,
    format_seconds,
    format_share,
    format_ulp,
)

_LEAST_BYTES = 1 << 17  # less is lost in the pages by which a heap grows
_WIDE = 1.25  # from here on an interval is too lopsided for one percentage
_QUIET_TABLES = 3
LEGEND = "Higher is faster. ± is the 95% interval, and ~ marks a difference within it."


class TableCell(NamedTuple):
    text: str = ""
    tone: Literal["", "good", "bad", "muted"] = ""


class Column(NamedTuple):
    title: str
    cells: list[TableCell]
    # A "call" column tells the rows apart, and holds the repository's own text.
    kind: Literal["call", "speed", "cost"] = "speed"
    mean: TableCell = TableCell()
    name: str = ""  # the repository's own word, which follows the title

    @property
    def heading(self) -> str:
        return f"{self.title} {self.name}".strip()


class Note(NamedTuple):
    sentence: str  # with {} for each quotation
    quoted: tuple[str, ...] = ()  # may hold the repository's own text

    def worded(self, quote: Callable[[str], str] = str) -> str:
        return self.sentence.format(*map(quote, self.quoted))


class WordedTable(NamedTuple):
    table: KernelTable
    title: str  # the kernel, and what all its rows share
    rows: Sequence[TableRow]  # those that are shown
    columns: list[Column]
    notes: list[Note]

    @property
    def has_means(self) -> bool:
        return any(each.mean.text for each in self.columns)

    @property
    def has_speedups(self) -> bool:
        return any("×" in cell.text for each in self.columns if each.kind == "speed" for cell in each.cells)


def speedup_text(speedup: Speedup) -> str:
    return f"{format_ratio(speedup.ratio)}× (from {format_interval(speedup.low, speedup.high)})"


def worded_tables(tables: Sequence[KernelTable], most_rows: int) -> tuple[list[WordedTable], str]:
    """And a sentence on what was left out. Among many kernels, those that did not move are."""
    quiet = [each for each in tables if each.compared and not each.moved]
    left = quiet if len(tables) > _QUIET_TABLES else []
    said = [f"No time or bit changed in {counted(len(left), 'kernel')}."] * bool(left)
    shown_tables: list[WordedTable] = []
    missing = 0
    for table in (each for each in tables if not (left and each.compared and not each.moved)):
        # One table that is cut keeps its worst rows; a later one is shown whole or not at all.
        shown = len(table.rows) if len(table.rows) <= most_rows else 0 if shown_tables else most_rows
        shown_tables += [_worded_table(table, _worst_rows(table, shown))] if shown else []
        most_rows, missing = most_rows - shown, missing + len(table.rows) - shown
    said += [f"Left out for length: {counted(missing, 'row')}."] * bool(missing)
    return shown_tables, " ".join([*said, "The table's CSV has every row."] if said else [])


def _worst_rows(table: KernelTable, count: int) -> list[TableRow]:
    def badness(index: int) -> tuple[bool, float]:
        speedup = table.leading(table.rows[index])
        return not table.rows[index].wrong, speedup.ratio if speedup else math.inf

    return [table.rows[index] for index in sorted(sorted(range(len(table.rows)), key=badness)[:count])]


def _worded_table(table: KernelTable, rows: Sequence[TableRow]) -> WordedTable:
    calls = list(_call_columns(table, rows))
    varying = [each for each in calls if len(set(each.cells)) > 1] or [c for c in calls if c.cells[0].text][:1]
    shared = [_worded(each, each.cells[0]) for each in calls if each not in varying and each.cells[0].text]
    figures = [each for each in _figure_columns(table, rows) if any(cell.text for cell in each.cells)]
    title = ", ".join([table.op, *(each for each in shared if each != "forward")])
    return WordedTable(table, title, rows, [*varying, *figures], list(_notes(table, rows, varying)))


def _worded(column: Column, cell: TableCell) -> str:
    return f"{column.name}={cell.text}" if column.name else cell.text


def _call_columns(table: KernelTable, rows: Sequence[TableRow]) -> Iterator[Column]:
    def column(title: str, text: Callable[[TableRow], str], name: str = "") -> Column:
        return Column(title, [TableCell(text(row)) for row in rows], "call", name=name)

    named = {(*row.sizes.items(), row.call._replace(shapes="", variant=row.variant(by_name=True))) for row in rows}
    by_name = len(named) == len(rows) and all(row.sizes and row.sizes.keys() == rows[0].sizes.keys() for row in rows)
    for name in rows[0].sizes if by_name else ():
        yield Column("", [TableCell(str(row.sizes[name])) for row in rows], "call", name=name)
    if not by_name:
        yield column("shapes", lambda row: row.call.shapes)
    yield column("with", lambda row: " ".join(row.variant(by_name=by_name)))
    yield column("dtype", lambda row: row.call.dtype)
    yield column("pass", lambda row: "backward" if row.call.backward else "forward")


def _figure_columns(table: KernelTable, rows: Sequence[TableRow]) -> Iterator[Column]:
    def cells(text: Callable[[TableRow], str]) -> list[TableCell]:
        return [TableCell(text(row)) for row in rows]

    def mean(figure: Callable[[TableRow], Speedup | None]) -> TableCell:
        count = sum(bool(figure(row)) for row in table.rows if not row.searched)
        return _speedup_cell(table.mean_of(figure)) if count > 1 else TableCell()

    yield Column("before", cells(lambda row: format_seconds(row.before) if row.before else ""))
    title = "after" if any(row.before for row in rows) else "time"
    yield Column(title, cells(lambda row: format_seconds(row.after) if row.after else ""))
    yield Column("speed-up", list(map(_change_cell, rows)), mean=mean(lambda row: row.speedup))
    over_baseline = [_speedup_cell(row.over_baseline) for row in rows]
    yield Column("vs baseline", over_baseline, mean=mean(lambda row: row.over_baseline))
    for name in table.rivals:
        is_wrong = any(row.rivals[name].wrong for row in table.rows if name in row.rivals)
        own = TableCell() if is_wrong else mean(lambda row: row.over(name))  # noqa: B023
        yield Column("vs", [_rival_cell(row, name) for row in rows], mean=own, name=name)
    has_shares = any(row.latency and row.latency.head and row.latency.head.share_of_peak for row in rows)
    yield Column("throughput" + " (of best)" * has_shares, cells(_throughput), "cost")
    memories = [row.latency.peak_memory for row in rows if row.latency and row.latency.peak_memory]
    if any(max(each.head, each.base or 0) >= _LEAST_BYTES for each in memories):
        yield Column("peak memory", list(map(_memory_cell, rows)), "cost")
    has_new_bits = any(row.bits_changed for row in rows)
    if (has_new_bits or not table.compared) and any(each and each.rms_error for row in rows for each in row.scores):
        is_lossy = any(each and each.sqnr is not None for row in rows for each in row.scores)
        yield Column("signal to noise" if is_lossy else "RMS error (ULP)", list(map(_error_cell, rows)), "cost")
    if has_new_bits:
        yield Column("bits changed", cells(_bits_changed), "cost")


def _speedup_cell(speedup: Speedup | None) -> TableCell:
    if speedup is None:
        return TableCell()
    spread = speedup.high / speedup.ratio
    margin = f"±{max(1, math.ceil(100 * (spread - 1) - 0.05))}%"
    text = f"{format_ratio(speedup.ratio)}× "
    text += margin if spread < _WIDE else f"({format_interval(speedup.low, speedup.high)})"
    return TableCell(f"~{text}", "muted") if speedup.low <= 1 <= speedup.high else TableCell(text)


def _change_cell(row: TableRow) -> TableCell:
    cell, verdict = _speedup_cell(row.speedup), row.latency and row.latency.verdict
    if row.wrong:
        return TableCell("wrong", "bad")
    if verdict == "slower":
        return TableCell(f"{'cliff' if row.searched else 'slower'}: {cell.text}", "bad")
    if verdict == "unsure":
        return TableCell(f"unsure: {cell.text}" if cell.text else "unsure", "muted")
    return cell._replace(tone="good") if verdict == "faster" else cell


def _rival_cell(row: TableRow, name: str) -> TableCell:
    cell = _speedup_cell(row.over(name))
    return TableCell(f"wrong: {cell.text}", "muted") if name in row.rivals and row.rivals[name].wrong else cell


def _throughput(row: TableRow) -> str:
    head = row.latency and row.latency.head
    if not (head and (head.flops or head.bytes_per_second)):
        return ""
    rate = format_quantity(head.flops, "FLOP/s") if head.flops else format_quantity(head.bytes_per_second or 0, "B/s")
    share = head.share_of_peak
    return rate if not share else f"{rate} ({share:.0%})" if share >= 0.01 else f"{rate} (<1%)"


def _memory_cell(row: TableRow) -> TableCell:
    if not (memory := row.latency and row.latency.peak_memory):
        return TableCell()
    if memory.verdict in ("same", "measured"):
        return TableCell(PEAK_MEMORY.format(memory.head))
    text = f"{PEAK_MEMORY.format(memory.base or 0)} → {PEAK_MEMORY.format(memory.head)}"
    return TableCell(text, "bad" if memory.verdict == "regressed" else "good")


def _error_cell(row: TableRow) -> TableCell:
    def text(score: Score) -> str:
        if score.sqnr is not None:
            return format_decibels(score.sqnr)
        error = score.rms_error or 0
        return f"{error:.2f}" if 0.1 <= error < 10 else format_ulp(error).removesuffix(" ULP")

    scores = row.scores if row.bits_changed else row.scores[1:]
    return TableCell(
        " → ".join(text(each) for each in scores if each) if row.scores[1] else "", "bad" if row.wrong else ""
    )


def _bits_changed(row: TableRow) -> str:
    if not (share := row.bits_changed):
        return "" if share is None else "none"
    return format_share(share) if share >= 1e-4 else "<0.01%"


def _notes(table: KernelTable, rows: Sequence[TableRow], calls: Sequence[Column]) -> Iterator[Note]:
    worst = table.worst
    if worst and worst in rows and sum(bool(table.leading(row)) for row in rows) > 1:
        where = " ".join(filter(None, (_worded(each, each.cells[rows.index(worst)]) for each in calls)))
        yield Note("Worst row: {}, at {}.", (where, _speedup_cell(table.leading(worst)).text))
    if all(row.bits_changed == 0 for row in table.rows):
        yield Note("No output bit changed.")
    if any(row.call.backward and not row.after for row in rows) and any(row.after for row in rows):
        yield Note("The backward pass is timed too with {} in the suite.", ("latency: {gradients: true}",))
    for name in table.rivals:
        own = [row.rivals[name] for row in table.rows if name in row.rivals]
        if wrong := [each for each in own if each.wrong]:
            yield Note(f"The rival {{}} is wrong in {counted(len(wrong), 'row')}: {{}}.", (name, wrong[0].reason))
        if lacking := [each for each in own if each.reason and not each.wrong]:
            yield Note(f"The rival {{}}, in {counted(len(lacking), 'row')}: {{}}.", (name, lacking[0].reason))
