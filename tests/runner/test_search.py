"""Faults that the listed calls do not show, each beside its right twin. One comparison and one run hold them all."""

import subprocess
import sys

import pytest
import yaml

from opgauge.reporting.markdown import HardwareSection, markdown
from opgauge.reporting.text import report_lines
from opgauge_runner.progress import silent
from opgauge_runner.repro.reproduce import reproduce
from repositories import Repository, with_verdict

PLAIN = """
import numpy as np
def row_sums(x, negated=False): return x.sum(-1) * (-1 if negated else 1)
def scaled(x, scales): return x * scales.repeat(32, -1)
def product(x, y): return x @ y
def pick(x, places): return x[places]
def segments(x, offsets): return np.stack([x[a:b].sum(0) for a, b in zip(offsets, offsets[1:])])
def clipped(x): return np.tanh(x / 1000)
def to_pick(): yield (np.random.randn(16, 8).astype("f4"), np.arange(16)), {}
def to_segment(): yield (np.random.randn(16, 8).astype("f4"), np.arange(0, 17, 4)), {}
def built(rows=4, tiles=2): yield (np.random.randn(rows, 8 * tiles).astype("f4"),), {}
"""
ROWS = {"baseline": "plain:row_sums", "shapes": [[[4, 256]]]}
# By name: its entry, what is wrong with it, and what its finding must say.
KERNELS = {
    "tail": (ROWS, "row_sums(x[..., : x.shape[-1] // 128 * 128], **k)", "x.1 is no multiple of 128"),
    "long": (ROWS, "row_sums(x[..., :3000], **k)", "x.1 is above 3000; smallest: 1x3001"),
    "flag": (ROWS, "row_sums(x)", "negated=True"),
    "one_row": (ROWS, "row_sums(x, **k) * (x.shape[0] > 1)", "x.0 is 1"),
    "ratio": (
        {"baseline": "plain:scaled", "shapes": [[[4, 128], [4, 4]]]},
        "scaled(x, y[0]) * (np.arange(x.shape[-1]) < x.shape[-1] // 64 * 64)",
        "x.1 is no multiple of 64",
    ),
    "square": (
        {"baseline": "plain:product", "shapes": [[[8, 8], [8, 8]]]},
        "x[..., : x.shape[-2]] @ y[0][..., : x.shape[-2], :]",
        "differs from",
    ),
    "identity": ({"baseline": "plain:pick", "examples": "plain:to_pick"}, "x[: len(y[0])].copy()", "wrong where"),
    "width": (
        {"baseline": "plain:pick", "examples": "plain:to_pick"},
        "x[y[0] // (8 // y[0].itemsize)]",
        "its indices are int32",
    ),
    "empty_segment": (
        {"baseline": "plain:segments", "examples": "plain:to_segment"},
        "np.add.reduceat(x, y[0][:-1].clip(0, len(x) - 1))",
        "its lengths are uneven",
    ),
    "builder": (
        {"baseline": "plain:row_sums", "examples": "plain:built"},
        "row_sums(x[:, :40], **k)",
        "tiles is above 5",
    ),
}
LIMITED = """def limited(x, **k):
    assert x.shape[-1] % 64 == 0
    return row_sums(x.reshape(*x.shape[:-1], -1, 64).sum(-1), **k)
"""


def module(expression):
    return f"from plain import *\ndef kernel(x, *y, **k):\n    return ({expression}).astype(x.dtype)\n"


def suite_of(kernels, **more):
    common = {"framework": "numpy", "dtypes": ["float32"], "checks": ["accuracy"]}
    return yaml.safe_dump({**common, "kernels": kernels, **more})


def entry_of(name, **more):
    return {"call": f"{name}:kernel", "layouts": False, **KERNELS[name][0], **more}


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    repository = Repository(tmp_path_factory.mktemp("search") / "library")
    suite = suite_of({name: entry_of(name) for name in KERNELS} | {"limited": {"call": "limited:limited", **ROWS}})
    right = {name: f"{entry['baseline'][6:]}(x, *y, **k)" for name, (entry, _, _) in KERNELS.items()}
    files = {"plain.py": PLAIN, "limited.py": f"from plain import *\n{LIMITED}"}
    repository.commit(suite=suite, files=files | {f"{name}.py": module(each) for name, each in right.items()})
    repository.commit(files={f"{name}.py": module(wrong) for name, (_, wrong, _) in KERNELS.items()})
    return repository


