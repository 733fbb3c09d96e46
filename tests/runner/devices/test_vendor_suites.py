from collections import Counter

import numpy as np
import pytest

from opgauge import dtypes
from opgauge.calls import layouts
from opgauge.calls.results import Tensor
from opgauge.cases.inputs import make_inputs
from opgauge.errors import OpgaugeError
from opgauge.suite.op_plan import Abilities
from opgauge.suite.planning import plan_suite
from opgauge.suite.reading import parse_suite
from opgauge_runner.audit.auditing import audit_op
from opgauge_runner.job import Job, measure

BLIND_TO = {
    "ascend-add-relu": {"no clamp", "the in-place operand left alone"},
    "ascend-prod": {"NaN read as 0", "a gradient twice too large"},
    "paddle-subtract": {"the upstream gradient misplaced", "the in-place operand left alone"},
    "tvm-activations": {"identity", "alpha= ignored"},
    "ipu-elementwise": {"C's fmod", "ignoring NaN", "positive bases only"},
}


def planned(text):
    return plan_suite(parse_suite(f"framework: torch\n{text}").suite, Abilities(dtypes.ALL, True), None, ["accuracy"])


def through(name):
    plan = planned(f"include: {name}")
    survivors = set()
    for op in {case.op.name: case.op for case in plan.cases.values()}.values():
        # Another storage format of the same call shows a wrong kernel nothing new.
        cases = [case for case in plan.cases.values() if case.op is op and not case.options.get("format")]
        cases = [case for case in cases if np.prod(case.shapes[0]) < 100_000 and not case.options.get("named")]
        survivors |= set(audit_op(op, {case.dtype for case in cases}, cases, plan.tolerances, gradients=True).through)
    return survivors


@pytest.mark.parametrize(
    ("name", "count"),
    [("ascend-add-relu", 62), ("tvm-activations", 7), ("ipu-elementwise", 64), ("paddle-subtract", 226)],
)
def test_every_row_is_there(name, count):
    assert len(planned(f"include: {name}").cases) == count


def test_ascend_prod_has_the_original_s_182_cases():
    cases = planned("include: ascend-prod").cases.values()
    # The original draws one dim for a case, and passes a keepdim that a product of all elements ignores.
    drawn = [case for case in cases if case.keywords.get("axis") == 0]
    whole = Counter(
        case.shapes == ((18, 64, 32, 128),) and case.dtype == "float16" for case in cases if not case.keywords
    )
    assert len(drawn) + 2 * whole[False] + whole[True] == 182
    assert sum(bool(case.options.get("named")) for case in drawn) == 48


@pytest.mark.parametrize("name", BLIND_TO)
def test_the_plain_suite_is_blind_and_its_strict_twin_is_not(name):
    assert through(name) >= BLIND_TO[name]
    assert through(f"{name}-strict") == set()


def test_the_legacy_axis_puts_the_smaller_operand_where_paddle_does():
    (case,) = planned("grids: {ops: subtract, shapes: [[2, 3, 3], [3]], options: {legacy_axis: 1}}").cases.values()
    x, y = make_inputs(case)
    np.testing.assert_array_equal(
        case.op.oracle.evaluate(case, [x, y])["out"][0, 1, 2], x[0, 1, 2].astype(float) - y.ravel()[2]
    )


@pytest.mark.parametrize(
    ("shape", "layout", "strides"),
    [
        ((20, 2, 13, 17), "swap1-2", (442, 17, 34, 1)),
        ((23, 1, 13, 1), "margin0-1-0-19", (520, 260, 20, 1)),
        ((13, 17), "transposed", (1, 13)),
    ],
)
def test_layouts_have_the_strides_of_paddle_s_tests(shape, layout, strides):
    values = np.random.default_rng(0).random(shape)
    view = layouts.view(layouts.buffer_for(Tensor("float64", values), layout), layout, values.shape)
    assert view.strides == tuple(8 * stride for stride in strides)
    np.testing.assert_array_equal(view, values)


@pytest.mark.parametrize("framework", ["numpy", "torch"])
def test_rows_that_cannot_run_are_kept_with_their_reason(framework, tmp_path):
    suite = f"framework: {framework}\ninclude: [paddle-subtract, tvm-activations]\n"
    report = measure(Job(".", None, str(tmp_path), suite_text=suite)).report
    assert len(report.cases) == 226 + 7
    assert report.verdict == "passed"
    reasons = {case.accuracy.reason for case in report.cases if case.accuracy.verdict == "unsupported"}
    assert "the original is switched off, for its memory" in reasons
    assert ("this framework has no gradients" in reasons) == (framework == "numpy")
    passed = {case.id for case in report.cases if case.accuracy.verdict == "passed"}
    assert ("subtract/complex128/2x3x4x5/uniform(0,1)/with:legacy_axis=-1,upstream=mean/grad1" in passed) == (
        framework == "torch"
    )


def test_paddle_passes_its_own_suites_in_both_modes_and_has_no_float16_on_a_cpu(tmp_path):
    suite = "framework: paddle\nmodes: [eager, static]\ninclude: [paddle-subtract, ipu-elementwise]\n"
    report = measure(Job(".", None, str(tmp_path), suite_text=suite)).report
    assert (report.verdict, len(report.cases)) == ("passed", 2 * (226 + 64))
    assert {case.accuracy.verdict for case in report.cases if case.dtype == "float16"} == {"unsupported"}
    legacy = [case for case in report.cases if "legacy_axis" in case.id and case.dtype in ("float32", "float64")]
    assert len(legacy) > 80
    assert all(case.accuracy.verdict == "passed" or "check=warning" in case.id for case in legacy)


def test_tvm_passes_its_own_suite_and_fails_the_strict_twin(tmp_path):
    def verdicts(name, pattern=None):
        job = Job(".", None, str(tmp_path), suite_text=f"framework: tvm\ninclude: [{name}]\n", pattern=pattern)
        return Counter(case.accuracy.verdict for case in measure(job).report.cases)

    assert verdicts("tvm-activations") == {"passed": 6, "unsupported": 1}
    assert verdicts("tvm-activations-strict", "relu/float32/7/special") == {"failed": 1, "passed": 1}


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ("{ops: relu}", "give either shapes"),
        ("{ops: add, shapes: [[3]]}", "add takes 2 inputs"),
        ("{ops: relu, shapes: [[3]], layouts: [swap0-1]}", "cannot have the layout"),
        ("{ops: relu, shapes: [[3]], options: {fromat: 3}}", "did you mean 'format'"),
        ("{ops: relu, shapes: [[3]], options: {legacy_axis: one}}", "legacy_axis cannot be"),
        ("{ops: relu, shapes: [[3]], gradients: [1]}", "numbered from 0 to 0"),
        ("{ops: relu, shapes: [[3]], values: 'uniform(1)'}", "unknown input class"),
    ],
)
def test_a_mistake_in_a_grid_is_named(grid, message):
    with pytest.raises(OpgaugeError, match=message):
        planned(f"grids: [{grid}]")
