"""The table, claims, rivals and cliffs, from real probes under a simulated clock."""

import csv

import pytest

from opgauge.errors import OpgaugeError
from opgauge.reporting.table import tables_of
from opgauge.reporting.text import report_lines
from repositories import opgauge

SUITE = """
framework: numpy
dtypes: [float32]
checks: [latency]
kernels:
  scale:
    call: kernels:scale
    baseline: plain:scale
    shapes: [[[rows, width]]]
    sizes: {rows: [4, 64], width: [256]}
"""
CLOCK = """
from opgauge_runner.probe import clocks, timed

now = 0
clocks.perf_counter_ns = timed.perf_counter_ns = lambda: now
clocks.queue_clock = lambda: lambda: 0

def take(nanoseconds):
    global now
    now += int(nanoseconds)
"""


def function(nanoseconds, result="x * 0.1", name="scale"):
    return f"from clock import take\n\ndef {name}(x):\n    take({nanoseconds})\n    return {result}\n"


FILES = {"clock.py": CLOCK, "plain.py": function(3e5)}


@pytest.fixture(autouse=True)
def no_profiling(monkeypatch):
    monkeypatch.setattr("opgauge_runner.timing.latency.profile_finding", lambda sides, slowdowns: None)


def commit_both(repository, head, base=None, suite=SUITE):
    repository.commit(base or function(1e5), suite, FILES)
    repository.commit(head)


def test_a_gain_is_a_table_with_its_changed_bits_and_a_claim_is_held_to_its_mean(repository, tmp_path):
    commit_both(repository, function("5e4 if len(x) > 8 else 8e4", "x / 10"))
    arguments = ["compare", "HEAD~1", "HEAD", "--search", "off", "--csv", tmp_path / "table.csv", "--min-speedup"]
    done = opgauge(*arguments, "1.5", cwd=repository.path)
    assert done.returncode == 0, done.stdout + done.stderr
    words = " ".join(done.stdout.split())
    assert "4 100 µs 80 µs 1.25× ±1% 3.75× ±2%" in words
    assert "geomean 1.58× ±1%" in words
    assert "Worst row: rows=4, at 1.25× ±1%." in words
    small, large = csv.DictReader((tmp_path / "table.csv").read_text().splitlines())
    assert (small["size_rows"], float(small["speedup"]), float(large["speedup"])) == ("4", 1.25, 2)
    assert 0.1 < float(large["bits_changed"]) < 0.4
    assert float(large["rms_error_after"]) < float(large["rms_error_before"])

    report = repository.compare(min_speedup=1.6, search=0)
    assert (report.exit_status, report.claim.shown, report.findings) == (1, False, [])
    assert report.reason.startswith("A speed-up of 1.6× is not shown: the geometric mean is 1.58×")
    with pytest.raises(OpgaugeError, match="only accuracy is checked"):
        repository.compare(min_speedup=1.1, checks=("accuracy",))


def test_a_claim_is_about_the_changed_kernel_and_needs_it_to_be_right(repository):
    suite = SUITE + "  other: {call: 'kernels:other', baseline: 'plain:scale', shapes: [[[8, 8]]]}\nsearch: false\n"
    other = function(1e5, name="other")
    commit_both(repository, function(5e4) + other, function(1e5) + other, suite)
    report = repository.compare(min_speedup=1.9)
    assert (report.verdict, [table.op for table in tables_of(report)]) == ("passed", ["scale"])
    repository.commit(function(2e4, "x * 0.2") + other)
    report = repository.compare(min_speedup=1.1)
    (table,) = tables_of(report)
    assert (report.claim.shown, table.mean, [row.wrong for row in table.rows]) == (False, None, [True, True])


def test_a_rival_that_is_wrong_or_cannot_run_costs_only_its_column(repository):
    rivals = {
        "right.py": function(2e5),
        "wrong.py": function(2e4, "x"),
        "raises.py": function(1, "1 / 0"),
        "aborts.py": "import os\nos.abort()",
    }
    entries = ", ".join(f"{name[:-3]}: '{name[:-3]}:scale'" for name in [*rivals, "absent.py"])
    repository.commit(function(1e5), f"{SUITE}    rivals: {{{entries}, jit: compile}}\n", FILES | rivals)
    report = repository.run()
    assert report.verdict == "passed"
    for case in report.cases:
        found = case.latency.rivals
        assert (found["right"].ratio, found["right"].seconds) == pytest.approx((2, 2e-4))
        assert [name for name, each in found.items() if each.wrong] == ["wrong"]
        assert [name for name, each in found.items() if each.ratio] == ["right", "wrong"]
    text = "\n".join(line.text for line in report_lines(report))
    for phrase in ("wrong: 0.20×", "ZeroDivisionError", "SIGABRT", "No module named 'absent'", "no compiled mode"):
        assert phrase in text
    assert "vs raises" not in text
    assert "before" not in text


def branching(condition):
    return function(1e5).replace("    return", f"    if {condition}:\n        take(2e5)\n    return")


@pytest.mark.parametrize(
    ("base", "head", "case", "why"),
    [
        ("False", "x.shape[1] % 2", "64x257/timed/searched", "an odd width"),
        ("False", "not x.flags.c_contiguous", "64x256/timed/transposed/searched", "a strided input"),
        ("x.size > 64_000", "x.size > 44_800", "64x701/timed/searched", "between 700 and 701 for width"),
    ],
)
def test_a_cliff_at_an_unlisted_size_is_a_finding_that_its_id_shows_again(repository, base, head, case, why):
    commit_both(repository, branching(head), branching(base))
    report = repository.compare()
    (finding,) = report.findings
    assert (report.verdict, finding.kind) == ("regressed", "latency")
    assert f"scale/float32/{case}" in finding.cases
    assert finding.summary.startswith("scale float32: 3.00× slower at")
    assert [each.latency.verdict for each in report.cases if not each.searched] == ["same", "same"]
    if "odd" in why:  # its mending is told under the same id, which is how a service closes the finding
        mended = repository.compare(base="HEAD", head="HEAD~1")
        assert (finding.cases[0], "faster") in [(each.id, each.latency.verdict) for each in mended.cases]
    again = repository.compare(case_ids=frozenset([f"scale/float32/{case}"]))
    assert [each.latency.verdict for each in again.cases] == ["slower"]
    assert why in finding.summary or finding.cases[0] != f"scale/float32/{case}"


def test_unlisted_calls_that_are_a_little_slower_or_were_wrong_before_are_no_cliffs(repository):
    base = function(1e5, "x * 0.1 if x.flags.c_contiguous else x * 0.2")
    commit_both(repository, function("1e5 + 1.5e4 * (x.shape[1] % 2) + 2e5 * (not x.flags.c_contiguous)"), base)
    report = repository.compare()
    assert (report.verdict, len(report.cases)) == ("passed", 2)
    assert report.coverage[0].searched_timed >= 3
