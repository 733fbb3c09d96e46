"""What a run spares, and what it keeps when it is cut short."""

import json
import signal
import subprocess
import sys
import time

import pytest

from opgauge.errors import OpgaugeError
from opgauge.suite.reading import parse_suite
from opgauge_runner import cache
from repositories import NAIVE_SOFTMAX, STABLE_SOFTMAX, opgauge, suite_of, with_verdict

HEAD = "framework: numpy\ndtypes: [float32]\nchecks: [accuracy]\n"
TWO_FILES = HEAD + "search: false\nkernels:\n  sin: sine:sin\n  exp: power:exp\n"
FILES = {
    "sine.py": "from helper import sin\n",
    "helper.py": "from numpy import sin\n",
    "power.py": "from numpy import exp\n",
}


def cases_of(report, op):
    return sum(case.op == op for case in report.cases)


@pytest.mark.parametrize(
    ("files", "spared"),
    [
        ({"power.py": "import numpy\nexp = numpy.exp\n"}, ["sin"]),
        ({"helper.py": "import numpy\nsin = numpy.sin\n"}, ["exp"]),
        ({"README.md": "Words."}, ["sin", "exp"]),
        ({"table.json": "[]"}, []),
        ({"setup.py": ""}, []),
    ],
)
def test_only_what_the_commit_cannot_have_touched_is_spared(repository, files, spared):
    repository.commit(suite=TWO_FILES, files=FILES)
    repository.commit(files=files)
    report = repository.compare()
    assert [op for op in ("sin", "exp") if cases_of(report, op) == 1] == spared
    assert (report.verdict, any("cannot have touched" in note for note in report.notes)) == ("passed", bool(spared))


def test_a_spared_kernel_whose_bits_change_is_checked_whole_and_all_spares_none(repository):
    repository.commit(suite=TWO_FILES, files=FILES | {"sine.py": "import numpy\ndef sin(x): return numpy.sin(x)\n"})
    repository.commit(files={"power.py": "import numpy\nexp, numpy.sin = numpy.exp, numpy.cos\n"})
    report = repository.compare()
    assert ([finding.op for finding in report.findings], cases_of(report, "sin") > 20) == (["sin"], True)
    repository.commit(files=FILES)
    repository.commit(files={"README.md": "Words."})
    assert cases_of(repository.compare(checks_all=True), "sin") > 20


SLOW = "import time, numpy\ndef {0}(x):\n    time.sleep(0.1)\n    return numpy.{0}(x)\n"


