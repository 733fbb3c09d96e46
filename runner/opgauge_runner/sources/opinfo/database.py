"""The probes that hold PyTorch's op database."""

from copy import copy
from dataclasses import replace

from opgauge.errors import OpgaugeError
from opgauge_runner.probe.opinfo_messages import ListOpEntries, OpEntry, OpSamples, RunSamples
from opgauge_runner.probe_client.launcher import Launcher
from opgauge_runner.probe_client.processes import ProbeFailed
from opgauge_runner.probe_client.side import Parents, Side

_CALLS_TO_A_TIMEOUT = 4  # an entry is hundreds of small calls, where the suite's timeout is meant for one large one


class OpDatabase:
    def __init__(self, side: Side, parents: Parents, *, for_references: bool = False) -> None:
        """One `for_references` imports no kernel. `parents` are the databases' own."""
        if for_references or side.suite.device == "cpu":
            side = _with_the_database_imported(side, parents)
        self._side, self._launcher = side, Launcher(side, for_oracles=for_references, poison=True)

    def entries(self, dtypes: list[str] | None) -> list[OpEntry]:
        try:
            return self._launcher.ask(ListOpEntries(dtypes, self._side.suite.modes))
        except ProbeFailed as failed:
            raise OpgaugeError(f"cannot load PyTorch's op database in {self._side.prepared.name}: {failed}") from None

    def run(self, entry: OpEntry, seed: int, *, wide: bool = False) -> OpSamples:
        suite = self._side.suite
        try:
            if not self._launcher.is_running:
                self._launcher.ask(ListOpEntries(None, []))  # the import is not to count as the entry's time
            limit = _CALLS_TO_A_TIMEOUT * suite.timeout
            return self._launcher.ask(RunSamples(entry, seed, wide), timeout=limit, compiling=suite.compile_timeout)
        except ProbeFailed as failed:
            return OpSamples({}, failed.failure)

    def close(self) -> None:
        self._launcher.close()


def _with_the_database_imported(side: Side, parents: Parents) -> Side:
    """On the CPU. The import takes seconds, and would touch a CUDA device, which no process that forks may do."""
    own = side.prepared.environment
    environment = replace(own, settings=(*own.settings, ("CUDA_VISIBLE_DEVICES", "")))
    parents.of(environment).preload(["opgauge_runner.probe.opinfo"])
    found = copy(side)
    found.parents, found.prepared = parents, replace(side.prepared, environment=environment)
    if side.suite.device != "cpu":
        found.suite = side.suite.model_copy(update={"device": "cpu", "options": {}})
    return found
