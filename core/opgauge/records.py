"""The report and its parts: what `--json` prints and the service stores.

Stored reports must open in every later release, so fields are only ever added, with a default.
"""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

__all__ = [
    "Accuracy",
    "CaseResult",
    "Cause",
    "ChangedFile",
    "Coverage",
    "Finding",
    "Gap",
    "Hardware",
    "Latency",
    "Metric",
    "Report",
    "Revision",
    "Rival",
    "Score",
    "Speedup",
    "SpeedupClaim",
    "Timing",
]

REPORT_FORMAT = 1
# Raised whenever inputs, references or scoring change, which breaks every history at that point.
METHOD_VERSION = 3

Check = Literal["accuracy", "latency"]
Verdict = Literal["passed", "regressed", "failed", "error"]
AccuracyVerdict = Literal[
    "same", "improved", "regressed", "new", "removed", "unsupported", "unjudged", "passed", "failed"
]
# What a report can lack, the worst first: cases with that verdict, or a whole check of an op.
Part = Literal["unjudged", "accuracy", "gradients", "unsure", "unsupported", "outputs", "checks", "search", "timing"]
LatencyVerdict = Literal["same", "faster", "slower", "unsure", "measured"]
Fault = Literal["tolerance", "nonfinite", "shape", "dtype", "mutation", "exception", "crash", "timeout"]
Rank = Literal["ordinary", "extreme", "negligible"]
RANKS: tuple[Rank, ...] = ("ordinary", "extreme", "negligible")

# Bulky detail by case id (timing samples, worst elements), as plain JSON. No verdict depends on it.
Evidence = dict[str, dict[str, Any]]

_OMITTED_IF_NONE = Field(exclude_if=lambda value: value is None)
_OMITTED_IF_FALSE = Field(exclude_if=lambda value: not value)


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Score(Record):
    """How one revision did on one case. Errors are in ULP, and null where no output was a number to measure."""

    within_tolerance: bool
    max_error: float | None = None
    rms_error: float | None = None
    max_absolute_error: float | None = None
    usual_error: Annotated[float | None, _OMITTED_IF_NONE] = None  # the upper quartile, where some errors are gross
    outputs: int = 0  # how many values were scored
    wrong_kind: int = 0  # of those, how many were NaN, infinite or finite where the reference was not
    wrong_zero_sign: int = 0
    gross: Annotated[int, _OMITTED_IF_FALSE] = 0  # how many were of a wrong kind, or wrong in their leading digits
    unscored: Annotated[int, _OMITTED_IF_FALSE] = 0  # further outputs, which have no right value
    scaled_error: Annotated[float | None, _OMITTED_IF_NONE] = None  # the absolute one, over the size of the values
    bias: Annotated[float | None, _OMITTED_IF_NONE] = None  # the mean signed error, less what chance explains
    sqnr: Annotated[float | None, _OMITTED_IF_NONE] = None  # in decibels, where the tolerance is a lossy op's
    flat: Annotated[bool, _OMITTED_IF_FALSE] = False  # the right output barely depends on the inputs
    deterministic: bool = True
    intermittent: Annotated[bool, _OMITTED_IF_FALSE] = False  # other calls on the same inputs did far better
    wrapped: Annotated[bool, _OMITTED_IF_FALSE] = False  # its one output came in a list or tuple
    exact: Annotated[bool, _OMITTED_IF_FALSE] = False  # integers or bools, whose errors no rounding excuses
    fault: Annotated[Fault | None, _OMITTED_IF_NONE] = None
    damage: Annotated[str | None, _OMITTED_IF_NONE] = None  # the kind of a `mutation`
    symptom: Annotated[str | None, _OMITTED_IF_NONE] = None  # the fault in a few words
    detail: Annotated[str | None, _OMITTED_IF_NONE] = None
    tolerance_share: Annotated[float | None, _OMITTED_IF_NONE] = None  # that a recorded assertion's worst output uses
    fallback: Annotated[str | None, _OMITTED_IF_NONE] = None  # where it ran, if not where it was asked to