@pytest.fixture(scope="module")
def comparison(library):
    return library.compare()


@pytest.mark.parametrize("name", KERNELS)
def test_a_finding_says_what_it_depends_on(comparison, name):
    (finding,) = (each for each in comparison.findings if each.op == name)
    assert KERNELS[name][2] in finding.depends_on


def test_right_kernels_pass_and_only_their_counts_are_kept(library):
    report = library.measure("HEAD~1", None).report
    assert report.verdict == "passed"
    assert not any(case.searched for case in report.cases)
    assert all(each.searched >= 50 for each in report.coverage), report.coverage


def test_the_listed_calls_alone_show_none_of_it(library):
    report = library.compare(search=0)
    assert (report.verdict, {each.searched for each in report.coverage}) == ("passed", {0})


def test_a_first_run_prints_the_limit_that_makes_it_pass(library):
    report = library.run(suite_text=suite_of({"tail": entry_of("tail")}))
    (finding,) = report.findings
    assert any(finding.limit in line.text for line in report_lines(report))
    assert (
        library.run(suite_text=suite_of({"tail": entry_of("tail", **yaml.safe_load(finding.limit))})).verdict
        == "passed"
    )


def test_its_id_and_its_reproducer_show_the_smallest_case(library, comparison):
    (case_id, *_) = next(each.cases for each in comparison.findings if each.op == "long")
    assert [case.id for case in with_verdict(library.compare(case_ids=frozenset([case_id])), "regressed")] == [case_id]
    script = reproduce(comparison, "long", None, silent)  # which has seen it pass on the base
    done = subprocess.run([sys.executable, "-B", "-"], input=script, cwd=library.path, capture_output=True, text=True)
    assert done.returncode == 1


def test_a_finding_s_case_is_reported_once_it_is_mended(library, comparison):
    (case_id, *_) = next(each.cases for each in comparison.findings if each.op == "tail")
    suite = suite_of({"tail": entry_of("tail")})
    report = library.measure("HEAD~1", "HEAD", suite_text=suite, first_cases=(case_id,)).report
    assert [(case.id, case.accuracy.verdict) for case in report.cases if case.searched] == [(case_id, "improved")]


def test_a_cap_that_cuts_it_short_is_said(library):
    (coverage,) = library.run(suite_text=suite_of({"tail": entry_of("tail")}, search=1e-9)).coverage
    assert "cut short" in coverage.reason


def test_named_axes_are_crossed_and_a_head_cannot_hide_behind_a_new_limit(repository):
    entry = entry_of("tail", shapes=[[["rows", "width"]]], sizes={"rows": [1, 4], "width": [128, 256]})
    repository.commit(suite=suite_of({"tail": entry}), files={"plain.py": PLAIN, "tail.py": module("row_sums(x, **k)")})
    listed = {case.id.split("/")[2] for case in repository.run(search=0, sizes={"rows": [3]}).cases}
    assert listed == {"3x128", "3x256"}
    entry["sizes"]["width"] = {"values": [128, 256], "multiple_of": 128}
    repository.commit(suite=suite_of({"tail": entry}), files={"tail.py": module(KERNELS["tail"][1])})
    assert "width is no multiple of 128" in repository.compare().findings[0].summary


def test_changed_lines_that_never_ran_are_named(repository):
    source = "from plain import *\ndef kernel(x, **k):\n    if x.dtype.kind == 'c':\n        return {}\n    return {}\n"
    files = {"plain.py": PLAIN, "tail.py": source.format("x", "row_sums(x, **k)"), "native.cu": "one\n"}
    repository.commit(suite=suite_of({"tail": entry_of("tail")}), files=files)
    repository.commit(files={"tail.py": source.format("-x", "row_sums(+x, **k)"), "native.cu": "two\n"})
    report = repository.compare()
    lines = {each.file: (each.run, each.not_run, each.unknown) for each in report.changes}
    assert lines == {"tail.py": ([5], [4], []), "native.cu": ([], [], [1])}
    assert "not run: tail.py:4" in [line.text.strip() for line in report_lines(report)][:4]
    assert "not run: tail.py:4" in markdown([HardwareSection.of(report, {})], "passed", most_bytes=10_000)
