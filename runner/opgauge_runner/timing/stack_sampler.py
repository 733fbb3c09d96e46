"""py-spy, attached to one of the job's own probes: which Python and native functions a call spends its time in."""

import json
import math
import re
import select
import shutil
import signal
import subprocess
import sysconfig
import tempfile
import time
from collections import Counter
from collections.abc import Mapping
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any

from opgauge.verdicts.causes import UNNAMED
from opgauge_runner.probe.profiling import MARKER
from opgauge_runner.probe.system import die_with_parent

RATE = 500  # samples a second
_STOP_SECONDS = 2
_LONGEST_NAME = 120
_INSTALLED = re.compile(r".*-packages/(?P<package>.*)|.*/lib/python[\d.]+/(?P<standard>.*)")
_OWN_FILE = re.compile(r"(.*/)?opgauge_runner/.*|<string>")
# The layers of torch's dispatcher, which repeat around every op and would fill a flame graph.
_DISPATCH = re.compile(
    r"c10::impl::|c10::function_ref|.*::redispatch|at::(\w+::)*wrapper_|torch::autograd::VariableType"
)

Stacks = Counter[tuple[str, ...]]


class CannotSample(Exception):
    pass


def program() -> str | None:
    return shutil.which("py-spy", path=sysconfig.get_path("scripts")) or shutil.which("py-spy")


class StackSampler:
    def __init__(self, pid: int) -> None:
        if (path := program()) is None:
            raise CannotSample("py-spy is not installed")
        self._folder = tempfile.TemporaryDirectory(prefix="opgauge-")
        self._file = Path(self._folder.name, "stacks")
        # Idle stacks too, since a kernel that sleeps or waits is slow.
        options = [
            "--native",
            "--idle",
            "--nolineno",
            "--format=speedscope",
            f"--rate={RATE}",
            f"--output={self._file}",
        ]
        self._process = subprocess.Popen(
            [path, "record", f"--pid={pid}", *options],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            preexec_fn=die_with_parent,
        )

    def wait_until_attached(self, deadline: float) -> None:
        output = self._process.stdout
        assert output is not None
        if not select.select([output], [], [], max(0, deadline - time.monotonic()))[0]:
            raise CannotSample("py-spy did not attach in time")
        if "Sampling process" not in (line := output.readline()):
            raise CannotSample(f"py-spy could not attach: {line.strip()[:200] or 'it gave no reason'}")

    def stop(self) -> None:
        self._process.send_signal(signal.SIGINT)

    def stacks(self, seconds: Mapping[str, float]) -> dict[str, Stacks]:
        """After `stop`. By the label that the calls were marked with, from the kernel's first frame down."""
        try:
            said = self._process.communicate(timeout=_STOP_SECONDS)[0]
        except subprocess.TimeoutExpired:
            raise CannotSample("py-spy did not finish in time") from None
        if not self._file.exists():
            raise CannotSample(f"py-spy failed: {said.strip().rpartition(chr(10))[2][:200]}")
        return read_stacks(json.loads(self._file.read_bytes()), seconds)

    def close(self) -> None:
        with self._process:
            self._process.kill()
        self._folder.cleanup()


def read_stacks(recording: Any, seconds: Mapping[str, float]) -> dict[str, Stacks]:
    """From py-spy's file in speedscope's format. `seconds` are those of one call, by the label that marks it."""
    frames = recording["shared"]["frames"]
    found = {label: Stacks() for label in seconds}
    for thread in recording["profiles"]:
        for sample, repeats in groupby(thread["samples"]):
            at = next((at for at, index in enumerate(sample) if frames[index]["name"].startswith(MARKER)), None)
            label = "" if at is None else frames[sample[at]]["name"].removeprefix(MARKER).partition("_")[0]
            if at is not None and label in seconds:
                names = (_plain(frames[index]["name"], frames[index]["file"]) for index in sample[at + 1 :])
                # A probe that waits for a core is sampled again and again where it stands. One call cannot be seen
                # more often than it lasts.
                count = min(len(list(repeats)), math.ceil(seconds[label] * RATE))
                found[label][tuple(name for name, _ in groupby(filter(None, names)))] += count
    return found


@cache
def _plain(name: str, file: str) -> str | None:
    """A name that is the same on both sides, so without folders, addresses, template arguments and suffixes."""
    if _OWN_FILE.fullmatch(file):
        return None
    if file.endswith((".py", ".pyx", ">")):
        installed = _INSTALLED.fullmatch(file)
        file = installed["package"] or f"python/{installed['standard']}" if installed else file.rpartition("/")[2]
    else:
        file = re.sub(r"\.(cpython-[\w-]+|abi3)(?=\.so)|-[0-9a-f]{8}(?=\.so)", "", file.rpartition("/")[2])
        name = re.sub(r"\(anonymous namespace\)::|\.(isra|constprop|part|cold|lto_priv)[.\w]*", "", name)
        while (shorter := re.sub(r"<[^<>]*>|\([^()]*\)", "", name)) != name:
            name = shorter
        name = UNNAMED if name.startswith("0x") else name
    return None if _DISPATCH.match(name) else f"{name[:_LONGEST_NAME]} ({file})"
