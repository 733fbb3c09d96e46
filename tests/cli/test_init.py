import json
import shutil
from pathlib import Path

import jsonschema
import pytest
import yaml

from opgauge.suite.fields import builtin_suites
from opgauge.suite.reading import parse_suite
from opgauge.suite.schema import suite_schema
from opgauge_runner.init.matching import op_named
from opgauge_runner.init.proposal import propose
from opgauge_runner.init.suite_text import suite_text
from opgauge_runner.init.trial import try_out
from opgauge_runner.progress import silent
from repositories import STABLE_SOFTMAX, opgauge, strict_json

ROOT = Path(__file__).parents[2]
EXTENSION = """
    #include <Python.h>
    static PyObject *negative(PyObject *self, PyObject *x) { return PyNumber_Negative(x); }
    static PyMethodDef methods[] = {{"negative", negative, METH_O, NULL}, {NULL}};
    static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "_fast", NULL, -1, methods};
    PyMODINIT_FUNC PyInit__fast(void) { return PyModule_Create(&module); }
"""
SETUP = """
    from setuptools import Extension, setup
    setup(name="lib", version="1", packages=["lib"], ext_modules=[Extension("lib._fast", ["csrc/fast.c"])])
"""


def text_for(root):
    return suite_text(propose(root))


def calls(root):
    return {name: (each.call, each.op) for name, each in parse_suite(text_for(root)).suite.kernels.items()}


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_the_file_that_init_writes_builds_and_runs(repository):
    test = "import numpy as np, lib.ops\ndef test_it():\n    np.testing.assert_allclose(lib.ops.np.ones(2), 1)\n"
    files = {"setup.py": SETUP, "csrc/fast.c": EXTENSION, "lib/__init__.py": "", "lib/ops.py": STABLE_SOFTMAX}
    repository.commit(files=files | {"tests/test_ops.py": test})
    assert "lib._fast:negative" in opgauge("init", cwd=repository.path / "lib").stdout
    done = opgauge("run", "--json", "--only", "accuracy", cwd=repository.path)
    assert done.returncode == 0, done.stderr
    assert {case["op"] for case in strict_json(done.stdout)["cases"]} == {"negative", "softmax", "test_ops.test_it"}


def test_a_suite_file_is_replaced_only_on_request(repository):
    repository.write(suite="framework: jax\n")
    refused = opgauge("init", "--repo", repository.path)
    assert (refused.returncode, (repository.path / "opgauge.yaml").read_text()) == (2, "framework: jax\n")
    assert opgauge("init", "--repo", repository.path, "--force", "--framework", "Torch").returncode == 0
    suite = parse_suite((repository.path / "opgauge.yaml").read_text()).suite
    assert (suite.framework, suite.include) == ("torch", ["smoke"])


def test_only_functions_that_can_be_called_as_the_op_are_proposed(repository):
    unreadable = """
        def sqrt(x:
    """
    good = """
        import torch
        def fused_rmsnorm(x, weight, eps): ...
        def gelu(x): ...
        def gelu_fast(x): ...
        def softmax(x, dim): ...
        def add(x): ...
        def log(message): ...
        @triton.jit
        def exp_kernel(pointer): ...
    """
    files = {
        "src/lib/__init__.py": "",
        "src/lib/ops.py": good,
        "src/lib/broken.py": unreadable,
        "src/lib/absent.py": "import no_such_package\ndef relu(x): ...\n",
        "src/lib/host.py": "import numpy\ndef tanh(x): ...\n",
        "src/lib/reference.py": "def sin(x): ...\n",
        "tests/helpers.py": "def cos(x): ...\n",
    }
    repository.write(files=files)
    assert calls(repository.path) == {
        "rms_norm": ("lib.ops:fused_rmsnorm", None),
        "gelu": ("lib.ops:gelu", None),
        "gelu_fast": ("lib.ops:gelu_fast", "gelu"),
    }
    text = text_for(repository.path)
    assert "framework: torch" in text
    assert "# softmax: lib.ops:softmax  # it needs dim" in text
    assert "needs no_such_package" in text


