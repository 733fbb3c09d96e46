"""Running a revision's tests in its own environment. A test that crashes or hangs its process costs only itself."""

import json
import signal
import subprocess
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from opgauge.errors import OpgaugeError
from opgauge.reporting.text import revision_label
from opgauge.suite.model import PytestSettings, Suite
from opgauge_runner.cache import cache_folder
from opgauge_runner.probe.system import die_with_parent
from opgauge_runner.probe_client.launcher import START_SECONDS
from opgauge_runner.probe_client.side import Side
from opgauge_runner.progress import Progress
from opgauge_runner.pytest_plugin.journal import RecordedTest, Request
from opgauge_runner.revisions.commands import end_of, kill_group

_TEST_SECONDS = 300  # unless the suite has a timeout: its default is meant for one call of one kernel
_POLL_SECONDS = 0.05
# Unlike `-m pytest`, this does not put the sources in the current folder before the package built from them.
_PYTEST = "import runpy, sys; sys.path[:] = filter(None, sys.path); runpy.run_module('pytest', {}, '__main__', True)"
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS")
_JIT_CACHES = ("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TORCH_EXTENSIONS_DIR", "NUMBA_CACHE_DIR")


class CannotRun(OpgaugeError):
    """pytest got to no test at all."""


@dataclass
class Recording:
    tests: dict[str, RecordedTest] = field(default_factory=dict)
    files: set[str] = field(default_factory=set)  # those that could be imported
    missing: list[str] = field(default_factory=list)  # named assertions that no test has
    unfinished: int = 0  # tests that the time budget did not reach


def folder_of_tests(side: Side, settings: PytestSettings) -> Path | None:
    """The revision's root, or else the suite file's folder, if that is where the tests are."""
    folders = [each for each in (side.prepared.root, side.prepared.beside_suite) if each]
    having = (each for each in folders if any((each / test.partition("::")[0]).exists() for test in settings.tests))
    return next(having, folders[0] if folders else None)


def seconds_for_a_test(suite: Suite) -> float:
    return suite.timeout if "timeout" in suite.model_fields_set else _TEST_SECONDS


def record_tests(
    side: Side, settings: PytestSettings, request: Request, seed: int, progress: Progress, deadline: float
) -> Recording:
    recording = Recording()
    with tempfile.TemporaryDirectory(prefix="opgauge-", ignore_cleanup_errors=True) as scratch:
        while not _Process(side, settings, Path(scratch), recording, progress).run(request, seed, deadline):
            pass
    return recording


@dataclass
class _Process:
    side: Side
    settings: PytestSettings
    scratch: Path
    recording: Recording
    progress: Progress

    def __post_init__(self) -> None:
        self._folder = folder_of_tests(self.side, self.settings) or self.scratch
        self._label = revision_label(self.side.revision)
        self._log = self.scratch / "pytest.log"
        self._open: dict[str, Any] | None = None  # the test or file that it is busy with
        self._total: int | None = None
        self._ended = False
        self._heard = time.monotonic()

    def run(self, request: Request, seed: int, deadline: float) -> bool:
        """Whether it got to the end."""
        journal = self.scratch / "journal"
        journal.write_bytes(b"")
        asked = request._replace(journal=str(journal), done=list(self.recording.tests))
        (self.scratch / "request").write_text(json.dumps(asked), encoding="utf-8")
        with self._log.open("wb") as log:
            process = subprocess.Popen(
                self._command(seed),
                cwd=self._folder,
                env=self._variables(),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                preexec_fn=die_with_parent,
            )
        try:
            with journal.open("rb") as lines:
                status = self._follow(process, lines, deadline)
        finally:
            kill_group(process.pid)
            process.wait()
        if status is None and time.monotonic() >= deadline:
            self.recording.unfinished = max((self._total or 0) - len(self.recording.tests), 1)
        elif self._open:
            self.recording.tests[self._open["started"]] = self._lost(self._open, status)
            return False
        elif self._total is None or (status not in (0, 1, 5) and not self._ended) or status in (3, 4):
            raise CannotRun(self._why_not())
        return True

    def _follow(self, process: subprocess.Popen[bytes], lines: IO[bytes], deadline: float) -> int | None:
        """The exit status, or None where time ran out."""
        rest = b""
        while True:
            status = process.poll()
            *complete, rest = (rest + lines.read()).split(b"\n")
            for line in complete:
                self._take(json.loads(line))
            if status is not None or time.monotonic() >= min(deadline, self._heard + self._limit()):
                return status
            self.progress(f"Tests of {self._label}", len(self.recording.tests), self._total or 0)
            time.sleep(_POLL_SECONDS)

    def _take(self, entry: dict[str, Any]) -> None:
        self._heard = time.monotonic()
        self.side.origins.check(entry["loaded"])
        self._open = entry if "started" in entry else None
        if "test" in entry:
            test = RecordedTest.decoded(entry["test"])
            self.recording.tests[test.id] = test
        elif "collected" in entry:
            self.recording.files.add(entry["collected"])
        elif "total" in entry:
            self._total = entry["total"] + len(self.recording.tests)
        elif "missing" in entry:
            self._ended, self.recording.missing = True, entry["missing"]

    def _limit(self) -> float:
        if self._open is None or self._open["collecting"]:
            return START_SECONDS
        return seconds_for_a_test(self.side.suite)

    def _lost(self, entry: dict[str, Any], status: int | None) -> RecordedTest:
        if status is None:
            fault, detail = "timeout", f"no end within {self._limit():.3g} s"
        else:
            fault = "crash"
            detail = f"exited with status {status}" if status >= 0 else f"killed by {signal.Signals(-status).name}"
        return RecordedTest(entry["started"], entry["op"], "failed", fault=fault, detail=detail)

    def _why_not(self) -> str:
        log = end_of(self._log, 12)
        if log.endswith("No module named pytest"):
            return "the suite's tests need pytest: install it, or add it to the suite's 'requirements'"
        return f"pytest could not run the tests of {self._label}:\n{log.strip()}"

    def _command(self, seed: int) -> list[str]:
        settings = self.settings
        installed = any(not (self._folder / test.partition("::")[0]).exists() for test in settings.tests)
        return [
            *(str(self.side.prepared.environment.python), "-c", _PYTEST, "-p", "opgauge"),
            *(f"--opgauge-request={self.scratch / 'request'}", f"--opgauge-seed={seed}"),
            *(f"--opgauge-assertion={name}" for name in settings.assertions),
            *(f"--rootdir={self._folder}", f"--basetemp={self.scratch / 'tmp'}", "-p", "no:randomly"),
            *("-o", f"cache_dir={self.scratch / 'cache'}", "--quiet", "--tb=line"),
            *(["--pyargs"] if installed else []),
            *settings.args,
            *settings.tests,
        ]

    def _variables(self) -> dict[str, str]:
        prepared = self.side.prepared
        inherited = {name: value for name, value in prepared.variables().items() if name != "PYTEST_ADDOPTS"}
        return {
            **inherited,
            **dict.fromkeys(_THREAD_VARIABLES, str(self.side.suite.latency.threads)),
            **{name: str(cache_folder("jit") / prepared.key / name.lower()) for name in _JIT_CACHES},
            "PYTHONHASHSEED": "0",
        }
