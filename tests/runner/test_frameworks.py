"""The frameworks' own ops, as released."""

import pytest

from repositories import with_verdict

FIRST_OPS = "add subtract multiply divide minimum maximum pow relu leaky_relu prelu exp sum softmax matmul"


@pytest.mark.parametrize("framework", ["numpy", "torch"])
def test_sound_ops_pass_in_every_dtype_and_form_and_do_not_regress_against_themselves(repository, framework):
    ops = ", ".join(op for op in FIRST_OPS.split() if op not in ("sum", "softmax"))
    repository.commit(
        suite=f"framework: {framework}\nchecks: [accuracy]\nops: [{ops}, astype, argsort, rfft, qr]\ngradients: false"
    )
    report = repository.run()
    assert [case.id for case in with_verdict(report, "failed")] == []
    endings = {case.id.rpartition("/")[2] for case in with_verdict(report, "passed")}
    assert {"out", "inplace", "operator", "augmented", "raises", "sweep"} <= endings
    assert {"complex64", "int8", "float16"} <= {case.dtype for case in with_verdict(report, "passed")}
    itself = repository.compare(base="HEAD")
    assert {case.accuracy.verdict for case in itself.cases} == {"same", "unsupported"}


def test_torch_s_known_defects_are_found_unprompted_and_its_conventions_are_not(repository):
    repository.commit(
        suite="framework: torch\nchecks: [accuracy]\ndtypes: [float32]\nops: [add_relu, gelu, sign, prod]"
    )
    failed = {case.id: case.accuracy.head.fault for case in with_verdict(repository.run(), "failed")}
    assert failed["add_relu/float32/16x67/special"] == "nonfinite"
    assert failed["gelu/float32/16x67/negative"] == "tolerance"
    assert not any(case_id.startswith(("sign", "prod")) for case_id in failed)


def test_numpy_s_half_precision_sum_is_found_and_a_missing_op_is_unsupported(repository):
    repository.commit(suite="framework: numpy\nchecks: [accuracy]\ndtypes: [float16]\nops: [sum, conv2d, erf]")
    report = repository.run()
    assert "sum/float16/1031x256/positive/axis=0" in [case.id for case in with_verdict(report, "failed")]
    assert {case.accuracy.verdict for case in report.cases if case.op != "sum"} == {"unsupported"}
