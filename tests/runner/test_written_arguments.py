"""Arguments that the baseline writes are results, and those that it leaves must be left."""

import pytest
import yaml

from opgauge_runner.progress import silent
from opgauge_runner.repro.reproduce import reproduce
from repositories import Repository

PLAIN = """
def add_norm(x, residual, workspace):
    residual += x
    x[...] = residual / ((residual**2).mean(-1, keepdims=True) + 1) ** 0.5
"""
# By name: what it does after the baseline, its `scratch`, and the result that is then wrong.
KERNELS = {
    "right": ("pass", [], None),
    "returns_too": ("return x", [], None),
    "spoils_one": ("residual *= -1", [], "residual"),
    "spoils_the_other": ("x[..., -1] = 0", [], "x"),
    "uses_its_workspace": ("workspace[...] = 0", [], ""),
    "may_use_its_workspace": ("workspace[...] = 0", ["workspace"], None),
}


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    repository = Repository(tmp_path_factory.mktemp("written") / "library")
    entry = {"baseline": "plain:add_norm", "shapes": [[[8, 32], [8, 32], [5]]], "search": False}
    kernels = {name: {"call": f"kernels:{name}", "scratch": own[1], **entry} for name, own in KERNELS.items()}
    suite = yaml.safe_dump({"framework": "numpy", "dtypes": ["float32"], "checks": ["accuracy"], "kernels": kernels})
    source = "def {}(x, residual, workspace):\n    __import__('plain').add_norm(x, residual, workspace)\n    {}\n"
    repository.commit("".join(source.format(name, "pass") for name in KERNELS), suite, {"plain.py": PLAIN})
    repository.commit("".join(source.format(name, own[0]) for name, own in KERNELS.items()))
    return repository


@pytest.mark.parametrize("command", ["run", "compare"])
def test_the_wrong_result_is_named(library, command):
    report = getattr(library, command)()
    cases = {case.id: case.accuracy for case in report.cases}
    found = {finding.op: cases[finding.cases[0]].result or "" for finding in report.findings}
    assert found == {name: own[2] for name, own in KERNELS.items() if own[2] is not None}
    assert "residual" in reproduce(report, "spoils_one", None, silent)


def test_a_timed_call_gets_its_inputs_back(library):
    (case,) = library.run(checks=("latency",), pattern="right/").cases
    assert (case.latency.verdict, case.accuracy) == ("measured", None)
