"""A reproducer for a recorded assertion, which runs its one test."""

import sys
from pathlib import Path
from string import Template

from opgauge.records import CaseResult
from opgauge_runner.job_setup import Setup
from opgauge_runner.pytest_plugin.journal import owning_test
from opgauge_runner.scripts.limits import drift_limit_of, script_title
from opgauge_runner.scripts.parts import STATUSES, import_guard
from opgauge_runner.sources.pytest_assertions.process import folder_of_tests, seconds_for_a_test

_TEST_SCRIPT = Template("""\
# $title
# Run it where the project's tests are run, with opgauge installed.
# $statuses
import json
import os
import pathlib
import subprocess
import sys
import tempfile

$guard

sys.path.append(os.getcwd())
import pytest

FOLDER = $folder  # of the tests
CASE = $case
ARGUMENTS = $arguments
LIMIT = $limit  # ULP

with tempfile.TemporaryDirectory() as folder:
    report = pathlib.Path(folder, "report.json")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "opgauge", f"--opgauge-report={report}", *ARGUMENTS]
    try:
        variables = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
        start = FOLDER if os.path.isdir(FOLDER) else "."
        status = subprocess.run(command, cwd=start, env=variables, timeout=$seconds).returncode
    except subprocess.TimeoutExpired:
        sys.exit("The test hangs.")
    cases = json.loads(report.read_text())["cases"] if report.exists() else []
for case in cases:
    score = case["accuracy"]["head"]
    if case["id"] == CASE and (score["wrong_kind"] > $wrong_kind or (score["max_error"] or 0) > LIMIT):
        sys.exit(f"{CASE}: {score['max_error']} ULP, and {score['wrong_kind']} values of a wrong kind")
sys.exit(2 if status in $not_run else 1 if status else 0)
""")


def pytest_script(setup: Setup, result: CaseResult, seed: int) -> str:
    case, settings, base = result.id, setup.plan.suite.pytest, result.accuracy and result.accuracy.base
    assert settings is not None
    file, *inside = owning_test(case).partition("::")
    folder = folder_of_tests(setup.head, settings)
    in_tree = folder is not None and (folder / file).exists()
    target = [file + "".join(inside)] if in_tree else ["--pyargs", file[:-3].replace("/", ".") + "".join(inside)]
    options = [f"--opgauge-seed={seed}", *(f"--opgauge-assertion={name}" for name in settings.assertions)]
    # pytest's statuses for a test that it cannot find, and for one whose file it cannot import, which may be the fault.
    head = result.accuracy.head if result.accuracy else None
    not_run = (4, 5) if head is None or head.fault == "exception" else (2, 3, 4, 5)
    return _TEST_SCRIPT.substitute(
        title=script_title(setup, result),
        statuses=STATUSES,
        guard=import_guard(),
        not_run=not_run,
        folder=repr(str(setup.head.prepared.as_from_root(folder or Path()))),
        case=repr(case),
        arguments=repr(["--rootdir=.", *options, *settings.args, *target]),
        limit=repr(min(drift_limit_of(result), sys.float_info.max)),
        wrong_kind=base.wrong_kind if base else 0,
        seconds=round(seconds_for_a_test(setup.plan.suite)) + 60,
    )
