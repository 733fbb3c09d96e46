"""All that timing needs to know of a case, whichever source it comes from."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from opgauge.calls.results import Results, Tensor
from opgauge.cases.case import Case
from opgauge.cases.trial import Trial
from opgauge.records import Accuracy, Latency
from opgauge.verdicts.scores import CaseInfo
from opgauge_runner.probe import messages
from opgauge_runner.probe_client.side import Side

# Gets the distinct outcomes of the base's timed calls (none where it was not timed) and of the head's.
# Gives None where they need no remark.
Judge = Callable[[list[Results], list[Results]], Accuracy | None]


class Arithmetic(NamedTuple):
    dtype: str
    operations: float  # in one call


# Gets the tensors, and gives the request for what is to be timed on them.
Timeable = Callable[[Sequence[Tensor]], object]


class Contender(NamedTuple):
    """A side, and the request that has it set up a call to be timed."""

    side: Side
    subject: Timeable


@dataclass(frozen=True, eq=False)
class Workload:
    id: str
    subject: Timeable
    tensors: Callable[[], Sequence[Tensor]] = tuple  # sent with the request; made only when their turn comes
    threshold: float = 0.03
    paired: bool = True  # false where the base cannot run it, so that the head is timed alone
    arithmetic: Arithmetic | None = None
    baseline: Contender | None = None  # the time to beat
    rivals: Mapping[str, Contender | str] = field(default_factory=dict)  # or why there is none of that name
    judge: Judge | None = None
    judge_rival: Callable[[list[Results]], str | None] | None = None  # says what is wrong with its outcomes
    is_searched: bool = False  # nobody listed it, so only a cliff counts
    found: CaseInfo | None = None  # of a case that the accuracy engine has not had
    is_quoted: bool = False  # a listed call of a changed kernel, whose speed-ups should be narrow
    is_claimed: bool = False  # its speed-up counts towards the job's claim
    base_subject: Timeable | None = None  # where it differs from the head's
    # In place of the profilers, whatever the verdict: adds what its source knows of where the time goes.
    explain: Callable[[Latency], Latency] | None = None


def case_workload(case: Case, seed: int) -> Workload:
    count = None if case.gradient else case.op.family.flops
    arithmetic = Arithmetic(case.dtype, count(case.shapes, case.all_keywords)) if count else None
    return Workload(
        case.id,
        partial(messages.MakeCall, case.call),
        lambda: Trial.of(case, seed).tensors,
        arithmetic=arithmetic,
        is_searched=case.origin == "searched",
    )
