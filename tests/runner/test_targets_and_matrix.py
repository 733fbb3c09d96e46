import pytest

from opgauge.errors import OpgaugeError
from opgauge.records import Accuracy, CaseResult, Latency, Report, Score, Timing
from opgauge.reporting.matrix import tabulate
from opgauge.suite.reading import parse_suite
from opgauge_runner.targets import choose_targets
from repositories import opgauge, strict_json


def targets(suite, frameworks=(), devices=(), modes=()):
    return ["/".join(each) for each in choose_targets(parse_suite(suite).suite, frameworks, devices, modes)]


def test_by_default_a_device_is_set_against_the_cpu_and_compiled_against_eager():
    assert targets("framework: torch") == ["torch/cpu/eager", "torch/cpu/compiled"]
    assert targets("framework: torch\ndevice: cuda") == ["torch/cpu/eager", "torch/cuda/eager"]
    assert targets("framework: torch", ["jax", "numpy"]) == ["jax/cpu/eager", "numpy/cpu/eager"]


def test_kernels_are_not_handed_another_framework_s_arrays():
    with pytest.raises(OpgaugeError, match="take torch arrays"):
        targets("framework: torch\nkernels: {exp: 'lib:exp'}", ["numpy"])


def test_speed_is_set_against_the_same_cases_of_the_first_target():
    def timed(case_id, seconds):
        latency = Latency(verdict="measured", head=Timing(seconds=seconds))
        return CaseResult(id=case_id, op="exp", dtype="float32", latency=latency)

    elsewhere = Accuracy(verdict="passed", head=Score(within_tolerance=True, fallback="ran eagerly"))
    eager = Report(verdict="passed", cases=[timed("a", 1), timed("b", 10), timed("c", 5)])
    cases = [
        timed("a/compiled", 2),
        timed("b/compiled", 80),
        CaseResult(id="d", op="exp", dtype="float32", accuracy=elsewhere),
    ]
    (row,) = tabulate({"eager": eager, "compiled": Report(verdict="passed", cases=cases)}).rows
    assert row.cells["compiled"].relative_time == pytest.approx(4)
    cell = row.cells["compiled"]
    assert (cell.state, cell.fell_back, cell.reason) == ("fallback", 1, "ran eagerly")


def test_a_dtype_that_a_target_was_not_given_is_not_called_unsupported():
    def report(*dtypes):
        refused = Accuracy(verdict="unsupported", reason="no kernel")
        return Report(verdict="error", cases=[CaseResult(id=d, op="exp", dtype=d, accuracy=refused) for d in dtypes])

    rows = tabulate({"eager": report("float32", "float64"), "compiled": report("float32")}).rows
    assert [row.cells["compiled"].state for row in rows] == ["unsupported", "untried"]


def test_two_frameworks_side_by_side(tmp_path):
    (tmp_path / "opgauge.yaml").write_text("framework: torch\nops: [gelu, add]\ndtypes: [float32]\n")
    done = opgauge("matrix", "--framework", "torch,numpy", "-k", "67/special", "--json", cwd=tmp_path)
    states = {row["op"]: [cell["state"] for cell in row["cells"].values()] for row in strict_json(done.stdout)["rows"]}
    assert states == {"add": ["passed", "passed"], "gelu": ["failed", "unsupported"]}
    assert done.returncode == 1


def test_a_target_that_cannot_start_costs_its_own_column(tmp_path):
    (tmp_path / "opgauge.yaml").write_text("framework: numpy\nops: [add]\ndtypes: [float32]\n")
    done = opgauge("matrix", "--device", "cpu", "--device", "nosuch", "--only", "accuracy", cwd=tmp_path)
    assert done.returncode == 2
    assert "PASSED  numpy/cpu/eager" in done.stdout
    assert "ERROR  numpy/nosuch/eager" in done.stdout
