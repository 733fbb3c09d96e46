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


def shows_the_fault(project, report, case):
    script = reproduce(report, case, None, silent)
    return subprocess.run([sys.executable, "-Bc", script], cwd=project.path, capture_output=True).returncode == 1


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


def test_a_loosened_helper_inside_the_package_hides_nothing(repository):
    helper = "def check(one, other):\n    assert abs(one - other) < {}\n"
    test = "from kernels import half\nfrom lib.testing import check\ndef test_half(): check(half(1), 0.5)\n"
    for divisor, tolerance in ((2, 1e-4), (2.02, 0.1)):
        files = {"lib/testing.py": helper.format(tolerance), "tests/test_half.py": test}
        repository.commit(f"def half(x): return x / {divisor}", SUITE, files)
    assert repository.compare().verdict == "regressed"


def test_a_loosened_tolerance_and_a_moved_assertion_hide_nothing(project):
    edited = TESTS.replace("rtol=1e-3", "rtol=0.1").replace(
        "        assert_allclose(kernels.exp",
        "        assert_allclose(x + 100.001, x + 100, rtol=1e-3)\n        assert_allclose(kernels.exp",
    )
    project.commit(SLOPPY_EXP.replace("1.00002", "1.01"), files={FILE: edited})
    report = project.compare(pattern="test_exp[1000]")
    assert verdicts(report) == {
        "test_exp[1000]#1": "regressed",
        "test_exp[1000]/edited#1": "new",
        "test_exp[1000]/edited#2": "new",
    }
    assert "allowed rtol 0.001" in report.cases[0].accuracy.reason
    assert "edits tests/test_kernels.py::test_exp" in report.notes[0]
    assert shows_the_fault(project, report, report.cases[0].id)


@pytest.mark.parametrize(
    "hiding",
    [
        {"files": {FILE: TESTS.replace("    def test_exp", "    @pytest.mark.skip\n    def test_exp")}},
        {"files": {FILE: TESTS.replace("test_exp", "exp_is_not_tested")}},
        {"files": {"pytest.ini": "[pytest]\naddopts = -k 'not exp'"}},
        {"suite": "framework: numpy\nops: [exp]\n"},
    ],
    ids=["skipped", "dropped", "deselected", "no section"],
)
def test_the_bases_tests_run_on_the_head(project, hiding):
    project.commit(SLOPPY_EXP.replace("1.00002", "1.01"), **hiding)
    assert verdicts(project.compare(pattern="test_exp[20]")) == {"test_exp[20]#1": "regressed"}


def test_a_test_that_the_heads_code_turns_into_a_skip_is_a_regression(project):
    project.commit(files={FILE: TESTS.replace("import kernels", "kernels = pytest.importorskip('kernels')")})
    project.commit(KERNELS + "    import no_such_module\n")
    (finding,) = project.compare().findings
    assert (finding.cases, "is skipped" in finding.summary) == ([FILE], True)


def test_what_is_renamed_is_still_compared_and_what_is_gone_is_removed(project):
    tests = TESTS.replace("kernels.exp", "kernels.power").partition("def test_total")[0]
    project.commit(SLOPPY_EXP.replace("def exp", "def power").partition("def total")[0], files={FILE: tests})
    found = verdicts(project.compare(search=0))
    assert (found["test_exp[1000]#1"], found["test_total#1"]) == ("regressed", "removed")
    assert "regressed" not in (found.get("test_total"), found.get("test_double"))


def test_a_comparison_says_which_changed_lines_the_tests_ran(project):
    project.commit(KERNELS.replace("return x + x", "if x == 7:\n            return 14\n        return 2 * x"))
    (change,) = project.compare().changes
    assert (change.run, change.not_run, change.unknown) == ([10], [8, 9], [])


def test_the_budget_ends_the_tests_and_one_that_it_did_not_reach_is_no_pass(project):
    slow = "import time\ndef test_slow():\n    time.sleep(600)\n"
    project.write(files={"tests/test_z.py": slow})
    report = project.run(budget=6)
    assert (report.verdict, "test_z.test_slow" in report.reason) == ("error", True)


ROWS = """
    import numpy as np, pytest
    import kernels

    @pytest.mark.parametrize(("rows", "width"), [(4, 64), (8, 1024)])
    def test_total(rows, width):
        x = np.random.randn(rows, width).astype("float32")
        assert np.allclose(kernels.total(x), x.astype(float).sum(-1), rtol=1e-4, atol=1e-4)

    @pytest.mark.parametrize(("n", "twice"), [(2, 4), (3, 6)])
    def test_written_out(n, twice):
        np.testing.assert_allclose(kernels.double(float(n)), twice)

    @pytest.mark.parametrize("n", [5])
    def test_vanishing(n):
        x = np.random.rand(9, n).astype("float32")
        np.testing.assert_allclose(x + 1 - x.mean(-1, keepdims=True) - 1, x - x.mean(-1, keepdims=True), rtol=0.1)

    @pytest.mark.parametrize("n", [64])
    def test_ill_conditioned(n):
        x, g = np.random.randn(2, 257, n).astype("float32")

        def norm_gradient(x, g):
            x, g = x - x.mean(-1, keepdims=True), g - g.mean(-1, keepdims=True)
            square = (x * x).mean(-1, keepdims=True) + 1e-6
            return (g - x * (g * x).mean(-1, keepdims=True) / square) / square**0.5

        np.testing.assert_allclose(norm_gradient(x, g), norm_gradient(x.astype(float), g), rtol=1e-5, atol=1e-5)
"""
NO_TAIL = KERNELS.replace("x.sum(-1)", "x[:, : x.shape[1] // 8 * 8].sum(-1)")


