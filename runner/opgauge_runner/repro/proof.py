"""Runs a reproducer on both revisions before anyone gets it."""

import os
import subprocess
import tempfile
from pathlib import Path

from opgauge_runner.job_setup import Setup
from opgauge_runner.probe_client.side import Side


def is_proven(script: str, setup: Setup) -> bool:
    head, base = setup.head, setup.base
    return run_script(script, head).returncode == 1 and (base is None or run_script(script, base).returncode == 0)


def run_script(script: str, side: Side) -> subprocess.CompletedProcess[str]:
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
            command, cwd=prepared.root or folder, env=variables, capture_output=True, input="", errors="replace"
        )
