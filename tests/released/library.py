"""The repository that the fixtures were measured on. Its commits have the same hashes wherever it is built."""

import lzma
import os
import subprocess
from pathlib import Path

FIXTURES = Path(__file__).with_name("fixtures")
STORED_PATH = "/srv/kernels"  # stands for the repository's folder in the fixtures
STORED_FINGERPRINT = "f1f1f1f1f1f1"  # stands for the machine's
TOKEN = "the-administrators-token"

_SUITE = """\
framework: numpy
dtypes: [float32]
checks: [accuracy]
input_classes: [normal]
kernels:
  exp: {call: "kernels:exp", shapes: [[[300]]]}
  sin: {call: "kernels:sin", shapes: [[[300]]]}
  tanh: {call: "kernels:tanh", shapes: [[[300]]]}
"""
# The ops that are wrong at each commit.
_WRONG = ["", "tanh", "", "sin", "sin", "sin exp", "sin exp", "sin exp", "sin exp"]


def build(path):
    """The hashes of the commits, oldest first."""
    path.mkdir()
    identity = {"NAME": "tests", "EMAIL": "tests@example.invalid", "DATE": "2026-01-01T00:00:00Z"}
    fixed = {f"GIT_{role}_{key}": value for role in ("AUTHOR", "COMMITTER") for key, value in identity.items()}

    def git(*arguments):
        environment = os.environ | fixed | {"GIT_CONFIG_GLOBAL": os.devnull}
        return subprocess.check_output(["git", *arguments], cwd=path, env=environment, text=True)

    git("init", "--initial-branch=main")
    (path / "opgauge.yaml").write_text(_SUITE)
    for number, wrong in enumerate(_WRONG):
        kernels = [
            f"def {op}(x):\n    return np.{op}(x.astype('f8')).astype(x.dtype){' * 1.01' * (op in wrong.split())}\n"
            for op in ("exp", "sin", "tanh")
        ]
        (path / "kernels.py").write_text(f"import numpy as np  # {number}\n" + "".join(kernels))
        git("add", "--all")
        git("commit", "--message", f"Change {number}")
    return git("rev-list", "--reverse", "HEAD").split()


def stored(name):
    return lzma.decompress((FIXTURES / f"{name}.xz").read_bytes()).decode()


def lost(before, after, path=""):
    """The places in a JSON value where a later one lacks or changes something. It may have more keys."""
    if isinstance(before, dict) and isinstance(after, dict):
        return [place for key in before for place in lost(before[key], after.get(key, "no key"), f"{path}.{key}")]
    if isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        return [place for at, each in enumerate(before) for place in lost(each, after[at], f"{path}[{at}]")]
    return [] if before == after else [f"{path}: {before!r} became {after!r}"]
