"""Runs a reproducer on both revisions before anyone gets it."""

import os
import subprocess
import tempfile
from pathlib import Path

from opgauge_runner.job_setup import Setup
from opgauge_runner.probe_client.side import Side


def is_proven(script: str, setup: Setup) -> bool:
    return _exit_status(script, setup.head) == 1 and (setup.base is None or _exit_status(script, setup.base) == 0)


def _exit_status(script: str, side: Side) -> int:
    prepared = side.prepared
    # A built revision's installed package comes before its sources, as it does in the probe.
    installed = [prepared.environment.packages] if prepared.suite.build else []
    folders = [*installed, *prepared.import_folders, *filter(None, [prepared.beside_suite])]
    variables = prepared.environment.variables() | {
        "PYTHONPATH": os.pathsep.join(map(str, folders)),
        "PYTHONDONTWRITEBYTECODE": "1",
    }
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "reproducer.py")
        path.write_text(script, encoding="utf-8")
        command = [prepared.environment.python, path]
        return subprocess.run(
            command, cwd=prepared.root or folder, env=variables, capture_output=True, stdin=subprocess.DEVNULL
        ).returncode
