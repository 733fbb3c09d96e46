"""How long a kernel's author waits after an edit, as a multiple of a bare `python -c "import torch"`."""

import argparse
import itertools
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from opgauge_examples.history import build_repository
from support import commit, opgauge_command

COMPARE = ("compare", "main", ".", "-k", "softmax")
BEFORE = "e * e.sum(axis, keepdim=True).reciprocal()"
# A sound rewrite whose outputs differ a little with its number, and whose time does not.
REWRITE = "e / (e.sum(axis, keepdim=True) * {0} / {0})"
TARGETS = {"accuracy": 1.15, "both verdicts": 1.6, "watch, accuracy": 0.25, "watch, both verdicts": 1.0}


class Editor:
    def __init__(self, repository):
        self._file = repository / "tinykernels" / "kernels.py"
        self._original, self._count = self._file.read_text(), itertools.count()
        assert BEFORE in self._original
        self.save()

    def save(self):
        """No two saves give the same outputs, so no score is remembered."""
        self._file.write_text(self._original.replace(BEFORE, REWRITE.format(1.37 + next(self._count))))


def wall_time(command, repository):
    started = time.monotonic()
    done = subprocess.run(command, cwd=repository, capture_output=True, text=True)
    if done.returncode > 1:
        sys.exit(done.stdout + done.stderr)
    return time.monotonic() - started


def watched(repository, editor, saves):
    """For each save, the time until the accuracy's totals are printed, and until the verdict is."""
    command = opgauge_command(*COMPARE, "--watch")
    with subprocess.Popen(
        command, cwd=repository, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as watch:

        def until(*starts):
            if not any(line.startswith(starts) for line in watch.stdout):
                sys.exit("the watch has ended")
            return time.monotonic()

        for _ in range(saves):
            until("Watching")
            time.sleep(0.2)
            started = time.monotonic()
            editor.save()
            yield until("Accuracy:") - started, until("PASSED", "REGRESSED") - started
        watch.send_signal(signal.SIGINT)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--files", type=int, default=0, help="further files of 10 kB in the repository")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["OPGAUGE_CACHE_DIR"] = str(Path(folder, "cache"))
        build_repository(repository := Path(folder, "tinykernels"))
        editor = Editor(repository)
        commit(repository, {f"docs/{n // 50}/{n}.txt": f"{n:9}\n" * 1000 for n in range(options.files)}, "more")
        wall_time(opgauge_command(*COMPARE), repository)  # builds the base
        commands = {
            "import torch": [sys.executable, "-c", "import torch"],
            "accuracy": opgauge_command(*COMPARE, "--only", "accuracy"),
            "both verdicts": opgauge_command(*COMPARE),
        }
        times = {name: [] for name in commands}
        for _, (name, command) in itertools.product(range(options.runs), commands.items()):
            editor.save()
            times[name].append(wall_time(command, repository))
        times["watch, accuracy"], times["watch, both verdicts"] = zip(
            *watched(repository, editor, options.runs), strict=True
        )
    unit = statistics.median(times["import torch"])
    for name, each in times.items():
        seconds, target = statistics.median(each), f" (target {TARGETS[name]})" if name in TARGETS else ""
        print(
            f"{name:<22}{seconds:5.2f} s, from {min(each):.2f} to {max(each):.2f}: {seconds / unit:.2f} times{target}"
        )


if __name__ == "__main__":
    main()