LIBRARY = {
    "pyproject.toml": '[project]\nname = "lib"\ndependencies = ["Absent_Package>=2", "numpy"]\n',
    "python/lib/__init__.py": "",
    "python/lib/ops.py": """
        import numpy as np
        def lib_gate(a, b): return a * np.tanh(b)
        def moving(x, window): return np.stack([x[:, i : i + window].sum(-1) for i in range(9)], -1)
        def peak(x): return float(x.max())
        def project(x, w): return x @ w.T @ w
        def relu(x): return x * 0 + 7
        def exp(x): return np.exp(x)
    """,
    "python/lib/slow.py": """
        import numpy as np
        def moving(x, window): return np.array([[row[i : i + window].sum() for i in range(9)] for row in x])
    """,
    "python/lib/cuda/__init__.py": "def tanh(x): ...",
    "python/lib/crashing.py": "import os\nos.abort()\ndef sin(x): ...",
    "tests/test_ops.py": """
        import numpy as np, pytest
        import lib.ops
        from lib import slow
        from lib.ops import lib_gate, peak

        def gated(a, b): return np.tanh(b) * a
        def highest(x): return x.max()
        def project_reference(x, w): return x @ w.T @ w
        def make_input(x): return x

        @pytest.mark.parametrize("width", [40, 20])
        def test_gate(width):
            a, b = np.random.randn(2, 3, width).astype("float32")
            np.testing.assert_allclose(lib_gate(a, b=b), gated(a.astype(float), b), rtol=1e-5)

        def test_others():
            x = np.random.randn(3, 16)
            assert peak(x) == highest(make_input(x).copy())
            np.testing.assert_allclose(slow.moving(x, 5), lib.ops.moving(x, window=5))
            np.testing.assert_allclose(lib.ops.project(x, x), project_reference(x / 4, x * 2))
    """,
    "tests/test_absent.py": "import absent_helper\nabsent_helper.assert_close(1, 1)",
}


def test_kernels_are_paired_with_what_their_tests_hold_them_to_and_only_what_runs_is_kept(repository):
    repository.write(files=LIBRARY)
    proposal = propose(repository.path)
    try_out(proposal, silent)
    suite = parse_suite(suite_text(proposal)).suite
    assert {name: (each.baseline, each.examples) for name, each in suite.kernels.items()} == {
        "lib_gate": ("test_ops:gated", "tests/test_ops.py::test_gate"),
        "moving": ("lib.slow:moving", "tests/test_ops.py::test_others"),
        "peak": ("test_ops:highest", "tests/test_ops.py::test_others"),
    }
    assert (suite.python_path, suite.build, suite.requirements) == (["python", "tests"], None, [])
    assert (suite.pytest.tests, list(proposal.tests_left_out)) == (["tests/test_ops.py"], ["tests/test_absent.py"])
    left_out = {each.name: each.obstacle for each in proposal.kernels if each.obstacle}
    assert left_out.keys() == {"relu", "exp", "sin"}
    assert "something other than relu" in left_out["relu"]
    assert "only calls np.exp" in left_out["exp"]
    assert "SIGABRT" in left_out["sin"]
    assert proposal.other_devices == 1


LAYERS = """
    import torch
    from torch import nn

    class Norm(nn.LayerNorm):
        def __init__(self, normalized_shape, eps=1e-5, fused=False):
            super().__init__(normalized_shape, eps)

        def forward(self, input):
            centred = input - input.mean(-1, keepdim=True)
            return centred * (centred.square().mean(-1, keepdim=True) + self.eps).rsqrt() * self.weight

    class Soft(nn.Softmax):
        def forward(self, input): return input.log_softmax(self.dim).exp()

    class Gate(nn.Module):
        def __init__(self, slope):
            super().__init__()
            self.slope = slope

        def forward(self, x): return x.maximum(x * self.slope)

    class Rectifier(nn.Module):
        def forward(self, x):
            assert x.dtype == torch.float16
            return x.clamp(min=0)
"""
LAYER_TESTS = """
    import pytest, torch, kernels

    @pytest.mark.parametrize(("shape", "dtype"), [((3, 16), torch.float16)])
    def test_layers(shape, dtype):
        x = torch.randn(shape, dtype=dtype)
        assert kernels.Norm(shape[-1])(x.float()).shape == shape
        torch.testing.assert_close(kernels.Gate(0.25)(x), torch.nn.LeakyReLU(0.25)(x))
        torch.testing.assert_close(kernels.Rectifier()(x), torch.nn.ReLU()(x))
"""


