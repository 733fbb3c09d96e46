"""The frameworks' own ops, as released."""

import pytest

from opgauge.catalogue.ops import CATALOGUE
from opgauge.oracles.catalogue import framework_op
from opgauge.suite.generation import accuracy_cases
from repositories import with_verdict

SOUND_OPS = "add, subtract, multiply, divide, minimum, maximum, pow, relu, leaky_relu, prelu, exp, matmul"


def run(repository, framework, ops, dtypes, more="", **job):
    repository.write(suite=f"framework: {framework}\nchecks: [accuracy]\nops: [{ops}]\ndtypes: [{dtypes}]\n{more}")
    return repository.run(**job)


def failures(report):
    return {case.id: case.accuracy.reason for case in with_verdict(report, "failed")}


@pytest.mark.parametrize("framework", ["numpy", "torch"])
def test_sound_ops_pass_in_every_dtype_and_form_and_do_not_regress_against_themselves(repository, framework):
    repository.commit(
        suite=f"framework: {framework}\nchecks: [accuracy]\nops: [{SOUND_OPS}, astype, argsort, rfft, qr]\n"
        "gradients: false"
    )
    report = repository.run()
    # Where the processor has bfloat16 dot products, they take subnormal factors for zero.
    # Some pad an odd inner length with a zero, which they multiply by the last factor, be that infinite.
    failed = set(failures(report)) - {f"matmul/bfloat16/33x67,67x35/{each}" for each in ("spread", "special")}
    # Both take a square root for a power of a half, which is NaN at -inf.
    assert "pow/float32/16x67,scalar/special/with:scalar=0.5" in failed
    assert all(case_id.startswith("pow/") and case_id.endswith(("=0.5", "=-0.5")) for case_id in failed)
    endings = {case.id.rpartition("/")[2] for case in with_verdict(report, "passed")}
    assert {"out", "inplace", "operator", "augmented", "raises", "sweep"} <= endings
    assert {"complex64", "int8", "float16"} <= {case.dtype for case in with_verdict(report, "passed")}
    itself = repository.compare(base="HEAD")
    assert {case.accuracy.verdict for case in itself.cases} - {"unjudged"} == {"same", "unsupported"}
    # In float16 every sum of such products may overflow, so none has a right value.
    assert {(case.op, case.dtype) for case in with_verdict(itself, "unjudged")} <= {("matmul", "float16")}


def test_torch_s_known_defects_are_found_unprompted_and_its_conventions_are_not(repository):
    report = run(repository, "torch", "add_relu, gelu, sign, prod", "float32")
    failed = failures(report)
    assert "the reference is infinite" in failed["add_relu/float32/16x67/special"]
    # Only the elements after the last full vector lose their NaN.
    assert "the reference is NaN (got 0 " in failed["add_relu/float32/7/special"]
    assert "gelu/float32/16x67/negative" in failed
    assert not any(case_id.startswith(("sign", "prod")) for case_id in failed)


def test_numpy_s_half_precision_sum_is_found_and_a_missing_op_is_unsupported(repository):
    report = run(repository, "numpy", "sum, conv2d, erf", "float16")
    assert "sum/float16/1031x256/positive/axis=0" in failures(report)
    assert {case.accuracy.verdict for case in report.cases if case.op != "sum"} == {"unsupported"}


def test_paddle_s_lost_nan_and_its_product_s_gradient_at_zero_are_found_in_both_modes(repository):
    failed = failures(run(repository, "paddle", "relu, prod", "float32", "modes: [eager, static]"))
    for mode in ("", "/static"):
        assert "got 0 for nan, expected nan" in failed[f"relu/float32/16x67/special{mode}"]
        assert "got nan" in failed[f"prod/float32/4x67/ties/axis=-1/grad0{mode}"]
    assert not any("/normal" in case_id and "out-" not in case_id for case_id in failed)


def test_tvm_s_lost_nan_and_its_stalling_sum_are_found(repository):
    failed = failures(run(repository, "tvm", "relu, leaky_relu", "float32", pattern="16x67/special"))
    assert list(failed) == ["relu/float32/16x67/special"]
    assert "got 0 for nan, expected nan" in failed["relu/float32/16x67/special"]
    failed = failures(run(repository, "tvm", "sum", "float16, bfloat16", pattern="8209x2/constant"))
    assert set(failed) == {f"sum/{dtype}/8209x2/constant/axis=0" for dtype in ("float16", "bfloat16")}


def test_onnx_runtime_s_extremes_lose_nan_and_its_relu_does_not(repository):
    failed = failures(run(repository, "onnxruntime", "max, min, relu", "float32"))
    for op in ("max", "min"):
        assert "the reference is NaN" in failed[f"{op}/float32/256x67/special/axis=-1"]
    assert not any(case_id.startswith("relu") or "/normal" in case_id for case_id in failed)


def test_jax_s_flushed_subnormals_are_found_unless_the_suite_declares_them(repository):
    assert "got 0 for" in failures(run(repository, "jax", "multiply", "float32"))["multiply/float32/16x67/spread"]
    declared = run(repository, "jax", "multiply", "float32", "flushes_subnormals: true\nmodes: [eager, compiled]")
    assert declared.verdict == "passed"
    assert "multiply/float32/4x67/normal/grad0+1/compiled" in [case.id for case in with_verdict(declared, "passed")]


@pytest.mark.parametrize("framework", ["jax", "onnxruntime", "paddle", "tvm"])
def test_every_mapped_op_is_right_on_ordinary_input(repository, framework):
    """A mistake in an entry shows as an exception, a wrong shape or dtype, or an error as large as the result."""
    repository.write(suite=f"framework: {framework}\nchecks: [accuracy]\n")
    first = [next(iter(_plain_cases(op))).id for op in map(framework_op, CATALOGUE)]
    report = repository.run(case_ids=frozenset(first))
    judged = {case.id: case.accuracy.head for case in report.cases if case.accuracy.head}
    assert len(judged) > 80
    assert {
        case_id: score.detail
        for case_id, score in judged.items()
        if score.fault not in (None, "tolerance") or score.rms_error > 1000
    } == {}


def _plain_cases(op):
    return accuracy_cases(op, op.dtypes[0], (), gradients=False, exhaustive=False)
