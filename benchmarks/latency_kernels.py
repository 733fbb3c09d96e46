"""A repository of kernels whose work can be raised by a known share, for opgauge and for asv."""

import json
import sysconfig

import yaml

from support import commit

# Each kernel repeats one op, so the true ratio between two revisions is that of their counts.
REPEATS = {"base": 20, "same": 20, "five": 21, "ten": 22}
# The op, its expression, and two shapes.
UNITS = {
    "numpy": [
        ("relu", "numpy.maximum(x, 0)", [16, 64], [128, 256]),
        ("add", "numpy.add(x, y)", [32, 64], [256, 256]),
        ("multiply", "numpy.multiply(x, y)", [64, 64], [1024, 256]),
        ("exp", "numpy.exp(x)", [12, 64], [256, 256]),
        ("sin", "numpy.sin(x)", [16, 64], [128, 256]),
        ("tanh", "numpy.tanh(x)", [8, 64], [64, 256]),
        ("sum", "numpy.sum(x)", [16, 64], [1024, 256]),
        ("cumulative_sum", "numpy.cumsum(x, -1)", [8, 64], [64, 256]),
        ("sort", "numpy.sort(x)", [8, 64], [64, 256]),
        ("matmul", "numpy.matmul(x, y)", [24, 24], [160, 160]),
    ],
    "torch": [
        ("relu", "torch.relu(x)", [4, 16], [128, 256]),
        ("add", "torch.add(x, y)", [8, 64], [256, 256]),
        ("multiply", "torch.mul(x, y)", [32, 64], [512, 256]),
        ("exp", "torch.exp(x)", [4, 64], [128, 256]),
        ("sigmoid", "torch.sigmoid(x)", [16, 64], [256, 256]),
        ("tanh", "torch.tanh(x)", [8, 64], [64, 256]),
        ("sum", "torch.sum(x)", [16, 64], [1024, 256]),
        ("softmax", "torch.softmax(x, -1)", [8, 64], [256, 256]),
        ("gelu", "torch.nn.functional.gelu(x)", [16, 64], [128, 256]),
        ("matmul", "torch.matmul(x, y)", [16, 16], [128, 128]),
    ],
}
# These pass once over arrays of 2 MB, so their speed hangs on the shared cache, which other processes empty. More work
# is a further pass over part of the rows, whose cost is only near its share.
STREAMING = [
    ("add", "{0}.add(x{1}, y{1})"),
    ("multiply", "{0}.multiply(x{1}, y{1})"),
    ("abs", "{0}.abs(x{1})"),
    ("exp", "{0}.exp(x{1})"),
]
_ROWS = 2000
_SETUP = {"numpy": "", "torch": "torch.set_num_threads(1)"}
_RANDOM = {"numpy": "numpy.random.standard_normal({}).astype('float32')", "torch": "torch.randn({})"}
_INSTALL = f"""import pathlib, shutil, sysconfig
packages = pathlib.Path(sysconfig.get_path("purelib"))
shutil.copy("kernels.py", packages)
(packages / "framework.pth").write_text({sysconfig.get_path("purelib")!r})
"""
_ASV = {
    "version": 1,
    "project": "kernels",
    "repo": ".",
    "branches": ["main"],
    "environment_type": "virtualenv",
    "build_command": [],
    "install_command": ["in-dir={build_dir} python install.py"],
    "uninstall_command": [],
}


def _kernels(framework, copies):
    for copy in range(copies):
        for op, expression, *shapes in UNITS[framework]:
            for size, shape in zip(("small", "large"), shapes, strict=True):
                yield f"{op}_{size}_{copy}", op, expression, shape, ["x", "y"] if ", y" in expression else ["x"]


def _streaming_kernels():
    for op, expression in STREAMING:
        yield f"{op}_once", op, expression, [_ROWS, 256], ["x", "y"] if ", y" in expression else ["x"]


def _repeated(framework, expression, repeats):
    return f"    for _ in range({repeats - 1}):\n        {expression}\n    return {expression}\n"


def _streamed(framework, expression, repeats):
    rows = _ROWS * repeats // REPEATS["base"] - _ROWS
    return f"    {expression.format(framework, f'[:{rows}]')}\n    return {expression.format(framework, '')}\n"


def build_repository(folder, framework, copies=1, streaming=False):
    """Twenty kernels for each copy, or the streaming ones, under a tag for each of REPEATS."""
    kernels = list(_streaming_kernels() if streaming else _kernels(framework, copies))
    entries = {
        name: {"call": f"kernels:{name}", "op": op, "shapes": [[shape] * len(inputs)]}
        for name, op, _, shape, inputs in kernels
    }
    suite = {"framework": framework, "dtypes": ["float32"], "checks": ["latency"], "kernels": entries}
    asv = [f"import {framework}\nimport kernels\n\n{_SETUP[framework]}\n"]
    for name, _, _, shape, inputs in kernels:
        array = _RANDOM[framework].format(shape)
        asv.append(
            f"class Time_{name}:\n    def setup(self):\n        self.inputs = [{array} for _ in {inputs}]\n\n"
            f"    def time_it(self):\n        kernels.{name}(*self.inputs)\n"
        )
    files = {
        "opgauge.yaml": yaml.safe_dump(suite, sort_keys=False),
        "asv.conf.json": json.dumps(_ASV),
        "install.py": _INSTALL,
        "benchmarks/__init__.py": "",
        "benchmarks/timings.py": "\n".join(asv),
    }
    for tag, repeats in REPEATS.items():
        source = [f"# {tag}\nimport {framework}\n"]
        for name, _, expression, _, inputs in kernels:
            body = (_streamed if streaming else _repeated)(framework, expression, repeats)
            source.append(f"def {name}({', '.join(inputs)}):\n{body}")
        commit(folder, files | {"kernels.py": "\n".join(source)}, tag)
