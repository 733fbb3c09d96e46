import csv

from opgauge.records import Accuracy, CaseResult, Coverage, Score
from opgauge.reporting.markdown import HardwareSection, markdown
from opgauge.reporting.table import tables_of
from opgauge.reporting.table_text import table_csv
from opgauge.reporting.text import report_lines
from table_samples import HOSTILE, table_report, timed


def lines_of(report, width=200):
    return [line.text for line in report_lines(report, width)]


def words_of(report):
    return [" ".join(line.split()) for line in lines_of(report)]


def test_a_row_has_every_figure_and_noise_is_marked():
    words = words_of(table_report())
    assert "128 256 µs 128 µs 2.00× ±2% 3.00× ±4% 0.50× ±2% 8 GB/s (40%) 524 kB 0.40 → 0.60 30%" in words
    assert any(line.startswith("1 1 µs 1 µs ~1.00× ±2%") for line in words)
    assert "geomean 2.00× ±2% 3.00× ±4% 0.50× ±2%" in words
    assert "Worst row: rows=1, at ~1.00× ±2%." in words


def test_columns_that_say_nothing_go_and_the_rest_fit_the_terminal():
    lines = lines_of(table_report([timed(1, 2, bits=0), timed(2, 2, bits=0)]))
    (heading,) = [line for line in lines if "before" in line]
    assert not any(word in heading for word in ("dtype", "pass", "memory", "error", "bits"))
    assert "  No output bit changed." in lines
    narrow = [line for line in lines_of(table_report(), 80) if line.startswith("  ")]
    assert max(map(len, narrow)) <= 80
    assert any("bits changed" in line for line in narrow)


def test_a_listed_call_that_was_not_timed_has_a_row_where_its_bits_changed():
    def listed(name, bits):
        base, head = (Score(within_tolerance=True, rms_error=each) for each in (0.2, 0.3))
        accuracy = Accuracy(verdict="same", base=base, head=head, bits_changed=bits)
        return CaseResult(id=f"norm/float32/{name}", op="norm", dtype="float32", accuracy=accuracy, listed=True)

    words = words_of(table_report([listed("8/normal", 0), listed("9/normal", 0.34), listed("9/normal/grad0+1", 0.5)]))
    assert words[2:6] == [
        "norm, 9, float32",
        "pass RMS error (ULP) bits changed",
        "forward 0.20 → 0.30 34%",
        "backward 0.20 → 0.30 50%",
    ]


def test_an_unchanged_kernel_is_left_out_unless_it_moved_and_a_long_table_keeps_its_worst_rows():
    cases = [timed(1, 1, op="still", verdict="same", bits=0), timed(1, 2, op="moved", bits=0)]
    cases += [timed(rows, 0.5 if rows == 99 else 2) for rows in range(1, 101)]
    report = table_report(cases, coverage=[Coverage(op=op, unchanged=True) for op in ("still", "moved")])
    assert {table.op for table in tables_of(report)} == {"norm", "moved"}
    text = "\n".join(words_of(report.model_copy(update={"cases": cases[2:]})))
    assert "Worst row: rows=99" in text
    assert "Left out for length: 40 rows." in text


def test_a_repository_s_text_stays_text():
    report = table_report([timed(1, 2, variant=HOSTILE), timed(2, 2)])
    rows = [
        line for line in markdown([HardwareSection.of(report, {})], "", most_bytes=9000).split("\n") if "|" in line[:1]
    ]
    assert len({row.count("|") for row in rows}) == 1
    assert "`` =a¦`b`<img src=x>@all ``" in rows[2]
    assert next(csv.DictReader(table_csv(tables_of(report)).splitlines()))["variant"].startswith("'=a|")
    assert table_csv([]).startswith("kernel,dtype,shapes,")
