import pytest

from opgauge.errors import OpgaugeError
from opgauge.reporting.markdown import HardwareSection, markdown
from opgauge.reporting.text import report_lines
from opgauge.suite.reading import parse_suite
from opgauge.units import format_ratio
from opgauge_runner.progress import silent
from opgauge_runner.repro.reproduce import reproduce
from repositories import with_verdict

NORM = """
import numpy as np
def norm(x):
    x = x.astype(np.float32)
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6)
"""
COARSE = NORM.replace("astype(np.float32)", "astype(np.float16).astype(np.float32)")
OTHER_OP = NORM.replace("1e-6", "0.1")
SUITE = """
framework: numpy
dtypes: float32
input_classes: normal
checks: accuracy
kernels:
  norm: {call: "kernels:norm", baseline: "plain:norm", shapes: [[[16, 64]]], layouts: false}
"""


@pytest.mark.parametrize(
    ("suite", "files"),
    [
        (SUITE, {"plain.py": OTHER_OP}),
        (SUITE.replace("plain:norm", "kernels:norm"), {}),
        (SUITE.replace('baseline: "plain:norm"', 'validate: "lax:anything"'), {"lax.py": "def anything(*a): pass"}),
        (SUITE.replace("layouts", "random: true, layouts"), {}),
    ],
)
def test_a_head_cannot_move_its_baseline(repository, suite, files):
    repository.commit(NORM, SUITE, {"plain.py": NORM})
    repository.commit(OTHER_OP, suite, files)
    report = repository.compare()
    assert report.verdict == "regressed"
    assert any(" of norm" in note and "the base's is used" in note for note in report.notes)


def test_a_commit_that_mends_its_baseline_passes(repository):
    repository.commit(NORM, SUITE, {"plain.py": "def norm(x): raise NotImplementedError"})
    repository.commit(files={"plain.py": NORM})
    report = repository.compare()
    assert report.verdict == "passed"
    assert any("the head's is used" in note for note in report.notes)


def test_a_new_kernel_is_held_to_its_bar_and_has_a_reproducer(repository):
    repository.commit(files={"plain.py": NORM, "opgauge.yaml": "framework: numpy\nops: []"})
    repository.commit(NORM.replace("/ np.sqrt(", "* np.float32(1 + 2**-16) / np.sqrt("), SUITE)
    report = repository.compare()
    case = with_verdict(report, "failed")[0]
    assert "where its baseline has" in case.accuracy.reason
    assert "from kernels import norm" in reproduce(report, "norm", None, silent)


def test_wrong_integers_are_not_lost_among_floats(repository):
    source = """
        import numpy as np
        def norm(x):
            step = abs(x).max(-1, keepdims=True) / 127
            return step, np.rint(x / step).astype(np.int8)
    """
    repository.commit(source.replace("x / step", "x * (1 / step)"), SUITE, {"plain.py": source})
    assert repository.run().verdict == "passed"
    repository.commit(source.replace("rint", "trunc"))
    assert (repository.run().verdict, repository.compare().verdict) == ("failed", "regressed")


def test_the_oracle_is_kept_while_only_the_kernel_changes(repository, tmp_path):
    log = tmp_path / "calls"
    slow = f"    import time\n    time.sleep(0.002)\n    open({str(log)!r}, 'a').write(x.dtype.char)\n    x = x"
    repository.commit(NORM, SUITE, {"plain.py": NORM.replace("    x = x", slow)})
    assert repository.run().verdict == "passed"
    first = log.read_text().count("d")
    repository.write(COARSE)
    log.write_text("")
    assert repository.run(seed=0).verdict == "failed"
    log.write_text("")
    repository.write(COARSE.replace("1e-6", "2e-6"))
    assert repository.run().verdict == "failed"
    assert log.read_text().count("d") < first / 2  # what is left learns the result's form


def test_the_baseline_is_the_time_to_beat(repository):
    plain = NORM.replace("    x = x", "    __import__('time').sleep(0.002)\n    x = x")
    repository.commit(NORM, SUITE.replace("checks: accuracy", "checks: latency"), {"plain.py": plain})
    report = repository.run()
    (speedup,) = [case.latency.speedup for case in report.cases]
    assert 1 < speedup.low <= speedup.ratio <= speedup.high
    text = f"{format_ratio(speedup.ratio)}×"
    assert any(text in line.text for line in report_lines(report))
    assert text in markdown([HardwareSection.of(report, {})], "passed", most_bytes=10_000)


