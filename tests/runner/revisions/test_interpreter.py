"""`--python`, with the oldest Python and NumPy that it is promised for."""

import sys

import pytest

from opgauge.errors import OpgaugeError
from opgauge_runner.progress import silent
from opgauge_runner.repro.reproduce import reproduce
from opgauge_runner.revisions.interpreter import interpreter
from repositories import NAIVE_SOFTMAX, STABLE_SOFTMAX, opgauge, strict_json, suite_of

ALONE = """
    import importlib.util, sys
    assert sys.version_info[:2] == (3, 9) and np.__version__.startswith("1.23.")
    assert not any(map(importlib.util.find_spec, ["opgauge_cli", "pydantic", "scipy", "torch", "ml_dtypes"]))
    def double(x):
        return x + x
    def plain_double(x):
        return 2 * x
"""
TEST = """
    import kernels, numpy as np
    def test_it():
        np.testing.assert_allclose(kernels.softmax(np.float32([[100, 100]])), 0.5)
"""
SUITE = """
    framework: numpy
    dtypes: [float32]
    build: python -c 'import sys; assert sys.version_info < (3, 10)' && pip --version
    ops: [erf, exp]
    kernels:
      softmax: kernels:softmax
      double: {call: 'kernels:double', baseline: 'kernels:plain_double', shapes: [[[64, 67]]]}
    pytest: test_it.py
    input_classes: [large]
    latency: {shapes: [[64, 67]], threshold: 3}
"""
BACKEND = """
from opgauge_runner.probe.backends.numpy_backend import NumpyBackend
class Chip(NumpyBackend):
    pass
"""


def files_of(python):
    return {path: path.lstat().st_mtime_ns for path in (python.parents[1] / "lib" / "python3.9").rglob("*")}


def test_builds_probes_and_tests_run_in_the_other_python_and_leave_it_as_it_was(repository, old_python):
    repository.commit(STABLE_SOFTMAX + ALONE, SUITE, {"test_it.py": TEST})
    repository.commit(NAIVE_SOFTMAX + ALONE)
    before = files_of(old_python)
    done = opgauge("compare", "HEAD~1", "HEAD", "--json", "--python", old_python, cwd=repository.path)
    report = strict_json(done.stdout)
    assert done.returncode == 1, done.stderr
    assert {each["op"] for each in report["findings"]} == {"softmax", "test_it.test_it"}
    assert report["head"]["software"]["numpy"].startswith("1.23.")
    assert any(case["latency"] and case["latency"].get("speedup") for case in report["cases"])
    assert all("needs scipy" in case["accuracy"]["reason"] for case in report["cases"] if case["op"] == "erf")
    assert files_of(old_python) == before


def test_a_backend_that_only_the_other_python_has_works_up_to_a_reproducer(
    repository, old_python, monkeypatch, tmp_path
):
    (tmp_path / "site/chip-1.dist-info").mkdir(parents=True)
    (tmp_path / "site/chip-1.dist-info/entry_points.txt").write_text("[opgauge.backends]\nchip = chip:Chip\n")
    (tmp_path / "site/chip-1.dist-info/METADATA").write_text("Name: chip\nVersion: 1\n")
    (tmp_path / "site/chip.py").write_text(BACKEND)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    monkeypatch.setenv("OPGAUGE_PYTHON", str(old_python))
    repository.commit(NAIVE_SOFTMAX + ALONE, suite_of("softmax", framework="chip"))
    report = repository.run(pattern="256x67/large")
    assert (report.framework, report.verdict) == ("chip", "failed")
    assert "def main" in reproduce(report, "softmax", None, silent)


@pytest.mark.parametrize(
    ("given", "message"),
    [("/no/such/python", "there is no program"), ("true", "does not answer as a Python"), ("false", "status 1")],
)
def test_what_is_no_python_is_refused(monkeypatch, given, message):
    monkeypatch.setenv("OPGAUGE_PYTHON", given)
    with pytest.raises(OpgaugeError, match=message):
        interpreter()


def test_an_environments_folder_stands_for_its_python(monkeypatch):
    monkeypatch.setenv("OPGAUGE_PYTHON", sys.prefix)
    assert interpreter().is_own