def test_a_budget_cuts_depth_and_never_breadth(repository):
    repository.write(SLOW.format("sin") + SLOW.format("exp"), suite_of("sin", "exp"))
    report = repository.run(budget=3)
    assert (report.verdict, all(each.forward and each.unjudged for each in report.coverage)) == ("passed", True)
    assert repository.run(budget=1e-6).verdict == "error"


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_stopped_run_keeps_its_finding_and_leaves_no_files(repository, tmp_path, monkeypatch, stop):
    repository.commit(STABLE_SOFTMAX + "    from numpy import sin\n", suite_of("softmax", "sin"))
    repository.write(
        NAIVE_SOFTMAX.replace("return e", "return 2 * e") + "    def sin(x): __import__('time').sleep(1)\n"
    )
    (tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    command = [
        sys.executable,
        "-P",
        "-m",
        "opgauge_cli",
        "compare",
        "main",
        ".",
        "--json",
        "--junit",
        tmp_path / "j.xml",
    ]
    with subprocess.Popen(command, cwd=repository.path, text=True, stdout=-1, stderr=-1) as process:
        assert any(line.startswith("Found: softmax") for line in process.stderr)
        process.send_signal(stop)
        report = json.loads(process.communicate()[0])
    assert (process.returncode, report["verdict"]) == (1, "regressed")
    assert any(case["accuracy"].get("excused_by") == "out_of_time" for case in report["cases"])
    assert ((tmp_path / "j.xml").exists(), list((tmp_path / "temporary").iterdir())) == (True, [])


def test_a_run_that_is_stopped_with_nothing_wrong_is_an_error(repository):
    from opgauge_runner.job import Job, measure

    repository.write(STABLE_SOFTMAX, suite_of("softmax"))
    stages = []
    job, note = Job(".", None, str(repository.path)), lambda stage, *counts: stages.append(stage)
    report = measure(job, note, is_stopped=lambda: "Searching softmax" in stages).report
    assert (report.verdict, bool(with_verdict(report, "passed"))) == ("error", True)


def test_a_baseline_that_hangs_is_named_within_the_timeout(repository):
    entry = "kernels:\n  own: {call: 'kernels:own', baseline: 'kernels:plain', shapes: [[[4, 4]]]}\n"
    repository.write("def own(x): return x\ndef plain(x): __import__('time').sleep(600)", f"{HEAD}timeout: 1\n{entry}")
    assert "the baseline kernels:plain did not return" in repository.run().reason


def test_a_flood_of_output_is_a_hang_and_fills_no_disk(repository, tmp_path):
    sizes = tmp_path / "sizes"
    flood = f"""
        import os
        def sin(x):
            while True:
                os.write(1, bytes(2**20))
                open({str(sizes)!r}, "a").write(f"{{os.fstat(1).st_blocks * 512}} ")
    """
    repository.write(flood, suite_of("sin", more="timeout: 2\n"))
    started = time.monotonic()
    (case,) = repository.run(case_ids=frozenset(["sin/float32/16x67/normal"])).cases
    assert case.accuracy.head.fault in ("timeout", "crash", "exception")
    assert max(map(int, sizes.read_text().split())) < 2**30
    assert time.monotonic() - started < 120  # far below the allowance for compiling


def test_an_error_s_escapes_do_not_reach_the_terminal(tmp_path):
    (tmp_path / "fast.py").write_text("import numpy\ndef f(x): pass\nraise RuntimeError('\\x1b[2J\\x1b[HRIGHT 9x')")
    (tmp_path / "plain.py").write_text("import numpy\ndef f(x): return x + 1")
    done = opgauge("check", "fast.py:f", "--baseline", "plain.py:f", "--shapes", "4x4", cwd=tmp_path)
    assert (done.returncode, "\x1b" in done.stdout + done.stderr) == (2, False)
    assert "COULD NOT JUDGE" in done.stdout


def test_what_cannot_fit_is_refused_with_what_it_needs(repository):
    entry = "kernels:\n  exp: {call: 'numpy:exp', shapes: [[[1000000, 100000]]]}\n"
    repository.write(suite=f"{HEAD}memory_limit_gb: 1\n{entry}")
    report = repository.run()
    assert "of memory, and the suite allows 1 GB" in report.coverage[0].reason
    assert report.verdict == "error"
    with pytest.raises(OpgaugeError, match=r"1,?000"):
        parse_suite(f"{HEAD}kernels:\n  exp: {{call: 'numpy:exp', shapes: {[[[n]] for n in range(20_000)]}}}")


LARGE = """
import numpy as np
def plain(x, weight): return x * weight
def by_count(x, weight): return x * weight * max(1, len(x) / 1000)
def one_wrong(x, weight):
    out = x * weight
    out[2999:3000, -1:] *= np.float32(1.01)
    return out
"""


@pytest.mark.parametrize(
    ("call", "baseline", "verdict"),
    [("plain", "plain", "passed"), ("one_wrong", "plain", "failed"), ("plain", "by_count", "failed")],
)
def test_a_large_call_is_judged_in_every_row(repository, call, baseline, verdict):
    entry = f"call: 'kernels:{call}', baseline: 'kernels:{baseline}', shapes: [[[3000, 256], [256]]]"
    repository.write(LARGE, f"{HEAD}kernels:\n  own: {{{entry}}}\n")
    (case,) = repository.run(case_ids=frozenset(["own/float32/3000x256,256/normal"])).cases
    assert (case.accuracy.verdict, case.accuracy.head.outputs) == (verdict, 3000 * 256)


def test_an_earlier_save_s_copy_is_dropped(repository, tmp_path, monkeypatch):
    monkeypatch.setenv("OPGAUGE_CACHE_DIR", str(tmp_path / "cache"))
    repository.commit(STABLE_SOFTMAX, suite_of("softmax"))
    for save in range(3):
        repository.write(f"{STABLE_SOFTMAX}    SAVE = {save}\n")
        repository.measure(".", "HEAD", pattern="256x67/large")
        cache.drop_superseded()
    assert len(list(cache.cache_folder("sources").glob("*/"))) == 2
    cache.let_go()
