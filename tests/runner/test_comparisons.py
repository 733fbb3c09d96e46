"""Two commits, real probes."""

import pytest

from opgauge.errors import OpgaugeError
from repositories import NAIVE_SOFTMAX, STABLE_SOFTMAX, suite_of, with_verdict

EXP = "import numpy as np\ndef exp(x): return np.exp(x)\n"
DRIFTING_EXP = "import numpy as np\ndef exp(x): return np.exp(x) * np.float32(1 + 2**-20)\n"
OWN_OP = """
    framework: numpy
    dtypes: [float32]
    checks: [accuracy]
    kernels:
      pick:
        call: kernels:pick
        reference: references:pick
        shapes: [[[40, 9], [40], [40]]]
        inputs: [{}, references:columns, bool]
        keywords: [{scale: 1.0}, {scale: 2.5}]
"""
PICK = """
    import numpy as np
    def columns(rng, shape): return rng.integers(0, 9, shape)
    def pick(x, columns, mask, scale=1.0):
        return np.where(mask, x[np.arange(len(x)), columns] * x.dtype.type(scale), 0), x.argmax(-1)
"""


def test_a_lost_guard_is_one_finding_in_one_sentence(repository):
    repository.commit(STABLE_SOFTMAX, suite_of("softmax"))
    repository.commit(NAIVE_SOFTMAX)
    measurement = repository.measure()
    (finding,) = measurement.report.findings
    assert measurement.report.verdict == "regressed"
    assert finding.summary.startswith("softmax float32: NaN on large inputs (was ")
    assert finding.cases[0] == "softmax/float32/256x67/large"
    assert len(finding.cases) > 3
    assert measurement.evidence[finding.cases[0]]["head"]["worst"][0]["actual"] == "nan"

    mended = repository.compare(head="HEAD~1", base="HEAD")
    assert mended.verdict == "passed"
    assert with_verdict(mended, "improved")


def test_a_rewrite_that_changes_only_the_bits_passes(repository):
    repository.commit(STABLE_SOFTMAX, suite_of("softmax"))
    repository.commit(STABLE_SOFTMAX.replace("e / e.sum(axis, keepdims=True)", "e * (1 / e.sum(axis, keepdims=True))"))
    report = repository.compare()
    assert report.verdict == "passed"
    assert any(case.accuracy.base != case.accuracy.head for case in report.cases)


def test_drift_inside_the_tolerance_is_flagged_unless_its_rank_is_excused(repository):
    repository.commit(EXP, suite_of("exp", more="tolerance: {ulp: 100}\n"))
    repository.commit(DRIFTING_EXP)
    ordinary = {case.id: case.accuracy for case in repository.compare().cases}["exp/float32/16x67/normal"]
    assert (ordinary.verdict, ordinary.head.within_tolerance) == ("regressed", True)
    assert ordinary.reason.startswith("drift")

    repository.commit(STABLE_SOFTMAX, suite_of("softmax", more="fail_on: ordinary\n"))
    repository.commit(NAIVE_SOFTMAX)
    report = repository.compare()
    assert (report.verdict, report.findings[0].rank) == ("passed", "extreme")


@pytest.mark.parametrize(
    ("body", "fault"),
    [
        ("return np.exp(x, out=x)", "mutation"),
        ("return np.exp(x.astype(float))", "dtype"),
        ("return np.exp(x).reshape(-1)", "shape"),
        ("raise ValueError('no')", "exception"),
        ("raise SystemExit", "exception"),
        ("return None", "shape"),
    ],
)
def test_a_wrong_kind_of_result_regresses(repository, body, fault):
    repository.commit(EXP, suite_of("exp"))
    repository.commit(f"import numpy as np\ndef exp(x): {body}\n")
    (case,) = with_verdict(repository.compare(pattern="16x67/positive"), "regressed")
    assert case.accuracy.head.fault == fault


