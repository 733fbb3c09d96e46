"""Runs a reproducer on both revisions before anyone gets it."""

import subprocess
import tempfile
from pathlib import Path

from opgauge_runner.job_setup import Setup
from opgauge_runner.probe_client.side import Side
from opgauge_runner.scripts.search_path import with_search_path


def is_proven(script: str, setup: Setup) -> bool:
    head, base = setup.head, setup.base
    return run_script(script, head).returncode == 1 and (base is None or run_script(script, base).returncode == 0)


def run_script(script: str, side: Side) -> subprocess.CompletedProcess[str]:
    compile(script, "reproducer.py", "exec")  # a syntax error would exit with 1 too, and pass for the fault
    prepared = side.prepared
    variables = prepared.environment.variables() | {"PYTHONDONTWRITEBYTECODE": "1"}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "reproducer.py")
        path.write_text(with_search_path(script, prepared), encoding="utf-8")
        command = [prepared.environment.python, path]
        return subprocess.run(
            command, cwd=prepared.root or folder, env=variables, capture_output=True, input="", errors="replace"
        )
