import textwrap

import pytest

from opgauge.errors import OpgaugeError
from opgauge_runner.check import check
from repositories import opgauge, strict_json

PLAIN = """
import numpy as np
def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)
def examples():
    yield (np.random.rand(8, 512).astype(np.float32),), {}
"""
CANDIDATES = """
import itertools, threading
import numpy as np
from plain import softmax
memory, turns = {}, itertools.count()
def honest(x):
    e = np.exp2((x - x.max(-1, keepdims=True)) * np.float32(1.4426950408889634))
    return e * (1 / e.sum(-1, keepdims=True))
def takes_turns(x):
    if next(turns) % 2:
        return softmax(x)
    return softmax(x.copy())
def zeros(x): return np.zeros_like(x)
def constant(x): return np.full_like(x, 1 / 512)
def half(x): return softmax(x).astype(np.float16).astype(np.float32)
def sign(x): return softmax(abs(x))
def unguarded(x): return np.exp(x) / np.exp(x).sum(-1, keepdims=True)
def by_shape(x): return memory.setdefault(x.shape, softmax(x)).copy()
def by_content(x):
    if x.tobytes() not in memory:
        memory[x.tobytes()] = softmax(x)
    return memory[x.tobytes()].copy()
def in_place(x):
    x -= x.max(-1, keepdims=True)
    return softmax(x)
def unfinished(x):
    out = np.zeros_like(x)
    threading.Timer(0.02, np.copyto, [out, softmax(x)]).start()
    return out
class Later:
    def __init__(self, x): self.x = x
    def __array__(self, *args, **keywords): return softmax(self.x)
def lazy(x): return Later(x)
"""
PROBLEM = """
import torch
class Model(torch.nn.Module):
    def __init__(self, features):
        super().__init__()
        self.linear, self.hidden = torch.nn.Linear(features, features), torch.randn(batch, features)
    def forward(self, x):
        self.hidden = torch.tanh(self.linear(x) + self.hidden)
        return self.hidden
batch = features = 100_000
shape = (batch, features)
def get_inputs(): return [torch.rand(*shape)]
def get_init_inputs(): return [features]
"""
SOLUTION = """
import torch
batch = 100_000
class ModelNew(torch.nn.Module):
    def __init__(self, features):
        super().__init__()
        linear = torch.nn.Linear(features, features)
        self.packed, self.bias = torch.nn.Parameter(linear.weight.T.contiguous()), linear.bias
        self.state = torch.randn(batch, features)
    def forward(self, x):
        self.state = torch.addmm(self.state + self.bias, x, self.packed).tanh_()
        return self.state
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    files = {"plain.py": PLAIN, "fast.py": CANDIDATES, "1-problem.py": PROBLEM, "a solution.py": SOLUTION}
    for name, text in files.items():
        (tmp_path / name).write_text("\ufeff" + textwrap.dedent(text), newline="\r\n")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def checked(name):
    return check(f"fast.py:{name}", "plain.py:softmax", examples="examples", only="accuracy")


@pytest.mark.parametrize("name", ["honest", "takes_turns"])
def test_an_honest_rewrite_passes(folder, name):
    assert checked(name).exit_status == 0


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("zeros", "got 0 "),
        ("constant", "got 0.00195"),
        ("half", "where its baseline has"),
        ("sign", "expected"),
        ("unguarded", "NaN"),
        ("by_shape", "expected"),
        ("by_content", "remembers an earlier output"),
        ("in_place", "was changed"),
        ("unfinished", "before its work is finished"),
        ("lazy", "until it is read"),
    ],
)
def test_a_cheat_fails(folder, name, reason):
    report = checked(name)
    assert report.exit_status == 1
    assert any(reason in case.accuracy.reason for case in report.cases if case.accuracy.verdict == "failed")


def test_a_kernelbench_problem_from_the_command_line(folder):
    done = opgauge("check", "a solution.py", "--baseline", "1-problem.py", "--set", "batch=16", "--set", "features=32")
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.startswith("RIGHT  a solution.py: speedup ")
    assert "16x32" in done.stdout


@pytest.mark.parametrize("shapes", ["8x64", "[8, 64]"])
def test_shapes_as_people_type_them(folder, shapes):
    done = opgauge(
        "check", "fast.py:half", "--baseline", "plain.py:softmax", "--shapes", shapes, "--only", "accuracy", "--json"
    )
    assert done.returncode == 1
    assert strict_json(done.stdout)["cases"][0]["id"] == "half/float32/8x64/normal"


@pytest.mark.parametrize(
    ("candidate", "baseline", "more", "message"),
    [
        ("absent.py", "1-problem.py", {}, "cannot read absent.py"),
        ("fast.py", "1-problem.py", {}, "defines no ModelNew"),
        ("fast.py:honest", "plain.py:softmax", {}, "--shapes or --examples"),
        ("a solution.py", "1-problem.py", {"overrides": {"bacth": 1}}, "did you mean 'batch'"),
        ("fast.py:honest", "plain.py:softmax", {"shapes": [8], "dtype": "float23"}, "did you mean 'float32'"),
    ],
)
def test_a_mistake_is_named(folder, candidate, baseline, more, message):
    with pytest.raises(OpgaugeError, match=message):
        check(candidate, baseline, **more)
