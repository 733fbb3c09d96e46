"""All that the rules get to know of a case, whichever source it comes from."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from opgauge.records import Accuracy, Score
from opgauge.scoring.first_run import Bar
from opgauge.scoring.score import CALL

Kind = Literal["forward", "gradients", "timed"]


class Facts(NamedTuple):
    """What decides how much worse counts as worse."""

    literal: bool = False  # other seeds would give the same inputs
    accumulates: bool = False  # a reordering moves its error severalfold
    stated: bool = False  # its tolerance is the user's own
    reference_error: float = 0.0  # in ULP; a smaller error of the base may be luck, as where it errs like its reference
    costly: bool = False  # to run, so other seeds are not asked about an error that is far worse over many outputs
    usual: bool = True  # its inputs are normal draws, or its user's own
    elementwise: bool = False
    narrow: bool = False  # 16 bits or fewer


class CaseInfo(NamedTuple):
    id: str
    op: str
    dtype: str
    facts: Facts = Facts()
    kind: Kind = "forward"
    ordinary: bool = True  # of its inputs
    eps: float = 0.0  # of its dtype; 0 where results are exact
    where: str = ""  # for a finding's sentence, as in "on large inputs"
    how: str = ""  # likewise, as in "as a transposed view"
    complexity: tuple[int, ...] = ()  # the plainest call leads a finding, since it blames the least on circumstances
    rarity: int = 0  # of its inputs; decides among equally plain calls
    size: int = 1  # how much of a batch it fills
    known: str | None = None  # why its source expects it to fail
    settled: Accuracy | None = None  # its verdict, where it is not to be run
    is_listed: bool = False  # the suite asks for this very call
    is_row: bool = False  # of the table: a listed call in any dtype and direction
    sizes: Mapping[str, int] = {}  # of its named axes, if it is such a call or a timed one
    is_searched: bool = False
    has_precedent: bool = False  # its op is confirmed wrong on ordinary inputs, in this dtype and direction
    is_found: bool = False  # while the run went on, and not planned
    depends_on: str = ""  # of the smallest wrong case that a search found
    limit: str = ""
    # What it means when the head refuses it by an exception, if not a fault: nobody listed it, or only the base does.
    if_refused: Literal["unsupported", "removed"] | None = None


class Scores(NamedTuple):
    """One result of one run of one case, on each side. A side that does not have the case has no score."""

    base: Score | None
    head: Score | None
    unsupported: str = ""  # why the head has no score
    unjudged: str = ""  # why the run says nothing of the head, as when no right value is known
    does_not_fit: bool = False  # in memory, which is why it is unjudged
    remark: str = ""
    digests: tuple[str, ...] = ()  # of all results, the head's last, from a source that is cheap to run again
    evidence: Callable[[], dict[str, Any]] | None = None
    bar: Bar | None = None
    bits_changed: float | None = None  # of all results

    @property
    def agrees(self) -> bool:
        """Two sides that agree to the bit have repeated each other."""
        return len(self.digests) == 2 and self.digests[0] == self.digests[1]


# One run of one case, by result. What concerns the whole call stands first, under the name CALL.
Run = Mapping[str, Scores]


def whole(scores: Scores) -> Run:
    """The run of a case that has no results to tell apart."""
    return {CALL: scores}


def by_result(runs: Sequence[Run]) -> dict[str, list[Scores]]:
    """A run that lacks a result, as one that raised does, stands there with what it says of the call."""
    names = sorted(dict.fromkeys(name for run in runs for name in run), key=lambda name: name != CALL)
    return {name: [run.get(name) or lead(run) for run in runs] for name in names}


def lead(run: Run) -> Scores:
    return next(iter(run.values()))
