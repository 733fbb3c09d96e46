"""Running cases on one side. A case that crashes or hangs its process costs only itself."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence

from opgauge.calls.results import Failure, Results
from opgauge.cases.case import Case
from opgauge.cases.trial import Trial, digest_of
from opgauge_runner.probe import messages
from opgauge_runner.probe_client.launcher import Launcher
from opgauge_runner.probe_client.processes import ProbeFailed
from opgauge_runner.probe_client.side import Side

_SHORTEST_LIMIT = 0.5
_HANGS_IN_A_ROW, _OVERFLOWS_IN_A_ROW = 8, 3
_COMPILING_UNLISTED = 60  # seconds; a call that nobody listed may spin for ever


def digest_of_results(results: Results) -> str:
    said = results.failure, results.damage, results.changed, results.unscored, results.fallback, results.is_wrapped
    return digest_of(f"{said} {results.tf32} {list(results.arrays)}", results.arrays.values())


class Executor:
    def __init__(self, side: Side, *, traces: bool = False) -> None:
        self.side, self._traces = side, traces
        self.launcher = Launcher(side, poison=True)
        # By op: a kernel that always hangs must not cost the full limit for each of its hundreds of cases.
        self._has_hung: set[str] = set()
        self._slowest: dict[str, float] = {}
        self._spinning: set[str] = set()  # ops that were busy for the whole allowance, and so were not compiling
        self._lost: dict[tuple[str, str], list[ProbeFailed]] = defaultdict(list)  # in a row, by op and dtype
        self._is_answering = False

    def restart(self) -> None:
        self.launcher.close()
        self._is_answering = False

    def run(self, trials: Sequence[Trial]) -> list[Results]:
        return list(self.stream(trials))

    def stream(self, trials: Sequence[Trial]) -> Iterator[Results]:
        """Sends them at once, and gives each one's results when they are asked for."""
        self._submit(trials)
        return self._collect(trials)

    def _submit(self, trials: Sequence[Trial]) -> None:
        if self._is_answering:  # nobody read the rest of the last batch
            self.restart()
        wanted = [trial for trial in trials if not self._hopeless(trial.case)]
        if wanted:
            self._probe, self._is_answering = self.launcher.probe, True
            self._probe.send(messages.MakeCalls([self._request(each) for each in wanted]))

    def _request(self, trial: Trial) -> messages.MakeCall:
        case = trial.case
        # A compiler would see the tracer, and so would the watch on a kernel that may remember its inputs.
        is_traced = (
            self._traces and case.op.signature is not None and case.mode == "eager" and not case.options.get("calls")
        )
        return messages.MakeCall(case.call, trial.tensors, is_traced)

    def _collect(self, trials: Sequence[Trial]) -> Iterator[Results]:
        for done, trial in enumerate(trials, 1):
            if reason := self._hopeless(trial.case):
                results = Results(failure=Failure("skipped", f"not run: {reason}"))
            else:
                results = self._receive(trial.case)
                if not self._probe.alive:
                    self.restart()
                    self._submit(trials[done:])
            self._is_answering &= done < len(trials)
            yield results

    def _receive(self, case: Case) -> Results:
        name, suite, started = case.op.name, self.side.suite, time.monotonic()
        # All that a compiler may specialise on, which is everything but the values.
        kind = repr(
            (
                name,
                case.operands,
                case.keywords,
                case.form,
                case.gradient,
                case.op.label,
                case.op.settings,
                case.options,
            )
        )
        may_compile = (kind not in self._probe.compiled or case.mode != "eager") and name not in self._spinning
        self._probe.compiled.add(kind)
        allowance = min(suite.compile_timeout, _COMPILING_UNLISTED if case.origin == "searched" else math.inf)
        limit = suite.timeout
        if name in self._has_hung:
            limit = min(limit, max(_SHORTEST_LIMIT, limit / 30, 10 * self._slowest.get(name, 0)))
        try:
            results: Results = self._probe.receive(limit, allowance * may_compile)
        except ProbeFailed as failed:
            self._spinning |= {name} if failed.was_busy else set()
            self._has_hung |= {name} if failed.kind == "timeout" else set()
            if failed.kind == "timeout" or failed.is_out_of_memory:
                self._lost[name, case.dtype].append(failed)
                return Results(failure=failed.failure)
            results = Results(failure=failed.failure)
        self._slowest[name] = max(self._slowest.get(name, 0), time.monotonic() - started)
        self._lost.pop((name, case.dtype), None)
        return results

    def _hopeless(self, case: Case) -> str | None:
        lost = self._lost.get((case.op.name, case.dtype), ())
        if sum(each.is_out_of_memory for each in lost) >= _OVERFLOWS_IN_A_ROW:
            return f"{len(lost)} cases in a row ran out of memory"
        return f"{len(lost)} cases in a row hung" if len(lost) >= _HANGS_IN_A_ROW else None
