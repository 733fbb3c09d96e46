"""The example library's history, made into a git repository."""

import os
import shutil
import subprocess
from importlib import resources
from pathlib import Path
from typing import NamedTuple

from opgauge.errors import OpgaugeError

_KERNELS = "tinykernels/kernels.py"


class Commit(NamedTuple):
    sha: str
    subject: str


class _Edit(NamedTuple):
    subject: str
    before: str  # empty to append
    after: str
    file: str = _KERNELS


_EDITS = (
    _Edit(
        "Scale by rsqrt in layer_norm",
        "(x - mean) / torch.sqrt(variance + eps)",
        "(x - mean) * torch.rsqrt(variance + eps)",
    ),
    _Edit("Add a README", "", "# tinykernels\n\nA few torch kernels.\n", "README.md"),
    # Loses accuracy: the two terms cancel when the mean is large. Tests on normal inputs still pass.
    _Edit(
        "Take layer_norm's variance in one pass",
        "((x - mean) ** 2).mean(-1, keepdim=True)",
        "((x * x).mean(-1, keepdim=True) - mean * mean).clamp_min(0)",
    ),
    _Edit(
        "Multiply by the reciprocal in softmax",
        "e / e.sum(axis, keepdim=True)",
        "e * e.sum(axis, keepdim=True).reciprocal()",
    ),
    _Edit(
        "Document swiglu",
        "def swiglu(gate, value):\n",
        'def swiglu(gate, value):\n    """The gated unit of many language models."""\n',
    ),
    _Edit(
        "Use the fused silu in swiglu", "gate * torch.sigmoid(gate) * value", "torch.nn.functional.silu(gate) * value"
    ),
    # Slows a kernel: three passes over memory in place of one.
    _Edit("Spell out leaky_relu", "torch.nn.functional.leaky_relu(x, alpha)", "torch.where(x > 0, x, alpha * x)"),
    _Edit("Give the package a version", "", '\n__version__ = "0.2"\n', "tinykernels/__init__.py"),
    _Edit(
        "Call exp as a method", "torch.exp(x - x.amax(axis, keepdim=True))", "(x - x.amax(axis, keepdim=True)).exp()"
    ),
    _Edit(
        "Add rms_norm",
        "",
        "\n\ndef rms_norm(x, weight, eps=1e-6):\n"
        "    return x * torch.rsqrt((x * x).mean(-1, keepdim=True) + eps) * weight\n",
    ),
    _Edit("Check rms_norm too", "kernels:\n", "kernels:\n  rms_norm: tinykernels.kernels:rms_norm\n", "opgauge.yaml"),
)


def build_repository(folder: Path) -> list[Commit]:
    """The commits, oldest first."""
    if shutil.which("git") is None:
        raise OpgaugeError("git is not installed, or not on PATH")
    with resources.as_file(resources.files(__package__) / "tinykernels") as first:
        shutil.copytree(first, folder, ignore=shutil.ignore_patterns("__pycache__"), copy_function=shutil.copyfile)
    _git(folder, "init", "--initial-branch=main")
    commits = [_commit(folder, "Write the first kernels")]
    for edit in _EDITS:
        file = folder / edit.file
        text = file.read_text() if file.exists() else ""
        file.write_text(text.replace(edit.before, edit.after, 1) if edit.before else text + edit.after)
        commits.append(_commit(folder, edit.subject))
    return commits


def _commit(folder: Path, subject: str) -> Commit:
    _git(folder, "add", "--all")
    _git(
        folder, "-c", "user.name=opgauge demo", "-c", "user.email=demo@example.invalid", "commit", "--message", subject
    )
    return Commit(_git(folder, "rev-parse", "HEAD"), subject)


def _git(folder: Path, *arguments: str) -> str:
    # Without the user's own configuration, which may sign commits or run hooks.
    variables = {"PATH": os.environ.get("PATH", os.defpath), "GIT_CONFIG_NOSYSTEM": "1"}
    return subprocess.run(
        ["git", *arguments], cwd=folder, env=variables, check=True, capture_output=True, text=True
    ).stdout.strip()
