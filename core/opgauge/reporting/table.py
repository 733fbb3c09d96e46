"""The table of a pull request: a row for each listed call of each changed kernel. Every output is drawn from this."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from opgauge.records import Accuracy, CaseResult, Latency, Report, Rival, Score, Speedup
from opgauge.verdicts.findings import accuracy_counts
from opgauge.verdicts.speedups import geometric_mean, has_moved, over_base, over_rival, unchanged_ops

__all__ = ["KernelTable", "TableRow", "records_of", "tables_of"]

_BACKWARD = re.compile(r"grad(\d[\d+]*)?(parameters)?")
_SHAPES = re.compile(r"(\d+(x\d+)*|0d|scalar)(,(\d+(x\d+)*|0d|scalar))*")
_UNSAID = ("timed", "timed-given", "normal", "given", "searched")


class RowKey(NamedTuple):
    """What a case's id says of its row. A timed case and the listed call that it times have the same."""

    op: str
    dtype: str
    shapes: str
    variant: tuple[str, ...]  # keywords, a layout or a mode
    backward: bool

    @classmethod
    def of(cls, result: CaseResult) -> "RowKey":
        parts = [each for each in result.id.split("/") if each not in _UNSAID]
        parts = parts[1:] if parts[:1] == [result.op] else parts
        parts = parts[1:] if parts and result.dtype in parts[0].split(",") else parts
        shapes = parts.pop(0) if parts and _SHAPES.fullmatch(parts[0]) else ""
        variant = tuple(each.removeprefix("timed-") for each in parts if not _BACKWARD.fullmatch(each))
        return cls(result.op, result.dtype, shapes, variant, len(variant) < len(parts))


@dataclass(frozen=True)
class TableRow:
    case: str  # its id; of the timed case, where there is one
    call: RowKey
    sizes: Mapping[str, int] = field(default_factory=dict)
    latency: Latency | None = None
    accuracy: Accuracy | None = None
    wrong: bool = False  # its output is, so it has no speed-up
    searched: bool = False  # nobody listed it, and it counts towards no mean

    def variant(self, *, by_name: bool) -> tuple[str, ...]:
        """What else makes the call. `by_name`, less the sizes that have names."""
        said = {f"{name}={length}" for name, length in self.sizes.items()} if by_name else set()
        parts = (each.removeprefix("at:").split(",") for each in self.call.variant)
        return tuple(filter(None, (",".join(each for each in part if each not in said) for part in parts)))

    @property
    def before(self) -> float | None:
        return self.latency.base.seconds if self.latency and self.latency.base else None

    @property
    def after(self) -> float | None:
        return self.latency.head.seconds if self.latency and self.latency.head else None

    @property
    def speedup(self) -> Speedup | None:
        return over_base(self.latency) if self.latency and not self.wrong else None

    @property
    def over_baseline(self) -> Speedup | None:
        return self.latency.speedup if self.latency else None

    @property
    def rivals(self) -> Mapping[str, Rival]:
        return self.latency.rivals if self.latency else {}

    def over(self, rival: str) -> Speedup | None:
        return over_rival(self.rivals[rival]) if rival in self.rivals else None

    @property
    def scores(self) -> tuple[Score | None, Score | None]:
        """Before and after, where there was an error to measure."""
        sides = (self.accuracy.base, self.accuracy.head) if self.accuracy else (None, None)
        base, head = (each if each and each.rms_error is not None else None for each in sides)
        return base, head

    @property
    def bits_changed(self) -> float | None:
        return self.accuracy.bits_changed if self.accuracy else None


@dataclass(frozen=True)
class KernelTable:
    """Of one kernel."""

    op: str
    rows: Sequence[TableRow]
    compared: bool
    moved: bool = False  # some time or some bit is not what it was

    @property
    def rivals(self) -> list[str]:
        return list(dict.fromkeys(name for row in self.rows for name in row.rivals))

    def mean_of(self, figure: Callable[[TableRow], Speedup | None]) -> Speedup | None:
        """Geometric, of the listed rows. None where one is wrong."""
        if any(row.wrong for row in self.rows):
            return None
        return geometric_mean([each for row in self.rows if not row.searched and (each := figure(row))])

    def leading(self, row: TableRow) -> Speedup | None:
        """The speed-up that the table is about: over the base, or with none over the baseline."""
        return row.speedup if self.compared else row.over_baseline

    @property
    def mean(self) -> Speedup | None:
        return self.mean_of(self.leading)

    @property
    def worst(self) -> TableRow | None:
        ratios = {index: each.ratio for index, row in enumerate(self.rows) if (each := self.leading(row))}
        return self.rows[min(ratios, key=ratios.__getitem__)] if ratios else None