class Accuracy(Record):
    verdict: AccuracyVerdict
    reason: str = ""
    base: Score | None = None
    head: Score | None = None
    bar: Annotated[Score | None, _OMITTED_IF_NONE] = None  # of the plain code that the head fell short of
    rank: Annotated[Rank | None, _OMITTED_IF_NONE] = None
    known: Annotated[str | None, _OMITTED_IF_NONE] = None  # why this failure fails no run
    result: Annotated[str | None, _OMITTED_IF_NONE] = None  # the one that these scores are of, which is the worst
    rule: Annotated[str | None, _OMITTED_IF_NONE] = None  # that fired
    excused_by: Annotated[str | None, _OMITTED_IF_NONE] = None
    bits_changed: Annotated[float | None, _OMITTED_IF_NONE] = None  # the share of outputs that differ from the base's
    times_plain: Annotated[float | None, _OMITTED_IF_NONE] = None  # the RMS error over plain code's, where it is more


class Timing(Record):
    seconds: float
    bytes_per_second: float | None = None
    flops: float | None = None
    share_of_peak: float | None = None
    details: dict[str, str] = {}  # how it was timed: clock, cache policy, an autotuner's choice


class Metric(Record):
    """A cost beside the steady time: seconds of the first call, bytes of peak memory, or a count of compilations."""

    verdict: Literal["same", "improved", "regressed", "measured"]
    base: float | None = None
    head: float


class Speedup(Record):
    """Another function's time over the head's, with its interval. Higher is better."""

    ratio: float
    low: float
    high: float


class Rival(Record):
    """The ratio is its time over the head's. One that could not be timed has only a reason."""

    seconds: float | None = None
    ratio: float | None = None
    low: float | None = None
    high: float | None = None
    wrong: bool = False
    processes: int = 0
    first_call: float | None = None  # its mean seconds in those, which include any compiling
    reason: Annotated[str, _OMITTED_IF_FALSE] = ""  # why it is wrong, or has no figures


class SpeedupClaim(Record):
    """That the geometric mean of the speed-ups is at least so much."""

    least: float
    mean: Speedup | None = None
    shown: bool = False


class Cause(Record):
    """An op, function or symbol whose own time grew, for one call of the kernel. Calls are null where sampled."""

    name: str
    base_seconds: float
    head_seconds: float
    base_calls: float | None = None
    head_calls: float | None = None


class Latency(Record):
    verdict: LatencyVerdict
    reason: str = ""
    ratio: float | None = None  # head over base
    low: float | None = None
    high: float | None = None
    processes: int = 0  # fresh processes on each side
    base: Timing | None = None
    head: Timing | None = None
    first_call: Metric | None = None
    peak_memory: Metric | None = None
    # Of a few sizes that a process had not met, at how many it compiled. Only where the head does so at each.
    compilations: Annotated[Metric | None, _OMITTED_IF_NONE] = None
    speedup: Speedup | None = None  # over the baseline
    rivals: Annotated[dict[str, Rival], _OMITTED_IF_FALSE] = {}
    outputs: Annotated[Accuracy | None, _OMITTED_IF_NONE] = None  # of the timed call, where they need no remark
    causes: list[Cause] = []  # of a slowdown, most growth first
    # Of a model, the own time of each layer in order of execution. A base that was not timed has 0 and no calls.
    layers: Annotated[list[Cause], _OMITTED_IF_FALSE] = []


class CaseResult(Record):
    id: str
    op: str
    dtype: str
    accuracy: Accuracy | None = None
    latency: Latency | None = None
    searched: Annotated[bool, _OMITTED_IF_FALSE] = False
    listed: Annotated[bool, _OMITTED_IF_FALSE] = False  # one of a kernel's own calls, on ordinary values
    sizes: Annotated[dict[str, int], _OMITTED_IF_FALSE] = {}  # of a listed or timed call's named axes


