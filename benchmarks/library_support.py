"""What the benchmarks on other people's Triton libraries share. They take a clone, and commit none of its code."""

import os
import subprocess
import time
from pathlib import Path

from opgauge_runner.init.proposal import propose
from opgauge_runner.init.suite_text import suite_text
from opgauge_runner.init.trial import try_out
from opgauge_runner.progress import silent
from support import git

PACKAGES = {"attorch": "attorch", "src/liger_kernel": "Liger-Kernel", "fla": "flash-linear-attention"}


def library_of(clone):
    return next(name for folder, name in PACKAGES.items() if git(clone, "ls-tree", "HEAD", folder))


def is_of_tests(name):
    return name.startswith(("test/", "tests/"))


def is_test(name):
    return is_of_tests(name) and Path(name).name.startswith("test_")


def files_of(clone, commit):
    """Its code and its packaging."""
    names = git(clone, "ls-tree", "-r", "--name-only", commit).splitlines()
    return [name for name in names if name.endswith((".py", ".toml", ".cfg", ".ini", "requirements.txt"))]


def export(clone, commit, names, folder):
    folder.mkdir(parents=True, exist_ok=True)
    archive = subprocess.run(["git", "-C", clone, "archive", commit, "--", *names], check=True, capture_output=True)
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)


def init(folder, tests=None):
    """What `opgauge init` does, with only those files of tests. Its proposal also says which kernels each launched."""
    proposal = propose(folder)
    if tests is not None:
        proposal.kernels, proposal.tests = [], [name for name in proposal.tests if name in tests]
        proposal.test_files = [name for name in proposal.test_files if name in tests]
    try_out(proposal, silent)
    (folder / "opgauge.yaml").write_text(suite_text(proposal))
    return proposal


class Stopwatch:
    """Wall time, and the CPU time of this process and its ended children, which other work leaves alone."""

    def __init__(self):
        self._wall, self._cpu = time.monotonic(), sum(os.times()[:4])

    def read(self):
        return {"wall": round(time.monotonic() - self._wall), "cpu": round(sum(os.times()[:4]) - self._cpu)}

    def __str__(self):
        return "{wall} s, {cpu} s of CPU".format(**self.read())
