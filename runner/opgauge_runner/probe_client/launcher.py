"""The one way to start a probe: when it is first needed, and again after it was lost."""

from __future__ import annotations

import time
from functools import partial
from typing import TYPE_CHECKING, Self, TypeVar

from opgauge_runner.probe.messages import BecomeParent, Request
from opgauge_runner.probe_client.processes import Probe, ProbeAsParent, ProbeFailed
from opgauge_runner.revisions.commands import kill_group

if TYPE_CHECKING:
    from opgauge_runner.probe_client.side import Side

Answer = TypeVar("Answer")
_SLOW_IMPORT_SECONDS = 0.5
START_SECONDS = 600  # importing a kernel may compile it


class Launcher:
    def __init__(self, side: Side, *, for_oracles: bool = False, poison: bool = False, core: int | None = None) -> None:
        """A probe `for_oracles` imports no kernel, and leaves the device alone until a baseline needs it."""
        self.side = side
        self._start = partial(side.start_request, for_oracles=for_oracles, poison=poison, core=core)
        self._probe: Probe | None = None
        self._is_ready = False
        # A timed probe must have an address layout of its own, and an oracle's must not have the kernels.
        self._fork = partial(side.fork, with_imports=poison and not for_oracles)

    @property
    def is_running(self) -> bool:
        return self._probe is not None and self._probe.alive

    def start(self) -> Self:
        """Does not wait for the kernels to be imported, so that both sides can do that at once."""
        if not self.is_running:
            self._probe, self._is_ready = self._fork(), False
            self._probe.send(self._start())
        return self

    @property
    def probe(self) -> Probe:
        """Ready for requests."""
        probe, loaded = self.start()._probe, dict[str, str]()
        assert probe is not None
        if not self._is_ready:
            probe.on_import = loaded.update
            try:
                started = probe.receive(START_SECONDS)
            except ProbeFailed as failed:
                self.close()
                raise self.side.start_error(failed) from None
            probe.on_import, self._is_ready = self.side.origins.check, True
            self.side.note_started(started, loaded)
        return probe

    def ask(self, request: Request[Answer], *, timeout: float = START_SECONDS, compiling: float = 0) -> Answer:
        """Raises ProbeFailed."""
        probe = self.probe
        probe.send(request)
        answer: Answer = probe.receive(timeout, compiling)
        return answer

    def keep_imports(self, since: float) -> None:
        """Where the probe took long to get this far, later ones start from here."""
        is_slow = time.monotonic() - since > _SLOW_IMPORT_SECONDS
        if is_slow and self.ask(BecomeParent()):
            self.side.parents.with_imports[self.side] = ProbeAsParent(self.probe)
            self._probe = None

    def kill(self) -> None:
        """Ahead of `close`, which waits for the probe to end."""
        if self._probe and self._probe.alive:
            kill_group(self._probe.pid)

    def close(self) -> None:
        if self._probe:
            self._probe.close()
        self._probe = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()
