"""What the benchmark scripts share."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent


def git(repository, *arguments):
    identity = ["-c", "user.name=benchmark", "-c", "user.email=benchmark@example.invalid", "-c", "commit.gpgsign=false"]
    done = subprocess.run(["git", "-C", repository, *identity, *arguments], check=True, capture_output=True, text=True)
    return done.stdout.strip()


def commit(repository, files, tag):
    """Writes the files, by name, and commits them under the tag."""
    if not (repository / ".git").exists():
        repository.mkdir(parents=True, exist_ok=True)
        git(repository, "init", "--initial-branch=main")
    for name, text in files.items():
        (repository / name).parent.mkdir(parents=True, exist_ok=True)
        (repository / name).write_text(text)
    git(repository, "add", "--all")
    git(repository, "commit", "--allow-empty", "--message", tag)
    git(repository, "tag", tag)


def opgauge_command(*arguments):
    return [sys.executable, "-m", "opgauge_cli", *map(str, arguments)]


def opgauge(*arguments, cache):
    """The report and the wall time of one command."""
    started = time.monotonic()
    variables = os.environ | {"OPGAUGE_CACHE_DIR": str(cache)}
    done = subprocess.run(opgauge_command(*arguments, "--json"), env=variables, capture_output=True, text=True)
    seconds = time.monotonic() - started
    if not done.stdout or "cases" not in (report := json.loads(done.stdout)) or not report["cases"]:
        sys.exit(done.stderr)
    return report, seconds
