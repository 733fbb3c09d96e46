import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opgauge.cases.tolerances import Allclose
from opgauge.errors import OpgaugeError
from opgauge.suite.fields import builtin_suites
from opgauge.suite.reading import parse_suite, read_builtin, read_suite

CLEAN = """framework: torch
dtypes: [float16]
ops: [exp]
tolerance: {rtol: 0.00001, atol: 0}
cases:
  - {op: exp, inputs: [[0.001]]}
latency:
  shapes: [[2, 3]]
"""


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("framework: torch\nkernals: {}\n", "opgauge.yaml:2: kernals: unknown key 'kernals'; did you mean 'kernels'?"),
        ("framework: torch\nlatency:\n  threads: 1\n  treshold: 0.1\n", ":4: latency.treshold: .* 'threshold'"),
        ("framework: pytorch\n", ":1: framework: unknown framework 'pytorch'; did you mean 'torch'"),
        ("framework: torch\nops:\n  - exp\n  - sofmax\n", r":4: ops\[1\]: unknown op 'sofmax'; did you mean 'softmax'"),
        ("framework: torch\ndtypes: [flaot32]\n", "did you mean 'float32'"),
        ("framework: torch\nkernels:\n  sofmax: a:b\n", ":3: kernels.sofmax: .*'softmax'.*needs a 'reference'"),
        ("framework: torch\nkernels:\n  softmax: a.b\n", ":3: .*package.module:function"),
        ("framework: torch\nkernels:\n  own: {call: 'a:b', reference: 'a:c'}\n", "needs 'shapes'"),
        ("framework: torch\nops: [exp]\nkernels:\n  exp: a:b\n", "under ops too"),
        ("framework: torch\ncases:\n- {op: var, inputs: [[1]], keywords: {corection: 1}}\n", ":3: .*'correction'"),
        ("framework: torch\ncases:\n- {op: add, inputs: [[1]]}\n", "add takes 2"),
        ("framework: torch\ncases:\n- {op: exp, inputs: [[[1], [1, 2]]]}\n", "equal length"),
        ("framework: torch\ncases:\n- {op: abs, dtype: int8, inputs: [[300]]}\n", "do not fit int8"),
        ("framework: torch\ntolerance: {rtol: 0.1}\n", ":2: tolerance: .*both rtol and atol"),
        ("framework: torch\nrequirements: ['--index-url=x']\n", "neither a requirement"),
        ("framework: torch\nops: [exp]\nops: [sum]\n", ":3: the key 'ops' is already on line 2"),
        ("framework: torch\nlatency: {shapes: [[10000000, 10000000]]}\n", "at most 1,099,511,627,776 elements"),
        ("framework: torch\nops: [exp\n", ":3: not valid YAML"),
        ("framework: torch\nlatency:\n\tthreads: 1\n", ":3: .*a tab; use spaces"),
        ("ops: [exp]\n", "framework: this key is required"),
        ("# nothing\n", "is empty"),
        ("framework: torch\nops: " + "[" * 500, "may nest 20 deep"),
        ("a: &a [*a]\n", "aliases expanded"),
        ("a0: &a0 [1]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 12)), "aliases expanded"),
    ],
)
def test_a_mistake_is_named_with_its_place(text, message):
    with pytest.raises(OpgaugeError, match=message):
        parse_suite(text)


@pytest.mark.parametrize(
    "typed",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("0.00001", "1e-5").replace("0.001", "1e-3"),
        CLEAN.replace("[float16]", "fp16").replace("[exp]", "exp").replace("[[2, 3]]", "[2, 3]"),
        CLEAN.replace("float16", "Half").replace("torch", "Torch"),
        CLEAN.replace(" ", "\N{NO-BREAK SPACE}").replace("0.001", "+.001"),
        CLEAN.replace("float16", "torch.FLOAT16").replace("[exp]", "\n- exp").replace("  - {op: exp", "  {op: exp"),
        CLEAN + "kernels:\n#  softmax: a:b\n",
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, typed):
    (tmp_path / "suite.yaml").write_bytes(typed.encode())
    suite = read_suite(tmp_path / "suite.yaml").suite
    assert suite == parse_suite(CLEAN).suite
    assert suite.tolerance.value == Allclose(1e-5, 0, rounds_reference=False)


def test_a_device_a_command_line_and_one_input_may_be_typed_plainly():
    text = 'framework: torch\ndevice: CUDA:1\npytest:\n  args: -m "not slow"\ncases: {op: exp, inputs: 2}\n'
    suite = parse_suite(text).suite
    assert (suite.device, suite.pytest.args, suite.cases[0].inputs) == ("cuda:1", ["-m", "not slow"], [2])


@pytest.mark.parametrize(
    ("typed", "meant"), [("None", None), ("'0'", 0), ("(0, -1)", (0, -1)), ("'1e-5'", 1e-5), ("none", "none")]
)
def test_a_keyword_may_be_spelt_as_in_python(typed, meant):
    suite = parse_suite(f"framework: numpy\ncases:\n  op: sum\n  inputs: [1]\n  keywords:\n    axis: {typed}\n").suite
    assert suite.cases[0].keywords == {"axis": meant}


def test_a_file_that_is_not_utf8_says_so(tmp_path):
    (tmp_path / "suite.yaml").write_text(CLEAN, encoding="utf-16")
    with pytest.raises(OpgaugeError, match="not UTF-8"):
        read_suite(tmp_path / "suite.yaml")


@given(st.lists(st.sampled_from([*re.split(r"(\W)", CLEAN), "kernels", "null", "&a", "*a", "? ", "- "]), max_size=25))
def test_any_text_is_a_suite_or_a_clear_error(words):
    try:
        assert parse_suite("framework: numpy\n" + "".join(words)).suite.framework == "numpy"
    except OpgaugeError as error:
        assert str(error).startswith("opgauge.yaml")


@pytest.mark.parametrize("name", builtin_suites())
def test_built_in_suites_read(name):
    suite = read_builtin(name)
    assert suite.ops or suite.grids or suite.include or name == "torch-opinfo"


def test_every_suite_in_the_docs_and_examples_reads(tmp_path, monkeypatch):
    root = Path(__file__).parents[2]
    (plugin := tmp_path / "toychip-0.dist-info").mkdir()
    (plugin / "METADATA").write_text("Name: toychip\n")
    (plugin / "entry_points.txt").write_text("[opgauge.backends]\ntoychip = toychip.backend:ToychipBackend\n")
    monkeypatch.syspath_prepend(tmp_path)
    pages = "".join(page.read_text() for page in [root / "README.md", *root.glob("docs/**/*.md")])
    texts = [text for text in re.findall(r"```yaml\n(.*?)```", pages, re.DOTALL) if "framework:" in text]
    texts += [file.read_text() for file in root.glob("examples/**/opgauge.yaml")]
    assert len([parse_suite(text) for text in texts]) >= 4
