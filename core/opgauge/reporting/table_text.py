"""The table for a terminal, and as CSV."""

import csv
import io
from collections.abc import Iterator, Sequence

from opgauge.names import harmless
from opgauge.reporting.table import KernelTable, record_keys, records_of
from opgauge.reporting.table_cells import Column, WordedTable

_GAP = "  "
MEAN = "geomean"
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def table_lines(worded: WordedTable, width: int) -> Iterator[tuple[str, str]]:
    """Each with its style. Columns that do not fit go into a further block, which repeats the calls."""
    calls = [each for each in worded.columns if each.kind == "call"]
    yield worded.title, "bold"
    for number, block in enumerate(_blocks(worded, width - sum(map(_width, calls)) - len(MEAN))):
        yield from [("", "")] * bool(number)
        columns = [*calls, *block]
        texts = [[each.heading for each in columns]]
        filled = [index for index in range(len(worded.rows)) if any(each.cells[index].text for each in block)]
        texts += [[each.cells[index].text for each in columns] for index in filled]
        tones = ({each.cells[index].tone for each in block} for index in filled)
        styles = ["dim", *("red" if "bad" in each else "" for each in tones)]
        if calls and any(each.mean.text for each in block):
            texts.append([MEAN, *(each.mean.text for each in columns[1:])])
            styles.append("bold")
        widths = [max(map(len, each)) for each in zip(*texts, strict=True)]
        for line, style in zip(texts, styles, strict=True):
            pairs = enumerate(zip(line, widths, strict=True))
            cells = (text.ljust(room) if at < len(calls) else text.rjust(room) for at, (text, room) in pairs)
            yield (_GAP + _GAP.join(cells)).rstrip(), style
    yield from ((_GAP + note.worded(), "dim") for note in worded.notes)


def _width(column: Column) -> int:
    return len(_GAP) + max(map(len, [column.heading, column.mean.text, *(each.text for each in column.cells)]))


def _blocks(worded: WordedTable, room: int) -> list[list[Column]]:
    figures = [each for each in worded.columns if each.kind != "call"]
    if sum(map(_width, figures)) <= room:
        return [figures]
    blocks: list[list[Column]] = []
    for column in figures:
        if blocks and blocks[-1][0].kind == column.kind and sum(map(_width, [*blocks[-1], column])) <= room:
            blocks[-1].append(column)
        else:
            blocks.append([column])
    return blocks


def table_csv(tables: Sequence[KernelTable]) -> str:
    file = io.StringIO()
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(record_keys(tables))
    writer.writerows(map(_inert, record.values()) for record in records_of(tables))
    return file.getvalue()


def _inert(value: object) -> object:
    """A spreadsheet would run a text that starts like a formula."""
    if isinstance(value, str):
        return "'" * value.startswith(_FORMULA_STARTS) + harmless(value)
    return f"{value:.6g}" if isinstance(value, float) and not value.is_integer() else value
