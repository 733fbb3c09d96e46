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


def calls(root):
    return {name: (each.call, each.op) for name, each in parse_suite(propose(root).text).suite.kernels.items()}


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
    text = propose(repository.path).text
    assert "framework: torch" in text
    assert "# softmax: lib.ops:softmax  # it needs dim" in text
    assert "needs no_such_package" in text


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
    texts = [propose(repository.path).text, short + "kernels: {relu: 'a:b'}\n"]
    texts += [file.read_text() for file in ROOT.glob("examples/opgauge_examples/*/opgauge.yaml")]
    for text in texts + [f"framework: torch\n{text}" for text in builtin_suites().values()]:
        validator.validate(yaml.safe_load(text))
    for mistake in ("kernals: {}", "dtypes: [flaot32]", "kernels: {relu: a.b}", "latency: {threads: 0}"):
        assert not validator.is_valid(yaml.safe_load(f"framework: torch\n{mistake}"))
