import subprocess
import sys

import pytest

from opgauge.errors import OpgaugeError
from opgauge_runner.progress import silent
from opgauge_runner.repro.reproduce import reproduce
from repositories import NAIVE_SOFTMAX, STABLE_SOFTMAX, opgauge, suite_of

NUMPY = "import ctypes\nimport numpy as np\n"
EXP = "def exp(x): return np.exp(x)"
DROPS_A_TERM = """def sum(x, axis=None, keepdims=False):
    return (x * (np.arange(x.size) != 20).reshape(x.shape)).sum(axis, keepdims=keepdims)"""


def statuses(repository, script):
    """On the head and on the base, run as a user would."""
    path = repository.path.parent / "reproducer.py"
    path.write_text(script)
    assert "opgauge" not in script
    found = []
    for revision in ("main", "main~1"):
        repository.git("checkout", revision)
        found.append(subprocess.run([sys.executable, "-B", path], cwd=repository.path, capture_output=True).returncode)
    return found


def test_from_the_command_line(repository, tmp_path):
    repository.commit(STABLE_SOFTMAX, suite_of("softmax"))
    repository.commit(NAIVE_SOFTMAX)
    (tmp_path / "report.json").write_text(opgauge("compare", "main~1", "main", "--json", cwd=repository.path).stdout)
    script = opgauge("repro", tmp_path / "report.json", "softmax/float32/256x67/large", cwd=tmp_path).stdout
    assert statuses(repository, script) == [1, 0]
    line = next(line for line in script.splitlines() if line.startswith("    x = "))
    assert line.count(",") == 2  # one element


@pytest.mark.parametrize(
    ("op", "base", "head", "shows"),
    [
        ("exp", EXP, "def exp(x): return np.exp(x) * np.float32(1 + 2**-20)", "np.array(["),
        ("exp", EXP, "def exp(x): return np.exp(x, out=x)", "was changed"),
        ("exp", EXP, "def exp(x): return np.exp(x.astype(float))", "'float32'"),
        ("exp", EXP, "def exp(x): return ctypes.string_at(0) if x.size == 330 else np.exp(x)", "subprocess"),
        ("exp", EXP, "def exp(x): return np.exp(x.ravel('K').reshape(x.shape))", ".swapaxes(-1, -2)"),
        ("sum", "from numpy import sum", DROPS_A_TERM, "axis="),
        ("matmul", "from numpy import matmul", "def matmul(x, y): return x.astype('f2').astype('f4') @ y", "y = "),
    ],
)  # fmt: skip
def test_the_script_fails_on_the_head_and_passes_on_the_base(repository, op, base, head, shows):
    repository.commit(NUMPY + base, suite_of(op, more="input_classes: [normal]\n"))
    repository.commit(NUMPY + head)
    script = reproduce(repository.compare(), op, None, silent)
    assert statuses(repository, script) == [1, 0]
    assert shows in script
    assert "base64" not in script  # small enough to be written out


def test_a_gross_fault_does_not_shrink_into_a_negligible_one(repository):
    source = "def expm1(x): return (np.exp(x) - 1) * (np.arange(x.size) != 20).reshape(x.shape)"
    repository.commit(NUMPY + source, suite_of("expm1"))
    script = reproduce(repository.run(pattern="2x3x5x11"), "expm1", None, silent)
    done = subprocess.run([sys.executable, "-Bc", script], cwd=repository.path, capture_output=True, text=True)
    assert done.stderr.startswith(("got 0.0,", "got -0.0,"))


@pytest.mark.parametrize("values", ["spread", "special"])
def test_a_new_nan_is_shown_where_the_base_is_out_of_tolerance(repository, values):
    base = "def tanh(x): return np.tanh(x) * np.float32(1.001)"
    repository.commit(NUMPY + base, suite_of("tanh", more=f"input_classes: {values}\n"))
    repository.commit(NUMPY + base + " + np.where(abs(x) > 0.5, np.nan, 0).astype(x.dtype)")
    report = repository.compare()
    assert statuses(repository, reproduce(report, report.findings[0].cases[0], None, silent)) == [1, 0]


def test_a_failed_import_is_not_the_fault_unless_it_is(repository, tmp_path):
    def elsewhere(script):
        # transformers installs a package of this name.
        hidden = f"import sys; sys.modules['kernels'] = None; exec({script!r})"
        return subprocess.run([sys.executable, "-Bc", hidden], cwd=tmp_path, capture_output=True, text=True)

    repository.commit(STABLE_SOFTMAX, suite_of("softmax", more="input_classes: large\n"))
    repository.commit(NAIVE_SOFTMAX)
    done = elsewhere(reproduce(repository.compare(), "softmax", None, silent))
    assert (done.returncode, "ModuleNotFoundError" in done.stderr) == (2, True)

    repository.git("reset", "--hard", "HEAD~1")
    repository.commit(STABLE_SOFTMAX.replace("def softmax", "def renamed"))
    script = reproduce(repository.compare(), "softmax", None, silent)
    assert elsewhere(script).returncode == 2
    assert statuses(repository, script) == [1, 0]


def test_a_gradient_in_bfloat16(repository):
    suite = suite_of("tanh", framework="torch").replace("float32", "bfloat16")
    repository.commit("from torch import tanh", suite)
    repository.commit("import torch\ndef tanh(x): return torch.tanh(x.detach()) + (x - x.detach())")
    script = reproduce(repository.compare(pattern="normal/grad0"), "tanh", None, silent)
    assert statuses(repository, script) == [1, 0]


def test_a_working_tree_is_reproduced_as_it_was(repository):
    repository.commit(STABLE_SOFTMAX, suite_of("softmax"))
    repository.write(NAIVE_SOFTMAX)
    report = repository.run(pattern="large")
    repository.write(STABLE_SOFTMAX)
    assert "from kernels import softmax" in reproduce(report, "softmax", None, silent)


def test_a_case_with_nothing_to_reproduce_is_refused(repository):
    repository.commit(STABLE_SOFTMAX, suite_of("softmax"))
    report = repository.run(pattern="large")
    with pytest.raises(OpgaugeError, match="no accuracy fault"):
        reproduce(report, "softmax/float32/256x67/large", None, silent)
    with pytest.raises(OpgaugeError, match="softmax has no accuracy finding"):
        reproduce(report, "softmax", None, silent)
    with pytest.raises(OpgaugeError, match="did you mean 'softmax/float32/256x67/large'"):
        reproduce(report, "softmax/float32/256x67/lrage", None, silent)