@pytest.mark.parametrize(
    ("trouble", "fault", "detail"),
    [
        ("ctypes.string_at(0)", "crash", "SIGSEGV"),
        ("os._exit(3)", "crash", "status 3"),
        ("time.sleep(1000)", "timeout", "no answer"),
        ("held = [bytearray(10**7) for _ in range(60)]; time.sleep(1000)", "crash", "GB of memory"),
    ],
)
def test_a_crash_or_a_hang_costs_its_case_only(repository, trouble, fault, detail):
    repository.commit(EXP, suite_of("exp", more="timeout: 4\nmemory_limit_gb: 0.4\n"))
    repository.commit(
        f"import ctypes, os, time, numpy\ndef exp(x):\n  if x.ndim == 4: {trouble}\n  return numpy.exp(x)"
    )
    others = [f"exp/float32/16x67/{values}" for values in ("normal", "large", "normal/step2")]
    report = repository.compare(case_ids=frozenset(["exp/float32/2x3x5x11/normal", *others]))
    (case,) = with_verdict(report, "regressed")
    assert (case.id, case.accuracy.head.fault) == ("exp/float32/2x3x5x11/normal", fault)
    assert detail in case.accuracy.reason
    assert len(with_verdict(report, "same")) == len(others)


def test_an_unwritten_output_cannot_pass_on_stale_memory(repository):
    repository.commit(EXP, suite_of("exp"))
    repository.commit("import numpy as np\ndef exp(x):\n  np.exp(x)\n  return np.empty_like(x)\n")
    assert repository.compare(pattern="16x67/positive").verdict == "regressed"


def test_a_run_that_judged_nothing_is_an_error(repository):
    repository.commit("def exp(x): raise NotImplementedError('later')", suite_of("exp"))
    repository.commit()
    report = repository.compare()
    assert (report.verdict, report.exit_status) == ("error", 2)
    assert "later" in report.reason


def test_lost_support_and_a_lost_function_regress(repository):
    repository.commit(STABLE_SOFTMAX, suite_of("softmax"))
    repository.commit(STABLE_SOFTMAX.replace("(x, axis=-1):", "(x):\n        axis = -1"))
    assert all("axis=" in case.id for case in with_verdict(repository.compare(), "regressed"))
    assert "no longer supported" in repository.compare().findings[0].summary
    repository.commit("")
    assert repository.compare().verdict == "regressed"
    with pytest.raises(OpgaugeError, match="cannot import kernels:softmax"):
        repository.run()


def test_the_head_cannot_pass_by_loosening_its_suite(repository):
    literal = "cases:\n- {op: exp, inputs: [[1.0]]}\n"
    repository.commit(EXP + "def log(x): return np.log(x)", suite_of("exp", "log", more=literal))
    loosened = literal + "tolerance: {ulp: 1000}\nknown_failures: [{case: 'exp/*', reason: fine}]\n"
    repository.commit(DRIFTING_EXP + "def sin(x): return np.sin(x)", suite_of("exp", "sin", more=loosened))
    report = repository.compare()
    notes = " ".join(report.notes)
    assert any("literal" in case.id for case in with_verdict(report, "regressed"))
    assert {case.op for case in with_verdict(report, "removed")} == {"log"}
    assert {case.op for case in with_verdict(report, "new")} == {"sin"}
    assert all(words in notes for words in ("drops", "tolerance of exp", "known failure")), notes


def test_a_renamed_function_is_compared_with_its_old_self(repository):
    repository.commit(EXP, suite_of("exp"))
    repository.commit(
        DRIFTING_EXP.replace("def exp", "def fast"), suite_of("exp").replace("kernels:exp", "kernels:fast")
    )
    assert repository.compare().verdict == "regressed"


def test_a_fault_that_the_base_has_too_is_known(repository):
    repository.commit(NAIVE_SOFTMAX, suite_of("softmax"))
    repository.commit()
    report = repository.compare()
    assert report.verdict == "passed"
    assert {case.id: case.accuracy.known for case in report.cases}["softmax/float32/256x67/large"]


