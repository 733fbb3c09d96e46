"""Whether a kernel now compiles again for each new size."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import islice, takewhile

from opgauge.cases.case import Case
from opgauge.cases.trial import Trial
from opgauge.records import Metric
from opgauge.search.cliffs import moving_axes, new_lengths, untimed
from opgauge.search.sizing import Sizing
from opgauge_runner.probe import messages
from opgauge_runner.probe_client.launcher import Launcher
from opgauge_runner.probe_client.side import Side

# torch.compile takes the first length for fixed, and compiles for any length when it meets a second.
_WARMING_CALLS = 2


def recompiling(
    base: Side, head: Side, start: Case, sizing_of: Callable[[Case], Sizing], seed: int
) -> tuple[Metric, str] | None:
    """Raises ProbeFailed or OpgaugeError where a call cannot be made."""
    (first,) = _compiled(head, [untimed(start)], seed)
    if not first:
        return None
    sizing = sizing_of(start)
    for axis, step in moving_axes(sizing):
        cases = new_lengths(sizing, axis, step)
        count = len(cases) - _WARMING_CALLS
        with closing(_compiled(head, cases, seed)) as calls:
            now = list(takewhile(bool, islice(calls, _WARMING_CALLS, None)))
        if len(now) == count > 0:
            before = sum(map(bool, islice(_compiled(base, cases, seed), _WARMING_CALLS, None)))
            if before < count / 2:
                lengths = ", ".join(str(axis.value(case) * axis.factor) for case in cases[_WARMING_CALLS:])
                reason = f"it compiled again for each of {axis.name} = {lengths} ({now[-1][0]})"
                return Metric(verdict="regressed", base=before, head=count), reason
    return None


def _compiled(side: Side, cases: Sequence[Case], seed: int) -> Generator[list[str], None, None]:
    """What each call compiled, in a process that has made no other."""
    with Launcher(side) as launcher:
        for case in cases:
            request = messages.MakeCall(replace(case, timed=True).call, Trial.of(case, seed).tensors)
            limits = {"timeout": side.suite.timeout, "compiling": side.suite.compile_timeout}
            yield launcher.ask(messages.WatchCompilers(request), **limits)
