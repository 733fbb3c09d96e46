"""Real git repositories for tests, and the real command to run on them."""

import json
import subprocess
import sys
import textwrap

from opgauge_runner.job import Job, measure
from opgauge_runner.job_setup import set_up
from opgauge_runner.progress import Repeating, silent

STABLE_SOFTMAX = """
    import numpy as np
    def softmax(x, axis=-1):
        e = np.exp(x - x.max(axis, keepdims=True))
        return e / e.sum(axis, keepdims=True)
"""
NAIVE_SOFTMAX = STABLE_SOFTMAX.replace("x - x.max(axis, keepdims=True)", "x")


def suite_of(*ops, framework="numpy", more=""):
    kernels = "".join(f"  {op}: kernels:{op}\n" for op in ops)
    return f"framework: {framework}\ndtypes: [float32]\nchecks: [accuracy]\n{more}kernels:\n{kernels}"


def opgauge(*arguments, cwd=None, **options):
    command = [sys.executable, "-P", "-m", "opgauge_cli", *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, **options)


def strict_json(text):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(text, parse_constant=refuse)


def with_verdict(report, verdict):
    return [case for case in report.cases if case.accuracy and case.accuracy.verdict == verdict]


def planned_cases(folder, suite_text=None):
    """Nothing is measured."""
    job = Job(".", None, str(folder), suite_text=suite_text)
    with set_up(job, Repeating(silent)) as setup:
        return setup.plan.cases


class Repository:
    def __init__(self, path):
        self.path = path
        path.mkdir(parents=True)
        self.git("init", "--initial-branch=main")

    def git(self, *arguments):
        settings = ["-c", "user.name=tests", "-c", "user.email=tests@example.invalid", "-c", "commit.gpgsign=false"]
        done = subprocess.run(["git", *settings, *arguments], cwd=self.path, capture_output=True, text=True, check=True)
        return done.stdout.strip()

    def write(self, kernels=None, suite=None, files=None):
        for name, text in {"kernels.py": kernels, "opgauge.yaml": suite, **(files or {})}.items():
            if text is not None:
                (self.path / name).parent.mkdir(parents=True, exist_ok=True)
                (self.path / name).write_text(textwrap.dedent(text))

    def commit(self, kernels=None, suite=None, files=None):
        self.write(kernels, suite, files)
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "--message", "Change the kernels")
        return self.git("rev-parse", "HEAD")

    def measure(self, head="HEAD", base="HEAD~1", **job):
        return measure(Job(head, base, str(self.path), **job))

    def compare(self, **job):
        return self.measure(**job).report

    def run(self, **job):
        return self.measure(".", None, **job).report
