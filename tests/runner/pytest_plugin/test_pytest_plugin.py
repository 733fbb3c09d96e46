"""`pytest --opgauge`, and how one assertion is measured."""

import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from numpy.testing import assert_allclose

from opgauge.records import Report
from opgauge_runner.probe.testing.assertions import AssertionCall

TESTS = """
    import functools, unittest
    import numpy as np, pytest, torch
    from helpers import early, nearly

    close = functools.partial(torch.testing.assert_close, rtol=0, atol=0.5)

    def test_torch():
        close({"a": torch.tensor([1.125, 2.0])}, {"a": torch.tensor([1.0, 2.0])})
        torch.testing.assert_close(torch.ones(3, dtype=torch.bfloat16) + 2**-7, torch.ones(3, dtype=torch.bfloat16))

    def test_random():
        early(np.random.default_rng().random() + np.random.rand() + torch.rand(1).item() + 10, 10, rtol=0.5)

    def test_blind():
        np.testing.assert_allclose(np.full(4, 1e-9), np.full(4, 2e-9), atol=1e-5)

    def test_meant_to_raise():
        with pytest.raises(AssertionError):
            np.testing.assert_allclose(1.0, 2.0)

    def test_wrapped():
        nearly(np.array([5.5]), np.array([5.0]))

    class TestVendor(unittest.TestCase):
        def assertRtolEqual(self, x, y, prec=1e-4):
            self.assertTrue((np.abs(x - y) <= prec).all())

        def test_own(self):
            self.assertRtolEqual(np.array([1.00005, 3]), np.array([1.0, 3]))
            self.assertRtolEqual(np.array([2e-5]), np.array([1e-5]))
"""
HELPERS = """
    from numpy.testing import assert_allclose as early
    def nearly(a, b):
        early(a, b, rtol=0, atol=2)
"""


def run_pytest(folder, *arguments):
    variables = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    command = [sys.executable, "-m", "pytest", "-q", "-p", "opgauge", "-p", "xdist", *arguments]
    variables["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"  # importing the others would take most of the time
    return subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)


def recorded(folder, *arguments):
    done = run_pytest(folder, "--opgauge", "--opgauge-report=report.json", *arguments)
    assert done.returncode == 0, done.stdout
    report = Report.model_validate_json((folder / "report.json").read_text())
    return {case.id.partition("::")[2]: case.accuracy for case in report.cases}, done.stdout


def test_unchanged_tests_become_cases(tmp_path):
    (tmp_path / "test_all.py").write_text(textwrap.dedent(TESTS))
    (tmp_path / "helpers.py").write_text(textwrap.dedent(HELPERS))
    (tmp_path / "conftest.py").write_text("import helpers\n")
    (tmp_path / "opgauge.yaml").write_text("framework: numpy\npytest: {assertions: [assertRtolEqual, assertTypo]}\n")
    cases, output = recorded(tmp_path, "--opgauge-assertion=helpers:nearly")
    assert {name: case.head.tolerance_share for name, case in cases.items() if "random" not in name} == {
        "test_torch#1": 0.25,
        "test_torch#2": pytest.approx(2**-7 / 0.01601, rel=1e-3),
        "test_blind#1": pytest.approx(1e-4),
        "test_wrapped#1": 0.25,
        "TestVendor::test_own#1": pytest.approx(0.5, rel=0.03),
        "TestVendor::test_own#2": pytest.approx(0.1, rel=0.03),
    }
    assert cases["test_torch#2"].head.max_error == 1
    assert [name for name, case in cases.items() if "zeros" in case.reason] == [
        "test_blind#1",
        "TestVendor::test_own#2",
    ]
    assert "Zeros would pass 2 assertions" in output
    assert "No test has the assertion assertTypo" in output

    alone, _ = recorded(tmp_path, "-k", "random", "-n", "1")
    assert alone == {"test_random#1": cases["test_random#1"]}


def test_the_seed_chooses_the_inputs(tmp_path):
    test = "import numpy as np\ndef test_it():\n    np.testing.assert_allclose(np.random.rand() + 2, 2, rtol=0.5)\n"
    (tmp_path / "test_it.py").write_text(test)
    assert recorded(tmp_path)[0] != recorded(tmp_path, "--opgauge-seed=1")[0]


def test_the_search_prints_a_failing_row_and_outlives_one_that_crashes(tmp_path, monkeypatch):
    test = """
        import os, numpy as np, pytest

        def assert_close(label, ref, got):
            assert np.abs(ref - got).max() < 1e-6, label

        @pytest.mark.parametrize("shift", [False])
        @pytest.mark.parametrize("rows, width", [(4, 16)])
        def test_it(rows, width, shift):
            x = np.random.randn(rows, width)
            rows == 1 and os.abort()
            assert_close("sum", x.sum(1), x[:, :32].sum(1))
    """
    (tmp_path / "test_it.py").write_text(textwrap.dedent(test))
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    done = run_pytest(tmp_path, "--opgauge-search")
    assert (done.returncode, "    (4, 33),  # rows, width" in done.stdout) == (1, True), done.stdout
    assert run_pytest(tmp_path, "--opgauge-row=width=33").returncode == 1


def test_without_the_option_nothing_is_imported(tmp_path):
    test = "import sys\ndef test_it():\n    assert not {'numpy', 'pydantic', 'opgauge'} & set(sys.modules)\n"
    (tmp_path / "test_it.py").write_text(test)
    others = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-p", "opgauge"]
    assert subprocess.run(command, cwd=tmp_path, env=os.environ | others, capture_output=True).returncode == 0


def measured(actual, expected, **tolerance):
    return AssertionCall(assert_allclose, (actual, expected), tolerance).measure(passed=True)


def test_errors_are_in_ulp_of_the_narrower_side():
    found = measured(np.float32([1 + 2**-22, 4]), np.array([1.0, 4]), rtol=1e-6)
    assert (found.distance.max_error, found.precise_reference) == (2, True)


def test_halves_that_were_widened_for_the_comparison_are_measured_as_halves():
    halves = np.random.default_rng(0).uniform(1, 2, 100).astype(np.float16)
    found = measured(np.nextafter(halves, np.float16(3)).astype(np.float32), halves.astype(np.float32), rtol=1e-2)
    assert (found.distance.max_error, found.precision) == (1, "float16")


def test_a_value_that_is_small_by_cancellation_is_measured_like_a_typical_one():
    assert measured(np.array([-1, 2**-52, 1]), np.array([-1, 1e-300, 1]), atol=1e-9).distance.max_error == 1


def test_a_comparison_with_zero_gives_no_warning_about_zeros():
    assert not measured(np.array([1e-12]), 0, atol=1e-9).zeros_pass


def test_a_nan_is_a_wrong_kind_only_where_none_is_expected():
    assert measured([np.nan, np.nan, np.inf], [np.nan, 1.0, np.inf]).distance.wrong_kind == 1