class Finding(Record):
    """The regressed or failed cases of one op, the most telling one first."""

    op: str
    kind: Check
    summary: str
    rank: Rank
    cases: list[str]
    # For a model, the modules at fault, as `named_modules` names them.
    layers: Annotated[list[str], _OMITTED_IF_FALSE] = []
    depends_on: Annotated[str, _OMITTED_IF_FALSE] = ""  # as in "wrong where width is no multiple of 128"
    limit: Annotated[str, _OMITTED_IF_FALSE] = ""  # the line of the suite that would say so, if that was meant


class Gap(Record):
    """Something that was not checked, and why."""

    part: Part
    reason: str
    cases: int = 0  # 0 where the whole part has no case

    def __str__(self) -> str:
        if self.part in ("outputs", "checks", "search"):
            return self.reason
        if not self.cases:
            return f"{self.part} not checked ({self.reason})"
        return f"{self.cases:,} {'case' if self.cases == 1 else 'cases'} {self.part} ({self.reason})"


class Coverage(Record):
    """How many cases of one op were judged forward and for gradients, were timed, and could not be judged."""

    op: str
    forward: int = 0
    gradients: int = 0
    timed: int = 0
    unjudged: int = 0
    searched: int = 0  # further cases that were judged, of which the report has only those that failed
    searched_timed: Annotated[int, _OMITTED_IF_FALSE] = 0  # unlisted calls that were timed; it has those that stand out
    reason: Annotated[str, _OMITTED_IF_FALSE] = ""  # the gaps, in words
    gaps: list[Gap] = []
    missing: bool = False  # the suite names it and nothing of it was judged, so the run cannot pass
    lacking: Annotated[str, _OMITTED_IF_FALSE] = ""  # the dtype or direction that is missing, if not the whole op
    own_yardstick: Annotated[bool, _OMITTED_IF_FALSE] = False  # the head's oracle judged it, as the base's could not
    unchanged: Annotated[bool, _OMITTED_IF_FALSE] = False  # its listed calls ran nothing that the commit changed


class ChangedFile(Record):
    """The lines of one file that the head changed, by whether any case ran them."""

    file: str
    run: list[int] = []
    not_run: list[int] = []  # or with a branch that was never taken
    unknown: list[int] = []  # in code that cannot be traced
    remark: Annotated[str, _OMITTED_IF_FALSE] = ""  # what is known of those
    text: Annotated[dict[int, str], _OMITTED_IF_FALSE] = {}  # of the lines and their neighbours, unless they are many


class Revision(Record):
    name: str  # as it was asked for: a ref, "." or "pip:..."
    commit: str | None = None
    subject: str | None = None
    snapshot: str | None = None  # digest of a working tree's files
    suite: str = ""  # the text of the suite file that it ran with
    suite_path: str | None = None
    software: dict[str, str] = {}


class Hardware(Record):
    """The machine alone. Drivers and packages are in `Revision.software`."""

    fingerprint: str
    cpu: str
    cores: int
    vector_extensions: list[str] = []
    accelerator: str | None = None


class Report(Record):
    format: int = REPORT_FORMAT
    verdict: Verdict
    reason: str = ""  # why nothing could be judged, where the verdict is "error"; or that the claim is not shown
    claim: Annotated[SpeedupClaim | None, _OMITTED_IF_NONE] = None
    notes: list[str] = []  # what to read first: loosened tolerances, removed cases, changed packages
    findings: list[Finding] = []
    coverage: list[Coverage] = []
    changes: list[ChangedFile] = []
    method: int = METHOD_VERSION
    repository: str | None = None
    base: Revision | None = None
    head: Revision | None = None
    hardware: Hardware | None = None
    fail_on: Rank = "negligible"  # the least rank of a finding that fails the run
    framework: str | None = None
    device: str = "cpu"
    threads: int = 1
    seed: int = 0
    seconds: float = 0.0
    cases: list[CaseResult] = []

    @property
    def exit_status(self) -> int:
        return {"passed": 0, "regressed": 1, "failed": 1, "error": 2}[self.verdict]
