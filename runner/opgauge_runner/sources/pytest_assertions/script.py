"""A reproducer for a recorded assertion, which runs its one test."""

import sys
from pathlib import Path
from string import Template

from opgauge.cases.case import assignments
from opgauge.records import CaseResult
from opgauge.search.rows import listed_and_moved
from opgauge_runner.job_setup import Setup
from opgauge_runner.probe.backends.triton_interpreter import NAME
from opgauge_runner.probe_client.tests import folder_of_tests, seconds_for_a_test
from opgauge_runner.revisions.changes import lines_of
from opgauge_runner.scripts.limits import drift_limit_of, script_title
from opgauge_runner.scripts.parts import STATUSES, import_guard
from opgauge_runner.sources.pytest_assertions.sides import EDITED, TestSides, row_of

_TEST_SCRIPT = Template("""\
# $title
# Run it where the project's tests are run, with opgauge installed.
# $statuses
import json
import os
import pathlib
import shutil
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
VARIABLES = $variables
BASE_TESTS = $base_tests  # run in place of the revision's own

with tempfile.TemporaryDirectory() as folder:
    report = pathlib.Path(folder, "report.json")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "opgauge", f"--opgauge-report={report}", *ARGUMENTS]
    root = os.getcwd()
    if BASE_TESTS:
        root = shutil.copytree(root, f"{folder}/tree", True, shutil.ignore_patterns(".*"), os.symlink)
        for name, text in BASE_TESTS.items():
            pathlib.Path(root, name).parent.mkdir(parents=True, exist_ok=True)
            pathlib.Path(root, name).unlink(missing_ok=True)
            pathlib.Path(root, name).write_text(text, encoding="utf-8")
    try:
        variables = {**os.environ, **VARIABLES, "PYTHONPATH": os.pathsep.join(sys.path).replace(os.getcwd(), root)}
        start = os.path.join(root, FOLDER) if os.path.isdir(FOLDER) else root
        status = subprocess.run(command, cwd=start, env=variables, timeout=$seconds).returncode
    except subprocess.TimeoutExpired:
        sys.exit("The test hangs.")
    cases = json.loads(report.read_text())["cases"] if report.exists() else []
for case in cases:
    score = case["accuracy"]["head"]
    if case["id"] == CASE and (score["wrong_kind"] > $wrong_kind or (score["max_error"] or 0) > LIMIT):
        sys.exit(f"{CASE}: {score['max_error']} ULP, and {score['wrong_kind']} values of a wrong kind")
if $is_skip and status in (0, 5) and not cases:
    sys.exit("The test is skipped.")
sys.exit(2 if status in $not_run else 1 if status else 0)
""")


def pytest_script(setup: Setup, sides: TestSides, result: CaseResult, seed: int) -> str:
    case, base, is_edited = result.id, result.accuracy and result.accuracy.base, EDITED in result.id
    settings = (sides.head_settings if is_edited or not base else None) or sides.settings
    test, moved = listed_and_moved(row_of(case))
    file, *inside = test.partition("::")
    folder, earlier = folder_of_tests(setup.head.prepared, settings), setup.base and setup.base.prepared.source.root
    names = [name for name in sides.edited_files if base and earlier and (earlier / name).is_file()]
    base_tests = {name: "\n".join(lines_of(earlier / name)) for name in names if earlier}
    in_tree = folder is not None and ((folder / file).exists() or file in base_tests)
    target = [file + "".join(inside)] if in_tree else ["--pyargs", file[:-3].replace("/", ".") + "".join(inside)]
    options = [f"--opgauge-seed={seed}", f"--opgauge-row={assignments(moved)}"]
    options += [*(f"--opgauge-assertion={name}" for name in settings.assertions)]
    # pytest's statuses for a test that it cannot find, and for one whose file it cannot import, which may be the fault.
    head = result.accuracy.head if result.accuracy else None
    not_run = (4, 5) if head is None or head.fault == "exception" else (2, 3, 4, 5)
    return _TEST_SCRIPT.substitute(
        title=script_title(setup, result),
        statuses=STATUSES,
        guard=import_guard(),
        not_run=not_run,
        folder=repr(str(setup.head.prepared.as_from_root(folder or Path()))),
        case=repr(case.replace(EDITED, "")),
        variables={"TRITON_INTERPRET": "1"} if setup.interpreter == NAME else {},
        base_tests=repr(base_tests),
        is_skip=bool(head and head.symptom == "is skipped"),
        arguments=repr(["--rootdir=.", *options, *settings.args, *target]),
        limit=repr(min(drift_limit_of(result), sys.float_info.max)),
        wrong_kind=base.wrong_kind if base else 0,
        seconds=round(seconds_for_a_test(setup.plan.suite)) + 60,
    )