def test_examples_keep_what_a_kernel_may_rely_on(repository):
    source = """
        import numpy as np
        def plain(a, mask, rng=None): return a.sum(-1) + np.exp(mask).sum(-1)
        def fast(a, mask): return np.triu(a).sum(-1) + (mask == 0).sum(-1).astype(a.dtype)
        def positive(a, mask): return fast(abs(a), mask)
        def floored(a, mask): return fast(a if a.max() > 0.1 else a + 0.1, mask)
        def examples():
            a = np.triu(np.random.rand(20, 20).astype("f4"))
            yield (a, np.where(a > 0.5, 0, -np.inf).astype("f4")), {}
    """
    entry = "baseline: 'kernels:plain', examples: 'kernels:examples', layouts: false"
    kernels = {
        "fast": "fast'",
        "positive": "positive'",
        "floored": "floored'",
        "as_given": "floored', input_classes: []",
    }
    suite = "framework: numpy\nchecks: accuracy\nkernels:\n"
    repository.commit(source, suite + "".join(f"  {k}: {{{entry}, call: 'kernels:{v}}}\n" for k, v in kernels.items()))
    report = repository.run()
    assert [finding.op for finding in report.findings] == ["floored"]
    assert {tuple(case.id.split("/")[2:4]) for case in report.cases if case.op == "as_given"} == {("20x20", "given")}


def test_jax_has_an_oracle_gradients_and_keys(repository):
    pytest.importorskip("jax")
    source = """
        import jax, jax.numpy as jnp
        def plain(x, weights): return {"y": jnp.tanh(x.astype(jnp.float32) * weights["w"])}
        def right(x, weights): return {"y": 2 * jax.nn.sigmoid(2 * x * weights["w"]) - 1}
        def frozen(x, weights): return plain(x, jax.lax.stop_gradient(weights))
        def examples():
            x, w = jax.random.normal(jax.random.key(0), (2, 16, 32))
            yield (x, {"w": w}), {}
        def dropout(x, key): return x * jax.random.bernoulli(key, 0.5, x.shape) * 2
        def unscaled(x, key): return x * (jax.random.uniform(key, x.shape) < 0.5)
        def scaled(x, key): return 2 * unscaled(x, key)
        def with_key(): yield (jnp.linspace(1, 2, 256), jax.random.key(0)), {}
    """
    pairs = dict.fromkeys(("right", "frozen"), ("plain", "examples"))
    pairs |= dict.fromkeys(("scaled", "unscaled"), ("dropout", "with_key"))
    suite = "framework: jax\nchecks: accuracy\nkernels:\n" + "".join(
        f"  {name}: {{call: 'kernels:{name}', baseline: 'kernels:{plain}', examples: 'kernels:{examples}', "
        "input_classes: []}\n"
        for name, (plain, examples) in pairs.items()
    )
    repository.commit(source, suite)
    report = repository.run()
    failed = [case.id for case in with_verdict(report, "failed")]
    assert failed == ["frozen/float32/16x32/given/grad0+1", "unscaled/float32/256/given"]
    assert {case.op for case in with_verdict(report, "passed")} >= {"right", "scaled"}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("baseline: 'a:b'", "needs 'shapes'.*or 'examples'"),
        ("baseline: 'a:b', reference: 'a:b', shapes: 3", "'reference' or 'baseline', not both"),
        ("examples: 'a:b'", "'examples' goes with a 'baseline'"),
        ("baseline: 'a:b', examples: 'a:b', shapes: 3", "'shapes' does not go with 'examples'"),
        ("validate: 'a:b', random: true, shapes: 3", "'random' goes with a 'baseline'"),
        ("baseline: 'a:b', shapes: 3, tolerance: {sqnr: 30, ulp: 1}", "or sqnr, or relative_l2"),
    ],
)
def test_keys_that_do_not_go_together_are_named(keys, message):
    with pytest.raises(OpgaugeError, match=message):
        parse_suite(f"framework: torch\nkernels:\n  mine: {{call: 'a:b', {keys}}}\n")