def tables_of(report: Report, cases: Sequence[CaseResult] | None = None) -> list[KernelTable]:
    """The most changed kernel first. `cases` stand in for the report's, and need only be the timed and listed ones."""
    by_op: dict[str, list[CaseResult]] = defaultdict(list)
    for result in report.cases if cases is None else cases:
        if result.latency or result.listed:
            by_op[result.op].append(result)
    unchanged = unchanged_ops(report, [each for own in by_op.values() for each in own])
    wrong = {each.op for each in report.findings if each.kind == "accuracy" and each.rank != "negligible"}
    tables = [
        KernelTable(
            op, rows, any(row.before or row.bits_changed is not None for row in rows), any(map(has_moved, results))
        )
        for op, results in by_op.items()
        if (rows := _rows(results, is_wrong=op in wrong))
    ]
    # Where nothing changed, that is the answer.
    return sorted([each for each in tables if each.op not in unchanged] or tables, key=_importance)


def _importance(table: KernelTable) -> tuple[bool, bool, float]:
    ratios = [each.ratio for row in table.rows if (each := row.speedup)] if table.moved else []
    is_slower = any(row.latency and row.latency.verdict == "slower" for row in table.rows)
    return not is_slower, not table.moved, min((min(each, 1 / each) for each in ratios), default=1)


def _rows(results: Sequence[CaseResult], *, is_wrong: bool) -> list[TableRow]:
    """A call that was not timed has a row only where its bits changed."""
    listed = {RowKey.of(each): each for each in results if each.listed}
    timed = [(RowKey.of(each), each) for each in results if each.latency and each.latency.head]
    rows = [_row(call, each, listed.pop(call, each), is_wrong) for call, each in timed]
    rows += [_row(call, each, each, is_wrong) for call, each in listed.items() if has_moved(each)]
    dtypes = list(dict.fromkeys(row.call.dtype for row in rows))
    return sorted(rows, key=lambda row: (row.searched, row.call.backward, dtypes.index(row.call.dtype)))


def _row(call: RowKey, result: CaseResult, twin: CaseResult, is_wrong: bool) -> TableRow:
    latency = result.latency
    wrong = [each for each in (result, twin) if accuracy_counts(each)]
    accuracy = (wrong[0] if wrong else twin).accuracy or (latency.outputs if latency else None)
    # A gain of a kernel that is wrong elsewhere has been called unsure.
    is_doubted = bool(is_wrong and latency and latency.verdict == "unsure")
    return TableRow(result.id, call, result.sizes, latency, accuracy, bool(wrong) or is_doubted, result.searched)


def records_of(tables: Sequence[KernelTable]) -> list[dict[str, Any]]:
    """Flat, in plain units, and each with the same keys: for a spreadsheet or a data frame."""
    axes = list(dict.fromkeys(name for table in tables for row in table.rows for name in row.sizes))
    rivals = list(dict.fromkeys(name for table in tables for name in table.rivals))
    return [dict(_fields(row, axes, rivals)) for table in tables for row in table.rows]


def record_keys(tables: Sequence[KernelTable]) -> list[str]:
    records = records_of(tables)
    return list(records[0] if records else dict(_fields(TableRow("", RowKey("", "", "", (), False)), (), ())))


def _fields(row: TableRow, axes: Sequence[str], rivals: Sequence[str]) -> Iterator[tuple[str, Any]]:
    def ends(name: str, speedup: Speedup | None) -> Iterator[tuple[str, Any]]:
        for end, suffix in (("ratio", ""), ("low", "_low"), ("high", "_high")):
            yield name + suffix, getattr(speedup, end, None)

    call, latency = row.call, row.latency
    yield from {"kernel": call.op, "dtype": call.dtype, "shapes": call.shapes}.items()
    yield from ((f"size_{name}", row.sizes.get(name)) for name in axes)
    yield from {"variant": " ".join(call.variant), "pass": "backward" if call.backward else "forward"}.items()
    yield from {"before_seconds": row.before, "after_seconds": row.after}.items()
    yield from ends("speedup", row.speedup)
    yield "verdict", "wrong" if row.wrong else latency and latency.verdict
    yield from ends("over_baseline", row.over_baseline)
    for name in rivals:
        yield from ends(f"rival_{name}_speedup", row.over(name))
        yield from ((f"rival_{name}_{key}", getattr(row.rivals.get(name), key, None)) for key in ("seconds", "wrong"))
    for key in ("bytes_per_second", "flops", "share_of_peak"):
        yield key, getattr(latency and latency.head, key, None)
    for side, when, score in zip(("base", "head"), ("before", "after"), row.scores, strict=True):
        yield f"peak_bytes_{when}", getattr(latency and latency.peak_memory, side, None)
        yield from ((f"{key}_{when}", getattr(score, key, None)) for key in ("rms_error", "max_error"))
    yield from {"bits_changed": row.bits_changed, "searched": row.searched, "case": row.case}.items()
