"""Seeing that a file of the working tree was saved."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from opgauge_runner.revisions.sources import working_files

_POLL_SECONDS = 0.02
_POLLING_SHARE = 0.05  # of the time, in a tree so large that looking at each file takes long


class Watcher:
    """Looks at the files that a job would copy, at `others`, and at the folders where a new one could appear."""

    def __init__(self, repository: Path, others: Sequence[Path] = (), outputs: Sequence[Path] = ()) -> None:
        """`outputs` are written by the job itself."""
        self._repository, self._others, self._outputs = repository, others, outputs
        self._next_look = 0.0
        self._files: dict[Path, object] = {}
        self._folders: dict[Path, object] = {}
        self._list()

    def wait(self) -> None:
        while not self.has_changed():
            time.sleep(_POLL_SECONDS / 4)
        # An editor may save in several steps, and a checkout changes many files.
        time.sleep(_POLL_SECONDS / 2)
        while self._look():
            time.sleep(_POLL_SECONDS)

    def has_changed(self) -> bool:
        """Since it last said so."""
        if (started := time.monotonic()) < self._next_look:
            return False
        changed = self._look()
        self._next_look = started + max(_POLL_SECONDS, (time.monotonic() - started) / _POLLING_SHARE * (not changed))
        return changed

    def _look(self) -> bool:
        before = self._files
        # A folder also changes for an editor's swap file, which is worth no run.
        if any(_state(folder) != state for folder, state in self._folders.items()):
            self._list()
        else:
            self._files = {file: _state(file) for file in before}
        return self._files != before

    def _list(self) -> None:
        folders = {folder: _state(folder) for folder in self._folders}  # first, so that no new file slips between
        files = [self._repository / each for each in working_files(self._repository)]
        inside = {folder for file in files for folder in file.parents if folder.is_relative_to(self._repository)}
        self._folders = {folder: folders.get(folder) or _state(folder) for folder in {self._repository, *inside}}
        watched = (file for file in (*files, *self._others) if file not in self._outputs)
        self._files = {
            file: _state(file) for file in watched if not _is_temporary(file.name) and not _is_printed_to(file)
        }


def _is_temporary(name: str) -> bool:
    return name.startswith((".#", "#")) or name.endswith(("~", ".swp", ".swx", ".tmp", ".pyc"))


def _is_printed_to(file: Path) -> bool:
    """As with `opgauge compare --watch > log`, where each answer would ask for another."""
    for descriptor in (1, 2):
        with suppress(OSError):
            if os.path.samestat(os.fstat(descriptor), file.stat()):
                return True
    return False


def _state(path: Path) -> object:
    try:
        status = os.stat(path)  # noqa: PTH116
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size, status.st_ino
