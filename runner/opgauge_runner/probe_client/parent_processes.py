"""The processes that import a framework and are then forked for each probe: started early, and kept between jobs.

Importing torch takes longer than all else in a small comparison. So the command line starts the process that the same
command needed last time before it imports anything of its own, and this module must stay quick to import.
"""

import contextlib
import json
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from opgauge.errors import OpgaugeError
from opgauge_runner.cache import cache_folder, key_of
from opgauge_runner.probe.system import die_with_parent
from opgauge_runner.revisions.commands import environment_without_secrets, kill_group

_MOST_REMEMBERED = 200  # folders in which a command was run


class Launch(NamedTuple):
    """All that a parent's state depends on. The Python's path names its packages, through its environment's key."""

    python: str
    framework: str
    variables: dict[str, str]


class ParentProcess:
    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self.control, theirs = socket.socketpair()
        self.scratch = tempfile.TemporaryDirectory(prefix="opgauge-", ignore_cleanup_errors=True)
        self.log = Path(self.scratch.name, "parent.log")
        self.command = [launch.python, "-m", "opgauge_runner.probe", str(theirs.fileno()), launch.framework]
        self.replies_owed = 1  # for its import, and for each request to import more
        self.import_seconds = 0.0
        with theirs, self.log.open("wb") as log:
            self.process = subprocess.Popen(
                self.command,
                cwd=self.scratch.name,
                env=launch.variables,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
                preexec_fn=die_with_parent,
            )

    def close(self, *, wait: bool = True) -> None:
        kill_group(self.process.pid)
        if wait:
            self.process.wait()
        self.control.close()
        self.scratch.cleanup()


class Spares:
    """Parents that wait for a job. One is only ever taken for exactly the launch that made it."""

    def __init__(self) -> None:
        self._waiting: list[ParentProcess] = []
        self._wanted: list[Launch] = []
        self._keeps = False

    def take(self, launch: Launch) -> ParentProcess:
        self._wanted = [*(each for each in self._wanted if each != launch), launch][-2:]  # a base's and a head's
        for spare in self._waiting:
            if spare.launch == launch and spare.process.poll() is None:
                self._waiting.remove(spare)
                return spare
        return ParentProcess(launch)

    def give_back(self, parent: ParentProcess) -> None:
        if self._keeps:
            self._waiting.append(parent)
        else:
            parent.close()

    def dismiss(self) -> None:
        """Once a job has taken what it needs: the rest would only run beside its timings."""
        while self._waiting:
            self._waiting.pop().close()

    @contextlib.contextmanager
    def started_early(self, occasion: object) -> Iterator[None]:
        """Starts the parents that were wanted on the same occasion before, and remembers those that are now.

        Meanwhile a job's parents are kept for the next job.
        """
        usual, memory = environment_without_secrets(), None
        # Whatever is wrong here only costs the head start; the job meets the same trouble, and reports it.
        with contextlib.suppress(OpgaugeError, OSError, ValueError, TypeError):
            memory = cache_folder("launches") / key_of(occasion)
            for python, framework, changes in json.loads(memory.read_bytes()):
                variables = {name: value for name, value in (usual | changes).items() if value is not None}
                self._waiting.append(ParentProcess(Launch(python, framework, variables)))
        self._keeps = True
        try:
            yield
        finally:
            self._keeps = False
            while self._waiting:
                self._waiting.pop().close(wait=False)  # the command need not see their memory being freed
            with contextlib.suppress(OSError):
                if memory and self._wanted:
                    _remember(memory, self._wanted, usual)


def _remember(memory: Path, launches: list[Launch], usual: dict[str, str]) -> None:
    """Of the variables, only what opgauge itself changes."""

    def changes(variables: dict[str, str]) -> dict[str, str | None]:
        return {name: variables.get(name) for name in usual | variables if variables.get(name) != usual.get(name)}

    memory.write_text(json.dumps([(each.python, each.framework, changes(each.variables)) for each in launches]))
    for old in sorted(memory.parent.iterdir(), key=lambda path: -path.stat().st_mtime)[_MOST_REMEMBERED:]:
        old.unlink()


spares = Spares()
