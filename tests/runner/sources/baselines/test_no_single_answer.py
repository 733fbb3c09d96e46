"""Lossy, random and validated NumPy kernels, right in the first commit and each with a fault in the second."""

import subprocess
import sys

import pytest

from opgauge_runner.audit.auditing import audit_suite
from opgauge_runner.job import Job
from opgauge_runner.progress import silent
from opgauge_runner.repro.reproduce import reproduce
from repositories import Repository, with_verdict

PLAIN = """
import numpy as np
def linear(x, weight): return x @ weight.T
def dropout(x, p=0.25): return x * np.random.binomial(1, 1 - p, x.shape).astype(x.dtype) / (1 - p)
def chose_the_best(chosen, scores, k):
    logits = scores["logits"]
    np.testing.assert_array_equal(np.take_along_axis(logits, chosen["experts"], -1), np.sort(logits)[:, -k:])
def to_route(): yield ({"logits": np.random.randn(512, 32).astype("f4")},), {"k": 2}
def anything(*arguments, **keywords): pass
"""
RIGHT = """
import numpy as np
def rounded(x, levels):
    step = abs(x).max(-1, keepdims=True).clip(1e-30) / levels
    return np.rint(x / step) * step
def quantised(x, weight): return rounded(x, 127) @ rounded(weight, 127).T
def dropout(x, p=0.25): return np.where(np.random.rand(*x.shape) < p, 0, x / (1 - p))
def route(scores, k): return {"experts": np.argsort(scores["logits"])[:, -k:]}
"""
SLIPS = {"(weight, 127)": "(weight, 63)", "x / (1 - p)": "x", '["logits"])': '["logits"].astype("f2"))'}
SUITE = """
framework: numpy
dtypes: float32
checks: accuracy
kernels:
  quantised:
    call: kernels:quantised
    baseline: plain:linear
    tolerance: {sqnr: 30}
    shapes: [[[16, 128], [32, 128]]]
  dropout: {call: "kernels:dropout", baseline: "plain:dropout", random: true, shapes: [[[16, 64]]], layouts: false}
  route: {call: "kernels:route", validate: "plain:chose_the_best", examples: "plain:to_route", layouts: false}
"""
KERNELS = {"quantised", "dropout", "route"}


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    repository = Repository(tmp_path_factory.mktemp("answers") / "library")
    repository.commit(RIGHT, SUITE, {"plain.py": PLAIN})
    wrong = RIGHT
    for right, slip in SLIPS.items():
        assert right in wrong
        wrong = wrong.replace(right, slip)
    repository.commit(wrong)
    return repository


@pytest.fixture(scope="module")
def comparison(library):
    return library.compare()


def test_a_first_run_passes_the_right_ones_and_what_is_inside_its_tolerance(library):
    assert library.measure("HEAD~1", None).report.verdict == "passed"
    assert {each.op for each in library.measure("HEAD", None).report.findings} == KERNELS - {"quantised"}


def test_a_stated_ratio_is_kept_to(library):
    report = library.run(suite_text=SUITE.replace("sqnr: 30", "relative_l2: 0.012"), pattern="quantised/*/normal")
    assert "allowed relative L2 error 0.012" in with_verdict(report, "failed")[0].accuracy.reason


def test_each_fault_is_a_regression(comparison):
    reasons = {case.op: case.accuracy.reason for case in with_verdict(comparison, "regressed")}
    assert " dB, was " in reasons["quantised"]
    assert "the baseline's is" in reasons["dropout"]
    assert "validator says" in reasons["route"]


@pytest.mark.parametrize(
    ("name", "said"), [("quantised", "signal-to-noise"), ("dropout", "the baseline's is"), ("route", "not equal")]
)
def test_a_reproducer_shows_it(library, comparison, name, said):
    script = reproduce(comparison, name, None, silent)  # which has seen it pass on the base
    done = subprocess.run([sys.executable, "-B", "-"], input=script, cwd=library.path, capture_output=True, text=True)
    assert (done.returncode, said in done.stderr, "opgauge" in script) == (1, True, False)


def test_audit_tells_a_validator_that_accepts_anything(library):
    suite = SUITE + "  lax: {call: 'kernels:route', validate: 'plain:anything', examples: 'plain:to_route'}\n"
    audit = audit_suite(Job(".", None, str(library.path), suite_text=suite, checks=("accuracy",)), silent)
    assert {each.op for each in audit.ops if "zeros" in each.caught and not each.through} == KERNELS
    assert [each.op for each in audit.ops if "zeros" in each.through] == ["lax"]
