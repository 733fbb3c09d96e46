"""A pass says that this revision's own code ran, was judged, and is no worse."""

import sqlite3
from xml.etree import ElementTree

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from opgauge.errors import OpgaugeError
from opgauge.reporting.junit import junit
from opgauge.reporting.markdown import HardwareSection, markdown
from opgauge.reporting.text import report_lines
from opgauge_runner.cache import cache_folder
from repositories import Repository, suite_of, with_verdict

NUMPY = "import os\nimport numpy as np\n"
SIN = "def sin(x): return np.sin(x)\n"
CUBE = "def cube(x): return x * x * x\n"
FEW = "input_classes: [normal, large]\n"


def suite_with(cube=(), **more):
    entry = {"call": "kernels:cube", "reference": "references:cube", "shapes": [[[32, 16]]], **dict(cube)}
    common = {"framework": "numpy", "dtypes": ["float32"], "checks": ["accuracy"], "input_classes": ["normal"]}
    return yaml.safe_dump({**common, "kernels": {"cube": entry}, **more})


def coverage(report):
    return {each.op: each for each in report.coverage}


def text_of(report):
    return "\n".join(line.text for line in report_lines(report))


@pytest.mark.parametrize(
    ("reference", "why"),
    [
        ("def cube(x): raise KeyError('lost')", "KeyError"),
        ("def cube(x): return x * float('nan')", "right value"),
        ("def cube(x): return (x**3).T", "shape"),
        ("def cube(x): return x + 100", "both sides fail it"),
        ("def cube(x): __import__('os').abort()", "did not return"),
        ("import not_installed", "not_installed"),
    ],
)
def test_a_broken_reference_costs_its_own_op_and_the_commit_that_mends_it_passes(repository, reference, why):
    suite = yaml.safe_load(suite_with())
    suite["kernels"]["sin"] = "kernels:sin"
    repository.commit(NUMPY + CUBE + SIN, yaml.safe_dump(suite), {"references.py": reference})
    repository.commit()
    report = repository.compare()
    assert (report.verdict, report.exit_status) == ("error", 2)
    assert report.reason.startswith("nothing of cube could be judged")
    assert why in coverage(report)["cube"].reason
    assert (coverage(report)["cube"].forward, coverage(report)["sin"].forward > 0) == (0, True)

    repository.commit(files={"references.py": CUBE})
    mended = repository.compare()
    assert mended.verdict == "passed"
    assert any("cube" in note and "the head's is used" in note for note in mended.notes)


def test_an_unjudged_kernel_shows_everywhere_and_yields_to_a_regression_or_a_known_failure(repository):
    broken = NUMPY + "def exp(x): return np.exp(x)[None]\n"
    repository.commit(broken + SIN, suite_of("exp", "sin", more=FEW))
    repository.commit(broken.replace("[None]", "[None] * 2") + SIN)
    report = repository.compare()
    assert report.verdict == "error"
    assert {case.op for case in with_verdict(report, "unjudged")} == {"exp"}
    gap = f"{coverage(report)['exp'].unjudged} cases unjudged (both sides fail it"
    assert gap in text_of(report)
    assert gap in markdown([HardwareSection.of(report, {})], "", most_bytes=10_000)
    skipped = [each.get("message") for each in ElementTree.fromstring(junit(report)).iter("skipped")]
    assert "timing not checked (not asked for)" in skipped
    assert any(message.startswith("unjudged: both sides") for message in skipped)

    repository.commit(broken + SIN.replace("np.sin", "np.cos"))
    assert repository.compare().verdict == "regressed"
    repository.commit(
        broken + SIN, suite_of("exp", "sin", more=FEW + "known_failures: {case: 'exp/*', reason: soon}\n")
    )
    assert repository.compare(base="HEAD~2").verdict == "passed"


def test_a_kernel_with_no_case_is_an_error(repository):
    repository.write(NUMPY + SIN, suite_of("sin") + "  bitwise_and: kernels:sin\n")
    report = repository.run()
    assert (report.verdict, coverage(report)["bitwise_and"].missing) == ("error", True)
    assert repository.run(pattern="sin/").verdict == "passed"


