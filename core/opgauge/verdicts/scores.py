"""All that the rules get to know of a case, whichever source it comes from."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from opgauge.records import Accuracy, Score

Kind = Literal["forward", "gradients", "timed"]


class Facts(NamedTuple):
    """What decides how much worse counts as worse."""

    literal: bool = False  # other seeds would give the same inputs
    accumulates: bool = False  # a reordering moves its error severalfold
    stated: bool = False  # its tolerance is the user's own
    pooled: bool = True  # it is drawn again until it has enough outputs for statistics
    reference_error: float = 0.0  # in ULP; a smaller error of the base may be luck, as where it errs like its reference
    costly: bool = False  # to run, so other seeds are not asked about an error that is far worse over many outputs


class CaseInfo(NamedTuple):
    id: str
    op: str
    dtype: str
    facts: Facts = Facts()
    kind: Kind = "forward"
    ordinary: bool = True  # of its inputs
    eps: float = 0.0  # of its dtype; 0 where results are exact
    where: str = ""  # ends a finding's sentence, as in "on large inputs"
    complexity: tuple[int, ...] = ()  # the plainest call leads a finding, since it blames the least on circumstances
    rarity: int = 0  # of its inputs; decides among equally plain calls
    size: int = 1  # how much of a batch it fills
    known: str | None = None  # why its source expects it to fail
    settled: Accuracy | None = None  # its verdict, where it is not to be run


class Bar(NamedTuple):
    """How plain code did on the same inputs: the kernel's baseline, or the framework's own op."""

    name: str  # as in "its baseline"
    own: Score
    head: Score  # like `own`, without the outputs that both get wrong
    decides: bool  # it stands in place of a tolerance; otherwise it only excuses
    wrong: int = 0  # how many outputs both get wrong


class Scores(NamedTuple):
    """One run of one case on each side. A side that does not have the case has no score."""

    base: Score | None
    head: Score | None
    unsupported: str = ""  # why the head has no score
    unjudged: str = ""  # why the run says nothing of the head, as when no right value is known
    remark: str = ""
    digests: tuple[str, ...] = ()  # of the outputs, the head's last, from a source that is cheap to run again
    evidence: Callable[[], dict[str, Any]] | None = None
    bar: Bar | None = None

    @property
    def agrees(self) -> bool:
        """Two sides that agree to the bit have repeated each other."""
        return len(self.digests) == 2 and self.digests[0] == self.digests[1]
