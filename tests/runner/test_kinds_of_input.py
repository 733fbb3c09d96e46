"""Faults that only a layout, a pair of features or a kind of input shows, from a commit to a reproducer."""

import pytest

from opgauge_runner.progress import silent
from opgauge_runner.repro.reproduce import reproduce
from repositories import Repository, suite_of, with_verdict

KERNELS = """
    import numpy as np
    from scipy import special

    def softmax(x):
        if WRONG and x.ndim == 3 and x.strides[1] > x.strides[0] > x.strides[2]:
            x = x.ravel("K").reshape(x.shape)
        return special.softmax(x, -1) if x.size else x.copy()

    def logsumexp(x, axis=None):
        start = np.float32(-1e30 if WRONG else -np.inf)
        top = x.max(axis, keepdims=True, initial=start)
        with np.errstate(all="ignore"):
            usual = np.isfinite(x).all(axis) & (np.abs(x) < 1e33).all(axis) & (x.std(axis, np.float64) > 0)
            online = np.log(np.exp(x - top).sum(axis)) + top.squeeze(axis)
        return np.where(usual, online, special.logsumexp(x.astype(float), axis).astype(x.dtype))

    def attention(q, k, v, causal=False, scale=None, **ignored):
        scores = q @ k.swapaxes(-1, -2) * np.float32(scale or q.shape[-1] ** -0.5)
        queries, keys = scores.shape[-2:]
        if causal:
            scores = np.where(np.tri(queries, keys, max(keys - queries, 0) * WRONG, bool), scores, -np.inf)
        return (special.softmax(scores, -1) if keys else scores) @ v

    def pow(x, y):
        if WRONG and np.ndim(y) == 0 and y == 0.5:
            return np.sqrt(x)
        return np.power(*(each.copy() for each in np.broadcast_arrays(x, np.float32(y))))

    def logit(p):
        return np.where(WRONG & (abs(p - 0.5) < 0.01), np.log(p / (1 - p)), special.logit(p.astype(float))).astype("f4")

    def exp(z):
        return np.where(WRONG & np.isinf(np.exp(z.real)), np.inf, np.exp(z.astype(complex))).astype(z.dtype)

    def per_row(x):
        return np.abs(x).max(-1, keepdims=True)

    def scaled_reference(x):
        return x / np.maximum(per_row(x), 1e-30)

    def scaled(x):
        return x / per_row(x) if WRONG and not x.any() else scaled_reference(x)

    def bias_reference(x, y):
        return x @ y + 1

    def bias(x, y):
        return x @ y + np.float32(x.shape[-1] > 0 or not WRONG)

    def odds_reference(x):
        return np.log(np.abs(x) / 3)

    def odds(x):
        return np.where(WRONG & (abs(x - 3) < 0.1), odds_reference(x), odds_reference(x.astype(float))).astype(x.dtype)
"""
SUITE = """
    framework: numpy
    dtypes: [float32]
    checks: [accuracy]
    kernels:
      softmax: kernels:softmax
      logsumexp: {call: "kernels:logsumexp", shapes: [[[300]]]}
      attention: kernels:attention
      pow: {call: "kernels:pow", forms: [scalar]}
      logit: kernels:logit
      exp: {call: "kernels:exp", dtypes: [complex64]}
      scaled: {call: "kernels:scaled", reference: "kernels:scaled_reference", shapes: [[[8, 40]]]}
      bias: {call: "kernels:bias", reference: "kernels:bias_reference", shapes: [[[16, 9], [9, 17]]]}
      odds: {call: "kernels:odds", reference: "kernels:odds_reference", shapes: [[[8, 40]]]}
"""


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    repository = Repository(tmp_path_factory.mktemp("kinds") / "library")
    repository.commit(KERNELS.replace("WRONG", "False"), SUITE)
    repository.commit(KERNELS.replace("WRONG", "True"))
    return repository.compare()


@pytest.mark.parametrize(
    ("op", "words"),
    [
        ("softmax", "as a view with swapped axes"),
        ("logsumexp", "on scores far below zero"),
        ("attention", "with causal=True of shape"),
        ("pow", "on special values with 0.5 as"),
        ("logit", "on inputs next to a root"),
        ("exp", "on complex inputs just short of overflow"),
        ("scaled", "on blocks of zeros"),
        ("bias", "of shape [16, 0]"),
        ("odds", "on inputs next to a root"),
    ],
)
def test_the_finding_names_the_kind(report, op, words):
    assert words in {finding.op: finding.summary for finding in report.findings}[op]


def test_a_kernel_that_would_swallow_a_newer_keyword_is_unsupported_there(report):
    unsupported = {case.id for case in with_verdict(report, "unsupported")}
    assert "attention/float32/2x2x33x16/normal/window=4" in unsupported


def test_a_reproducer_keeps_the_layout(report):
    script = reproduce(report, "softmax", None, silent)  # which has tried it on both revisions
    assert "x = x_buffer.swapaxes(0, 1)" in script
    assert "base64" not in script


def test_a_reproducer_keeps_the_layout_of_the_upstream_gradient(repository):
    source = """
        import torch
        class Double(torch.autograd.Function):
            forward = staticmethod(lambda context, x: x + x)
            backward = staticmethod(lambda context, upstream: upstream * (2 if RIGHT else 1))
        def double(x): return Double.apply(x)
        def reference(x): return 2 * x
    """
    suite = """
        framework: torch
        dtypes: [float32]
        checks: [accuracy]
        kernels: {double: {call: "kernels:double", reference: "kernels:reference", shapes: [[[3, 4]]]}}
    """
    repository.commit(source.replace("RIGHT", "True"), suite)
    repository.commit(source.replace("RIGHT", "upstream.stride(-1)"))
    report = repository.compare(pattern="upstream")
    assert "whose upstream gradient is a broadcast view" in report.findings[0].summary
    assert "upstream0 = broadcast(upstream0_buffer, (" in reproduce(report, "double", None, silent)


def test_another_order_of_equal_terms_is_no_drift_and_a_wrong_stride_still_shows(repository):
    source = """
        import numpy as np
        def prod(x, axis=None):
            return np.prod(x.astype(float), axis).astype(x.dtype)
    """
    repository.commit(source, suite_of("prod"))
    case = "67x256/normal/axis=0/broadcast"
    in_turn = source.replace("x.astype(float)", "x")
    repository.commit(in_turn)
    (reordered,) = (each.accuracy for each in repository.compare(pattern=case).cases)
    assert (reordered.verdict, reordered.head.rms_error > 3 * reordered.base.rms_error) == ("same", True)
    repository.commit(in_turn.replace("np.prod(x", "np.prod(np.roll(x, 1, 1) if 0 in x.strides else x"))
    assert repository.compare(pattern=case).verdict == "regressed"
