"""Follows the first Start page as its reader would, and holds what it prints to what the page shows."""

import os
import re
import subprocess
import sys
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs/start/first-verdict.md"
STEP = re.compile(r"[Ss]ave this as `(\S+)`.*?```python\n(.*?)```|```console\n(.*?)```", re.DOTALL)


def follow(folder):
    """Each command, with the lines that the page shows and those that it printed."""
    variables = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    variables |= {f"GIT_{role}_{key}": "me" for role in ("AUTHOR", "COMMITTER") for key in ("NAME", "EMAIL")}
    variables |= {"PYTHONDONTWRITEBYTECODE": "1", "GIT_CONFIG_GLOBAL": os.devnull}
    status = 0
    for name, source, session in STEP.findall(PAGE.read_text()):
        if name:
            (folder / name).write_text(source)
        for entry in re.split(r"^\$ ", session, flags=re.MULTILINE)[1:]:
            command, *shown = entry.splitlines()
            script = f"(exit {status}); {command}"
            done = subprocess.run(script, shell=True, cwd=folder, env=variables, capture_output=True, text=True)
            status = done.returncode
            # Of opgauge's own standard error, which is progress, the page shows nothing.
            yield command, shown, (done.stdout + ("" if command.startswith("opgauge") else done.stderr)).splitlines()


def pattern_of(shown):
    """Figures, hashes and the folder differ from run to run; `...` stands for what the page leaves out."""
    lines = []
    for line in shown:
        pieces = re.split(r"/home/me/\w+|\b[0-9a-f]{8,}\b|(?<=[ [])\d[\d,.e+-]*(?: [µmn]?s\b)?| \.\.\.$", line)
        lines.append(r"(?:.*\n)*" if line == "..." else ".+".join(map(re.escape, pieces)) + r"\n")
    return re.sub(r"(\\ )+", " +", "".join(lines))


def test_the_tutorial_shows_what_opgauge_prints(tmp_path):
    steps = list(follow(tmp_path))
    assert {command.split()[1] for command, _, _ in steps} >= {"init", "run", "compare", "repro", "bisect"}
    for command, shown, printed in steps:
        text = "".join(f"{line}\n" for line in printed)
        assert re.fullmatch(pattern_of(shown), text), f"$ {command}\n{text}"
