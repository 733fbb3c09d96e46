"""The search for the commit that brought a finding's cases back to their level before the regression."""

from collections.abc import Sequence
from functools import partial

from opgauge.bisection.readings import Reading, read
from opgauge.bisection.search import Comparisons, Lacking, Step
from opgauge.records import Check


class FixSearch:
    def __init__(self, before: str, line: Sequence[str], kind: Check, cases: Sequence[str], most_builds: int) -> None:
        """`before` is the last commit without the regression; `line` leads from one with it to one that may lack it."""
        self._before, self._line, self._kind, self._cases = before, line, kind, cases
        self.comparisons = Comparisons(most_builds, built=(before, line[-1]))

    def next_step(self) -> Step | None:
        try:
            self._find()
        except Lacking as lacking:
            return Step(*lacking.pair, frozenset(self._cases))
        return None

    def fix(self) -> str | None:
        """Ends the search, with the earliest commit that was seen to be back at the old level."""
        self.comparisons.stopped = True
        return self._find()

    def persists(self) -> bool:
        """Whether the line's last commit was seen to have the regression still."""
        return self._judge(self._line[-1]) == "good"

    def _find(self) -> str | None:
        at_end = self._judge(self._line[-1])
        if at_end is None:
            self.comparisons.ask(self._before, self._line[-1])
        if at_end != "bad":
            return None
        return self._line[self.comparisons.narrow(self._before, self._line, self._judge)[1]]

    def _judge(self, commit: str) -> Reading | None:
        """Upside down, since halving looks for the first `bad`: here that is the first commit with the fix."""
        readings = {
            self.comparisons.reading(self._before, commit, case, partial(read, self._kind)) for case in self._cases
        }
        if "bad" in readings:
            return "good"
        if None in readings:
            return None
        latest = (
            result for case in self._cases for result in self.comparisons.results(self._before, commit, case)[-1:]
        )
        if any(result and result.accuracy and result.accuracy.verdict == "unjudged" for result in latest):
            return "untestable"
        # Cases that the suite has dropped since are left out.
        return "bad" if readings - {"untestable"} == {"good"} else "untestable"