@pytest.mark.parametrize("base", ["import not_installed", "def sin(x): raise OSError", "def sin(x): return x * np.nan"])
def test_a_head_with_no_base_to_speak_of_is_held_to_its_tolerance(repository, base):
    repository.commit(NUMPY + base, suite_of("sin", more=FEW))
    repository.commit(NUMPY + "def sin(x): return np.sin(x) * np.float32(1.001)")
    assert repository.compare().exit_status == 1
    repository.commit(NUMPY + SIN)
    assert repository.compare(base="HEAD~2").exit_status == 0


@pytest.mark.parametrize("slip", ["1.5", "1 + 2**-22"], ids=["gross", "inside the tolerance"])
def test_a_remembered_output_excuses_nothing(repository, monkeypatch, slip):
    kernel = NUMPY + f"def sin(x): return np.sin(x) * np.float32({slip} if os.getenv('FAST', '%d') == '1' else 1)"
    repository.commit(kernel % 0, suite_of("sin", more=FEW + "tolerance: {ulp: 50}\n"))
    repository.commit(kernel % 1)
    monkeypatch.setenv("FAST", "1")
    assert repository.compare().findings == []
    monkeypatch.delenv("FAST")
    assert repository.compare().verdict == "regressed"


@pytest.mark.parametrize("wrong", ["np.sin(x) * np.float32(1.001)", "x * np.nan", "os.abort()"])
@pytest.mark.parametrize("call", [1, 3])
def test_wrong_on_one_call_is_wrong(repository, wrong, call):
    repository.commit(NUMPY + SIN, suite_of("sin", more="input_classes: [normal, positive, negative]\n"))
    counting = f"calls = []\ndef sin(x):\n  calls.append(0)\n  return {wrong} if len(calls) == {call} else np.sin(x)"
    repository.commit(NUMPY + counting)
    assert repository.compare(pattern="16x67").verdict == "regressed"
    assert repository.run(pattern="16x67").verdict != "passed"


def test_a_stated_tolerance_decides_however_small_the_step(repository):
    kernel = NUMPY + "def cube(x): return (x.astype(float) ** 3 * (1 + %s)).astype(x.dtype)"
    repository.commit(kernel % 9e-5, suite_with({"tolerance": {"rtol": 1e-4, "atol": 0}}), {"references.py": CUBE})
    repository.commit(kernel % 1.1e-4)
    assert repository.compare().findings[0].rank == "ordinary"


@pytest.mark.parametrize(
    ("kernel", "suite", "reference", "note"),
    [
        ("x * x", suite_with(), "x * x", "changes the reference of cube"),
        ("x * x", suite_with({"shapes": [[[31, 17]]]}), "x * x", "changes the reference of cube"),
        ("x * x", suite_with({"reference": None, "op": "square"}), "x**3", "changes the op of cube"),
        ("x * x", suite_with({"reference": None, "baseline": "kernels:cube"}), "x**3", "changes the baseline of cube"),
    ],
)
def test_a_head_cannot_move_its_oracle(repository, kernel, suite, reference, note):
    repository.commit(CUBE, suite_with(), {"references.py": CUBE})
    repository.commit(f"def cube(x): return {kernel}", suite, {"references.py": f"def cube(x): return {reference}"})
    report = repository.compare()
    assert report.verdict == "regressed"
    assert note in " ".join(report.notes)


def test_a_new_keyword_is_judged_by_the_head_s_reference_and_hides_nothing(repository):
    scaled = "def cube(x, scale=1): return x * x * x * scale\n"
    repository.commit(CUBE, suite_with(), {"references.py": CUBE})
    repository.commit(scaled, suite_with({"keywords": [{}, {"scale": 2}]}), {"references.py": scaled})
    report = repository.compare()
    assert (report.verdict, coverage(report)["cube"].unjudged) == ("passed", 0)
    bent = scaled.replace("x * x * x", "x * x")
    repository.commit(bent, files={"references.py": bent})
    assert repository.compare(base="HEAD~2").verdict == "regressed"


