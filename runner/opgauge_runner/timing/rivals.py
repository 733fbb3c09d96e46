"""The head against its rivals, in paired blocks. Whatever a rival does costs nothing but its own figures."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from opgauge.errors import OpgaugeError
from opgauge.records import Rival
from opgauge.verdicts import latency as rules
from opgauge_runner.probe.seen_outputs import SeenOutputs
from opgauge_runner.probe_client.side import Side
from opgauge_runner.timing.series import BUDGET_SPENT, Series

Sample = Callable[[Side, Sequence[Series], Callable[[Series], bool]], None]


@dataclass
class RivalRace:
    """Of one rival in one case."""

    series: Series | None = None
    wrong: bool = False
    reason: str = ""

    def result(self, head_seconds: float) -> Rival:
        """Its time is the head's times their paired ratio, so that a row's figures agree."""
        series = self.series
        if series and not series.sides[0].failure and (speedup := rules.speedup(series.observations)):
            figures = {"seconds": head_seconds * speedup.ratio, **speedup.model_dump()}
            firsts = series.sides[0].first_calls
            return Rival(
                **figures,
                processes=len(firsts),
                first_call=statistics.fmean(firsts),
                wrong=self.wrong,
                reason=self.reason,
            )
        failure = series and series.failure
        return Rival(
            wrong=self.wrong, reason=self.reason or f"not timed: {failure.detail if failure else BUDGET_SPENT}"
        )


def race_rivals(group: Sequence[Series], sample: Sample) -> dict[str, dict[str, RivalRace]]:
    """By case, and by the rival's name."""
    found: dict[str, dict[str, RivalRace]] = {series.workload.id: {} for series in group}
    entries: dict[tuple[Side, str], dict[Series, RivalRace]] = defaultdict(dict)
    for series in (each for each in group if not each.failure):
        for name, rival in series.workload.rivals.items():
            if isinstance(rival, str):
                found[series.workload.id][name] = RivalRace(reason=f"not timed: {rival}")
            else:
                own = series.race_with(rival)
                own.is_judged = True
                found[series.workload.id][name] = entries[rival.side, name][own] = RivalRace(own)
    for (side, _), races in entries.items():
        try:
            sample(side, list(races), partial(_update, races))
        except OpgaugeError as error:  # its process did not start, or it hung
            for race in (race for series, race in races.items() if len(series.observations) < 2):
                race.reason = race.reason or f"not timed: {error}"
    return found


def _update(races: dict[Series, RivalRace], series: Series) -> bool:
    rival, race = series.sides[0], races[series]
    if rival.failure and rival.failure.kind == "timeout":
        raise OpgaugeError(f"it hung in {series.workload.id}")  # each further case could cost the whole limit
    if series.is_judged and rival.outcomes and series.workload.judge_rival:
        try:
            race.reason = series.workload.judge_rival(rival.outcomes) or ""
            race.wrong = bool(race.reason)
        except OpgaugeError as error:
            race.reason = f"its output was not judged: {error}"
    series.is_judged = False
    for side in series.sides:
        side.seen = SeenOutputs()
    return series.is_race_open