def test_modules_are_paired_by_their_tests_or_with_their_parents_and_then_judged(repository):
    repository.write(LAYERS, files={"test_layers.py": LAYER_TESTS})
    proposal = propose(repository.path)
    try_out(proposal, silent)
    assert {each.name: (each.baseline, bool(each.test)) for each in proposal.kept} == {
        "Soft": ("torch.nn:Softmax", False),
        "Norm": ("torch.nn:LayerNorm", True),
        "Gate": ("torch.nn:LeakyReLU", True),
        "Rectifier": ("torch.nn:ReLU", True),
    }
    assert [each.name for each in proposal.kept if each.is_half] == ["Rectifier"]
    repository.write(suite=suite_text(proposal))
    report = repository.run(pattern="/given", checks=("accuracy",))
    assert [(each.op, each.kind) for each in report.findings] == [("Norm", "accuracy")]  # it forgets its bias


def test_only_packages_that_the_project_names_are_proposed(repository):
    ops = {
        "python/lib/ops.py": "import absent_package\ndef relu(x): ...",
        "python/lib/b.py": "import x\ndef sin(x): ...",
    }
    repository.write(files={name: LIBRARY[name] for name in [*LIBRARY][:2]} | ops)
    proposal = propose(repository.path)
    assert (proposal.requirements, [each.name for each in proposal.kept]) == (["Absent_Package>=2"], ["relu"])


def test_a_function_with_no_twin_is_its_own_baseline_and_is_called_as_its_documentation_shows(repository):
    repository.write('''
        import torch
        def blur(image: torch.Tensor, size: tuple[int, int]):
            """>>> image = torch.rand(2, 3, 4, 4)
            >>> blur(image, (3, 3))
            """
    ''')
    blur = parse_suite(text_for(repository.path)).suite.kernels["blur"]
    assert (blur.baseline, blur.shapes, blur.keywords) == (blur.call, [[(2, 3, 32, 34)]], [{"size": (3, 3)}])


def test_the_frameworks_own_ops_do_not_stand_in_for_a_repository_of_which_nothing_can_be_checked(repository):
    repository.write("import numpy as np\ndef exp(x):\n    return np.exp(x)")
    assert "checks none of this repository's code" in opgauge("init", cwd=repository.path).stdout
    assert opgauge("run", cwd=repository.path).returncode == 2


@pytest.mark.parametrize(
    ("name", "op"),
    [("LayerNorm", "layer_norm"), ("triton_matmul_fwd", "matmul"), ("mul", "multiply"), ("softmax_backward", None)],
)
def test_names(name, op):
    assert op_named(name) == op


def test_the_published_schema_is_the_models():
    published = (ROOT / "opgauge.schema.json").read_text()
    assert published == suite_schema(), "run: opgauge schema > opgauge.schema.json"


def test_the_schema_admits_what_the_reader_does_and_refuses_mistakes(repository):
    schema = json.loads(suite_schema())
    jsonschema.Draft202012Validator.check_schema(schema)
    validator = jsonschema.Draft202012Validator(schema)
    short = "framework: Torch\ndtypes: FP16\nops: exp\ntolerance: torch\npytest: tests\nlatency: {shapes: [2, 3]}\n"
    texts = [text_for(repository.path), short + "kernels: {relu: 'a:b'}\n"]
    texts += [file.read_text() for file in ROOT.glob("examples/opgauge_examples/*/opgauge.yaml")]
    for text in texts + [f"framework: torch\n{text}" for text in builtin_suites().values()]:
        validator.validate(yaml.safe_load(text))
    for mistake in ("kernals: {}", "dtypes: [flaot32]", "kernels: {relu: a.b}", "latency: {threads: 0}"):
        assert not validator.is_valid(yaml.safe_load(f"framework: torch\n{mistake}"))
