"""The suite's `pytest:` section, on real repositories with real tests."""

import subprocess
import sys

import pytest

from opgauge.errors import OpgaugeError
from opgauge_runner.progress import silent
from opgauge_runner.repro.reproduce import reproduce
from repositories import with_verdict

SUITE = "framework: numpy\npytest: tests\n"
KERNELS = """
    import numpy as np
    def exp(x):
        return np.exp(x)
    def total(x):
        return x.sum(-1)
    def double(x):
        return x + x
"""
SLOPPY_EXP = KERNELS.replace("np.exp(x)", "np.exp(x) * np.float32(1.00002)")
TESTS = """
    import numpy as np, pytest
    from numpy.testing import assert_allclose
    import kernels

    @pytest.mark.parametrize("size", [20, 1000])
    def test_exp(size):
        x = np.random.randn(size).astype("float32")
        assert_allclose(kernels.exp(x), np.exp(x.astype(float)), rtol=1e-3)

    def test_total():
        x = np.random.default_rng().standard_normal((300, 100), "float32")
        assert_allclose(kernels.total(x), x.sum(-1), rtol=1e-4, atol=1e-4)
        assert_allclose(kernels.total(x[0]), x[0].astype(float).sum(), rtol=1e-4, atol=1e-4)

    def test_double():
        assert kernels.double(2) == 4
"""
FILE = "tests/test_kernels.py"


def verdicts(report):
    return {case.id.removeprefix(f"{FILE}::"): case.accuracy.verdict for case in report.cases}


@pytest.fixture(autouse=True)
def _no_other_plugins(monkeypatch):
    """Importing them would take most of each pytest's time."""
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")


@pytest.fixture
def project(repository):
    repository.commit(KERNELS, SUITE, {FILE: TESTS})
    return repository


def test_drift_in_a_passing_test_is_flagged_and_a_reordering_is_not(project, tmp_path):
    project.commit(SLOPPY_EXP.replace("x.sum(-1)", "x[..., ::2].sum(-1) + x[..., 1::2].sum(-1)"))
    report = project.compare()
    assert verdicts(report) == {
        "test_exp[20]#1": "regressed",
        "test_exp[1000]#1": "regressed",
        "test_total#1": "same",
        "test_total#2": "same",
    }
    (finding,) = report.findings
    assert (report.verdict, finding.op) == ("regressed", "test_kernels.test_exp")
    head = report.cases[0].accuracy.head
    assert head.within_tolerance
    assert head.tolerance_share == pytest.approx(0.02, rel=0.02)

    script = tmp_path / "reproducer.py"
    script.write_text(reproduce(report, f"{FILE}::test_exp[20]#1", None, silent))
    assert subprocess.run([sys.executable, script], cwd=project.path, capture_output=True).returncode == 1
    project.write(KERNELS)
    assert subprocess.run([sys.executable, "-B", script], cwd=project.path, capture_output=True).returncode == 0


def test_a_loosened_tolerance_and_a_moved_assertion_hide_nothing(project):
    edited = TESTS.replace("rtol=1e-3", "rtol=0.1").replace(
        "        assert_allclose(kernels.exp",
        "        assert_allclose(x + 100.001, x + 100, rtol=1e-3)\n        assert_allclose(kernels.exp",
    )
    project.commit(SLOPPY_EXP.replace("1.00002", "1.01"), files={FILE: edited})
    report = project.compare(pattern="test_exp[1000]")
    assert verdicts(report) == {"test_exp[1000]#1": "new", "test_exp[1000]#2": "regressed"}
    assert "allowed rtol 0.001" in report.cases[1].accuracy.reason
    assert "changes the tolerance" in report.notes[0]


@pytest.mark.parametrize(
    ("body", "fault"),
    [("__import__('os').abort()", "crash"), ("__import__('time').sleep(600)", "timeout"), ("5", "exception")],
)
def test_a_test_that_is_lost_costs_only_itself(project, body, fault):
    first = "import kernels\ndef test_first():\n    assert kernels.double(2) == 4\n"
    suite = SUITE + ("timeout: 4\n" if fault == "timeout" else "")
    project.commit(suite=suite, files={"tests/test_a.py": first, FILE: TESTS.partition("def test_double")[0]})
    project.commit(KERNELS.replace("x + x", body))
    report = project.compare()
    (lost,) = with_verdict(report, "regressed")
    assert (lost.id, lost.accuracy.head.fault) == ("tests/test_a.py::test_first", fault)
    assert len(with_verdict(report, "same")) == 4


def test_a_file_that_no_longer_imports_is_a_regression(project):
    project.commit(KERNELS + "    import no_such_module\n")
    report = project.compare()
    assert report.verdict == "regressed"
    assert [(case.id, case.accuracy.reason) for case in with_verdict(report, "regressed")] == [
        (FILE, "ModuleNotFoundError: No module named 'no_such_module'")
    ]


def test_one_revision_is_held_to_its_tests_and_known_failures_are_excused(project):
    known = f"known_failures: {{case: '{FILE}::test_exp[20]*', reason: too short}}\n"
    project.write(SLOPPY_EXP.replace("1.00002", "1.01"), SUITE + known)
    report = project.run(pattern="test_exp")
    assert report.verdict == "failed"
    assert [case.accuracy.known for case in report.cases] == ["too short", None]


def test_shards_and_chosen_cases_get_the_same_inputs_as_the_whole(project):
    whole = {case.id: case for case in project.run().cases}
    shards = [case for index in range(2) for case in project.run(shard=(index, 2)).cases]
    assert sorted(shards, key=lambda case: case.id) == [whole[name] for name in sorted(whole)]
    chosen = f"{FILE}::test_total#2"
    assert project.run(case_ids=frozenset([chosen])).cases == [whole[chosen]]


def test_tests_that_the_base_does_not_have_are_new(repository):
    repository.commit(KERNELS)
    repository.commit(suite=SUITE, files={FILE: TESTS})
    assert set(verdicts(repository.compare()).values()) == {"new"}


def test_a_misspelt_path_is_an_error(project):
    project.write(suite=SUITE.replace("tests", "tset"))
    with pytest.raises(OpgaugeError, match="not found: tset"):
        project.run()


def test_installed_tests_run_without_a_repository(repository):
    repository.write(suite="framework: numpy\npytest: scipy.special.tests.test_erfinv\n")
    report = repository.run()
    assert report.verdict == "passed"
    assert "scipy/special/tests/test_erfinv.py::TestInverseErrorFunction::test_literal_values#1" in verdicts(report)