def test_nondeterminism_is_noted_and_not_taken_for_drift(repository):
    shuffled = """
        import numpy as np
        def sum(x, axis=None):
            return np.random.default_rng().permuted(x, axis=axis).sum(axis)
    """
    repository.commit(shuffled, suite_of("sum"))
    repository.commit()
    report = repository.compare(pattern="256x67")
    assert report.verdict == "passed"
    assert "different outputs from one call to the next" in report.notes[0]


def test_one_kernel_s_side_effect_on_the_next_is_traced_to_the_sequence(repository):
    kernels = "import numpy as np\nbias = 0\ndef sin(x): return np.sin(x) + np.float32(bias) if bias else np.sin(x)\n"
    repository.commit(kernels + "def exp(x): return np.exp(x)", suite_of("exp", "sin"))
    repository.commit(kernels + "def exp(x):\n  global bias\n  bias = 1\n  return np.exp(x)")
    report = repository.compare()
    assert "on some calls only" in report.findings[0].summary
    assert all(case.accuracy.reason.endswith("after calls of exp") for case in with_verdict(report, "regressed"))


def test_an_own_op_has_generators_keywords_and_several_outputs(repository):
    repository.commit(PICK, OWN_OP, {"references.py": PICK})
    assert repository.run().verdict == "passed"
    # The head bends its reference to match.
    ignoring = PICK.replace("x.dtype.type(scale)", "1")
    repository.commit(ignoring, files={"references.py": ignoring})
    regressed = with_verdict(repository.compare(), "regressed")
    assert regressed
    assert all("scale=2.5" in case.id for case in regressed)


def test_out_and_in_place_forms_read_the_buffer_and_not_the_return_value(repository):
    suite = suite_of("exp").replace("kernels:exp", "{call: 'kernels:exp', forms: [out, inplace]}")
    repository.commit("import numpy as np\ndef exp(x, out=None): return np.exp(x, out=out)", suite)
    repository.commit("import numpy as np\ndef exp(x, out=None): return np.exp(x)")
    forms = {case.id.rpartition("/")[2] for case in with_verdict(repository.compare(), "regressed")}
    assert forms == {"out", "out-transposed", "out-step2", "out-step3", "inplace"}


def test_a_call_that_must_raise_may_not_return(repository):
    suite = suite_of("add").replace("kernels:add", "{call: 'kernels:add', forms: [raises]}")
    repository.commit("def add(x, y): return x + y", suite)
    repository.commit("def add(x, y): return x if y.shape == (5,) else x + y")
    assert [case.id for case in with_verdict(repository.compare(), "regressed")] == ["add/float32/3x4,5/normal/raises"]


def test_a_gradient_that_is_wrong_only_with_the_other_input_frozen(repository):
    kernel = """
        import torch
        class Multiply(torch.autograd.Function):
            @staticmethod
            def forward(context, x, y):
                context.save_for_backward(x, y)
                return x * y
            @staticmethod
            def backward(context, upstream):
                x, y = context.saved_tensors
                return upstream * y, (upstream * x).sum_to_size(y.shape) if context.needs_input_grad[1] else None
        def multiply(x, y): return Multiply.apply(x, y)
    """
    repository.commit(kernel, suite_of("multiply", framework="torch"))
    repository.commit(kernel.replace("needs_input_grad[1]", "needs_input_grad[0]"))
    report = repository.compare()
    assert [case.id for case in with_verdict(report, "regressed")] == ["multiply/float32/4x67/normal/grad1"]
    assert "in grad y" in report.findings[0].summary


def test_a_fault_that_both_sides_have_hides_no_drift(repository):
    flushing = "import numpy as np\ndef cbrt(x): return np.where(abs(x) < 1.2e-38, 0, {}).astype(x.dtype)\n"
    repository.commit(flushing.format("np.cbrt(x.astype(float))"), suite_of("cbrt"))
    repository.commit(flushing.format("np.sign(x) * abs(x) ** np.float32(1 / 3)"))
    (finding,) = repository.compare(pattern="16x67/spread").findings
    assert finding.summary.startswith("cbrt float32: usually ")
