"""Which generated cases a framework and a mode get."""

from functools import partial

import pytest

from opgauge import dtypes
from opgauge.suite.op_plan import Abilities
from opgauge.suite.planning import matches, narrowed, plan_suite
from opgauge.suite.reading import parse_suite
from opgauge_runner.oracles.kernels import catalogue_op

COMPILING = Abilities(dtypes.ALL, gradients=True, slow_modes=["compiled"])


def ops_of(suite):
    return lambda name: [catalogue_op(suite, name)]


def cases_of(text, abilities, checks=("accuracy",)):
    return plan_suite(suite := parse_suite(f"framework: torch\n{text}").suite, abilities, ops_of(suite), checks).cases


def compilations(cases):
    return {(case.op.name, case.operands, str(case.keywords), case.form, case.gradient) for case in cases}


def test_a_slow_mode_gets_some_of_the_same_cases_in_an_eighth_of_the_compilations():
    cases = cases_of("modes: [eager, compiled]", COMPILING).values()
    eager, compiled = ([case for case in cases if case.mode == mode] for mode in ("eager", "compiled"))
    assert {case.id_in_any_mode for case in compiled} < {case.id for case in eager}
    assert {case.op.name for case in compiled} == {case.op.name for case in eager}
    assert len(compilations(compiled)) < len(compilations(eager)) / 8


def test_a_slow_mode_keeps_the_cases_that_show_a_compiler_s_faults():
    cases = cases_of("modes: [compiled]\nops: [cosh, var, bitwise_and]", COMPILING, ("accuracy", "latency"))
    kept = [
        "cosh/bfloat16/16x67/tiny", "cosh/float32/7/hard", "cosh/float16/65536/sweep", "cosh/float16/4x67/ties/grad0",
        "cosh/float32/16x67/normal/transposed", "cosh/float32/2000x256/timed", "var/float32/2100013/positive",
        "var/float32/256x67/normal/axis=-1,correction=1", "var/float16/67x256/special/axis=0",
    ]  # fmt: skip
    assert {f"{each}/compiled" for each in kept} <= set(cases)
    assert {case.dtype for case in cases.values()} == {"float32", "bfloat16", "float16", "int32"}


def test_a_slow_mode_keeps_all_that_the_suite_names():
    text = """
modes: [compiled]
dtypes: [float64]
kernels: {exp: {call: "kernels:exp", forms: [out], shapes: [[[300]], [[400]], [[500]]]}}
cases: [{op: sin, dtype: complex64, inputs: [[1]]}]
"""
    cases = cases_of(text, COMPILING)
    assert {f"exp/float64/{each}/compiled" for each in ("400/hard", "500/hard", "300/normal/out")} <= set(cases)
    assert [case.dtype for case in cases.values() if case.op.name == "sin"] == ["complex64"]


def test_what_a_mode_lacks_is_not_generated_but_a_grid_s_row_stays():
    abilities = Abilities(dtypes.ALL, gradients=False, lacks={"static": ["strides", "out"]})
    cases = cases_of("modes: [eager, static]\nops: [exp]\ngrids: [{ops: sin, shapes: [[[3]]], forms: out}]", abilities)
    for ending in ("out", "step2", "transposed"):
        assert f"exp/float32/16x67/normal/{ending}" in cases
        assert f"exp/float32/16x67/normal/{ending}/static" not in cases
    assert {"exp/float32/16x67/normal/inplace/static", "sin/float32/3/normal/out/static"} <= set(cases)


@pytest.mark.parametrize("pattern", ["softmax", "softmax/float32", "max", "sort", "float32", "so*max"])
def test_narrowing_a_suite_to_a_pattern_loses_none_of_its_cases(pattern):
    kernels = ", ".join(f"{op}: 'k:{op}'" for op in ("softmax", "log_softmax", "max", "clip", "sort", "argsort", "exp"))
    suite = parse_suite(f"framework: torch\ndtypes: [float32]\nkernels: {{{kernels}}}").suite
    abilities, wanted = Abilities(["float32"], gradients=False), partial(matches, pattern)
    plans = [
        plan_suite(each, abilities, ops_of(each), ["latency"], wanted) for each in (suite, narrowed(suite, pattern))
    ]
    assert plans[0].cases.keys() == plans[1].cases.keys() != set()
    assert list(narrowed(suite, "softmax").kernels) == ["softmax", "log_softmax"]