def test_rows_are_searched_and_a_row_that_says_nothing_is_no_finding(repository):
    repository.commit(KERNELS, SUITE, {FILE: ROWS})
    repository.commit(NO_TAIL)
    for report in (repository.run(), repository.compare()):
        (finding,) = report.findings
        assert finding.cases == [f"{FILE}::test_total[4-64]/at:width=1#1"]
        assert finding.depends_on == "wrong at width=1; the row to add is (4, 1)"
    assert shows_the_fault(repository, report, finding.cases[0])
    assert repository.compare(case_ids=frozenset(finding.cases)).verdict == "regressed"


def test_a_row_that_the_kernel_refuses_or_the_suite_rules_out_is_no_case(repository):
    repository.write(NO_TAIL, "framework: numpy\npytest: {sizes: {width: {multiple_of: 8}}}", {FILE: ROWS})
    assert repository.run(pattern="test_total").verdict == "passed"
    repository.write(NO_TAIL.replace("return x[", "assert x.shape[1] % 8 == 0; return x["), SUITE)
    report = repository.run(pattern="test_total")
    assert (report.verdict, report.coverage[0].searched > 20) == ("passed", True)
    repository.write(NO_TAIL, "framework: numpy\npytest: {search: false}")
    assert repository.run(pattern="test_total").verdict == "passed"


@pytest.mark.parametrize(
    ("slip", "how"),
    [("upstream[0]", "uneven"), ("upstream.as_strided(upstream.shape, [min(upstream.stride(0), 1)])", "strided")],
)
def test_a_backward_pass_that_is_right_only_for_the_tests_upstream_gradient_is_found(repository, slip, how):
    kernels = """
        import torch

        class Square(torch.autograd.Function):
            @staticmethod
            def forward(context, x):
                context.save_for_backward(x)
                return x * x

            @staticmethod
            def backward(context, upstream):
                return 2 * context.saved_tensors[0] * upstream
    """
    tests = """
        import pytest, torch
        from kernels import Square

        @pytest.mark.parametrize("n", [8])
        def test_square(n):
            x = torch.randn(n, requires_grad=True)
            Square.apply(x).backward(torch.ones(n))
            torch.testing.assert_close(x.grad, torch.autograd.grad(x**2, x, torch.ones(n))[0])

        @pytest.mark.parametrize("n", [8])
        def test_formula(n):
            x = torch.randn(n, requires_grad=True)
            Square.apply(x).sum().backward()
            torch.testing.assert_close(x.grad, 2 * x)
    """
    repository.commit(kernels, SUITE, {FILE: tests})
    repository.commit(kernels.replace("* upstream", f"* {slip}"))
    report = repository.compare()
    case = f"{FILE}::test_square[8]/at:upstream_gradient={how}#1"
    assert [case] in [finding.cases for finding in report.findings]
    assert how == "strided" or (len(report.findings) == 1 and shows_the_fault(repository, report, case))


def test_a_word_that_the_code_lists_and_no_row_has_is_tried_in_a_comparison(repository):
    kernels = """
        def reduced(x, how):
            assert how in {"sum", "mean", "max"}
            return getattr(x, how)(-1)
    """
    tests = """
        import numpy as np, pytest
        from kernels import reduced

        @pytest.mark.parametrize(("n", "how"), [(8, "sum")])
        def test_reduced(n, how):
            x = np.random.randn(4, n)
            np.testing.assert_allclose(reduced(x, how), x.mean(-1) if how == "mean" else x.sum(-1))
    """
    settings = "[pytest]\naddopts = --cov kernels --cov-report=html --cov-branch"  # which need no plugin here
    repository.commit(kernels, SUITE, {FILE: tests, "pytest.ini": settings})
    assert repository.run().verdict == "passed"
    repository.commit(kernels.replace("x, how)(", "x, how.replace('mean', 'sum'))("))
    (finding,) = repository.compare().findings
    assert finding.depends_on == "wrong at how=mean; the row to add is (8, 'mean')"


def test_guard_bands_and_poison_apply_inside_tests(repository):
    tests = """
        import ctypes, torch

        def test_unwritten():
            torch.testing.assert_close(torch.empty(4) * 0, torch.zeros(4))

        def test_stray():
            x = torch.zeros(4)
            ctypes.memset(x.data_ptr(), 0, 20)
            torch.testing.assert_close(x, torch.zeros(4))
    """
    repository.write(suite="framework: numpy\npytest: tests\n", files={FILE: tests})
    assert [case.accuracy.head.fault for case in with_verdict(repository.run(), "failed")] == ["nonfinite", "mutation"]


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
        (FILE, "ModuleNotFoundError: No module named 'no_such_module', at kernels.py:9")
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