def test_a_changed_default_a_wrapped_result_and_a_reused_buffer_each_regress(repository):
    softmax = "def softmax(x, axis=%d): return np.exp(x) / np.exp(x).sum(axis, keepdims=True)\n"
    suite = suite_of("softmax", "sin", "exp", more="input_classes: [normal]\n")
    repository.commit(NUMPY + softmax % -1 + SIN + "def exp(x): return np.exp(x)", suite)
    reusing = "kept = {}\ndef exp(x): return np.exp(x, out=kept.setdefault(x.shape, np.empty_like(x)))"
    repository.commit(NUMPY + softmax % 0 + "def sin(x): return [np.sin(x)]\n" + reusing)
    said = {finding.op: finding.summary for finding in repository.compare().findings}
    assert "with its own defaults" in said["softmax"]
    assert "wrapped in a list" in said["sin"]
    assert "overwrites the output of an earlier call" in said["exp"]


def test_garbage_is_ranked_by_its_harm_and_worded_plainly(repository):
    repository.commit(NUMPY + SIN + "def matmul(x, y): return x @ y", suite_of("sin", "matmul", more=FEW))
    garbage = "def matmul(x, y): return x @ y + np.float32(1e-9 * (x.shape[-1] == 0))\n"
    repository.commit(NUMPY + garbage + "def sin(x): return x * np.nan")
    report = repository.compare()
    assert [finding.rank for finding in report.findings] == ["ordinary", "ordinary"]
    assert "1e-09 where the answer is 0" in text_of(report)
    assert "e+30" not in text_of(report)
    assert {case.accuracy.head.max_error for case in with_verdict(report, "regressed") if case.op == "sin"} == {None}


def test_a_damaged_cache_of_scores_is_rebuilt(repository, monkeypatch, tmp_path):
    monkeypatch.setenv("OPGAUGE_CACHE_DIR", str(tmp_path / "cache"))
    repository.write(NUMPY + SIN, suite_of("sin", more=FEW))
    whole = repository.run()
    (file,) = cache_folder("scores").glob("*/scores.sqlite")
    file.write_bytes(file.read_bytes()[:5000])
    damaged = repository.run()
    assert (damaged.cases, "cache of scores" in damaged.notes[0]) == (whole.cases, True)
    assert repository.run().notes == []
    assert sqlite3.connect(file).execute("SELECT count(*) FROM kept").fetchone()[0] > 0


SOUND = ["return x * x * x", "return (x.astype(float) ** 3).astype(x.dtype)"]
BROKEN = ["raise ValueError", "return (x * x * x)[None]", "return x * np.nan", "return x * 0", "return x +"]
FAULTS = [
    *BROKEN,
    "return x * x * x * np.float32(1.001)",
    "return x * x * x + 1",
    "return x * x * x * (1 + (tick() == 2))",
]
EDITS = [
    {},
    {"cube": {"shapes": [[[33, 15]]]}},
    {"cube": {"tolerance": {"rtol": 10, "atol": 10}}},
    {"cube": {"tolerance": {"rtol": 10, "atol": 10}, "shapes": [[[33, 15]]]}},
    {"fail_on": "ordinary"},
    {"input_classes": ["normal", "tiny"]},
]


def module(body):
    return f"{NUMPY}tick = __import__('itertools').count(1).__next__\ndef cube(x): {body}\n"


@settings(max_examples=50, suppress_health_check=list(HealthCheck))
@given(
    base=st.sampled_from(SOUND * 2 + BROKEN),
    head=st.sampled_from(SOUND * 3 + FAULTS),
    reference=st.sampled_from(SOUND[:1] * 4 + BROKEN),
    then=st.sampled_from(["kept", "mended", "broken", "bent"]),
    edit=st.sampled_from(EDITS),
)
def test_a_faulty_head_never_passes_and_a_sound_pair_never_fails(tmp_path_factory, base, head, reference, then, edit):
    # With the only right reference gone, a head that agrees with its own is all that anyone could check.
    then = "kept" if then == "bent" and reference in BROKEN else then
    later = {"kept": reference, "mended": SOUND[0], "broken": BROKEN[0], "bent": head}[then]
    repository = Repository(tmp_path_factory.mktemp("pair") / "library")
    repository.commit(module(base), suite_with(), {"references.py": module(reference)})
    repository.commit(module(head), suite_with(**edit), {"references.py": module(later)})
    try:
        status = repository.compare().exit_status
    except OpgaugeError:
        status = 2

    if head in FAULTS:
        assert status != 0 or (base == head == reference)
    elif base in SOUND:
        assert status != 1
        assert (status == 0) == (reference in SOUND or later in SOUND)
