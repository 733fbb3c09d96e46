"""From what was measured of a case to its part of the report."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from opgauge.evidence import CaseEvidence
from opgauge.metrics import FIRST_CALL, PEAK_MEMORY
from opgauge.records import Accuracy, Latency, Score
from opgauge.units import counted, format_seconds
from opgauge.verdicts import latency as rules
from opgauge_runner.probe.devices import is_out_of_memory
from opgauge_runner.timing.profiling import Slowdown
from opgauge_runner.timing.rivals import RivalRace
from opgauge_runner.timing.series import BUDGET_SPENT, Samples, Series
from opgauge_runner.timing.throughput import timing_of


@dataclass(frozen=True)
class Timed:
    latency: Latency
    evidence: dict[str, Any]
    accuracy: Accuracy | None = None  # what the timed calls showed, if it needs a remark


def result_of(series: Series, race: Series | None, rivals: Mapping[str, RivalRace], peak: dict[str, Any]) -> Timed:
    """`race` is the head against its baseline, where it has one."""
    workload, head, compared = series.workload, series.sides[-1], len(series.sides) == 2
    base = series.sides[0] if compared else Samples()
    accuracy = _accuracy(series)
    is_wrong = accuracy is not None and accuracy.verdict in ("regressed", "failed") and not accuracy.known
    verdict = series.verdict if compared else "measured" if head.blocks else "unsure"
    bounds = rules.interval(series.observations) if len(series.observations) > 1 else None
    reason = _speedup_text(bounds) if bounds else ""
    base_seconds, head_seconds = (each.seconds if each.blocks else 0.0 for each in (base, head))
    if bounds:
        base_seconds, head_seconds = rules.agreeing_times(base_seconds, head_seconds, bounds.ratio)
    if verdict == "unsure":
        count = len(series.observations if compared else head.blocks)
        reason = f"{reason} after {counted(count, 'pair')} of processes: {_why_unsure(series)}".lstrip()
    elif compared:
        reason += f": {format_seconds(head_seconds)}, was {format_seconds(base_seconds)}"
    if verdict == "faster" and is_wrong:
        verdict, reason = "unsure", f"its output is wrong; {reason}"
    gaps = [*(_gaps(series) if verdict != "unsure" else ()), *(_race_gaps(race, is_wrong) if race else ())]
    if series.is_judged and head.blocks:
        head.details["outputs checked"] = f"{counted(head.checked_in_a_row, 'call')} in a row, and each process's last"
    latency = Latency(
        verdict=verdict,
        reason="; ".join(filter(None, [reason, *gaps])),
        **(bounds._asdict() if bounds else {}),
        processes=len(head.blocks),
        base=timing_of(workload.arithmetic, base, base_seconds, peak),
        head=timing_of(workload.arithmetic, head, head_seconds, peak),
        first_call=None if workload.is_searched else rules.metric(base.first_calls, head.first_calls, FIRST_CALL),
        peak_memory=rules.metric(base.memory, head.memory, PEAK_MEMORY),
        speedup=rules.speedup(race.observations) if race and not is_wrong else None,
        rivals={} if is_wrong else {name: each.result(head_seconds) for name, each in rivals.items()},
    )
    blocks = {name: samples.blocks for name, samples in (("base", base), ("head", head)) if samples.blocks}
    return Timed(latency, CaseEvidence.model_validate({"seconds": blocks}).stored(), accuracy)


def _speedup_text(bounds: rules.Interval) -> str:
    ends = (1 / each for each in (bounds.ratio, bounds.high, bounds.low))
    return "speed-up {}× (from {} to {})".format(*(f"{each:.3f}" if each > 0.1 else f"{each:.3g}" for each in ends))


def explained(timed: Timed, slowdown: Slowdown) -> Timed:
    causes, reason = slowdown.causes, timed.latency.reason
    if slowdown.gaps:
        reason += f"; {'profiled only in part' if causes else 'its cause is unknown'}: {slowdown.gaps[0]}"
    elif not causes:
        reason += "; in its profiles no op or function grew by more than chance"
    latency = timed.latency.model_copy(update={"causes": causes, "reason": reason})
    profiles = CaseEvidence(profiles=slowdown.profiles).stored() if slowdown.profiles else {}
    return replace(timed, latency=latency, evidence=timed.evidence | profiles)


def _accuracy(series: Series) -> Accuracy | None:
    *bases, head = series.sides
    # Both sides hold the device's memory while they are timed. The call has run by itself before.
    if head.failure and not is_out_of_memory(head.failure.detail) and not any(base.failure for base in bases):
        detail = f"when called repeatedly: {head.failure.detail}"
        score = Score(within_tolerance=False, fault=head.failure.fault, symptom="fails when timed", detail=detail)
        return Accuracy(
            verdict="regressed" if bases else "failed", reason=detail, head=score, rank="ordinary", rule="does_not_run"
        )
    if series.workload.judge is None or not head.outcomes:
        return None
    return series.workload.judge([outcome for base in bases for outcome in base.outcomes], head.outcomes)


def _why_unsure(series: Series) -> str:
    if series.failure:
        return _failures(series)
    is_hopeless = rules.is_hopeless(series.observations, series.threshold) or (
        series.workload.is_searched and len(series.observations) >= rules.MOST_PAIRS_FOR_A_CLIFF
    )
    return "too near the threshold or too noisy" if is_hopeless else BUDGET_SPENT


def _failures(series: Series, other: str = "base") -> str:
    named = zip(("head", other), reversed(series.sides), strict=False)
    return "; ".join(f"the {name} failed when timed: {each.failure.detail}" for name, each in named if each.failure)


def _gaps(series: Series) -> Iterator[str]:
    """What a case with a verdict still leaves open."""
    if series.failure:
        yield _failures(series)
    if len(series.sides) == 2 and not series.workload.is_searched:
        base, head = series.sides
        if rules.is_metric_open(base.first_calls, head.first_calls, FIRST_CALL):
            yield "its first call seems changed, but was not seen often enough to say so"
        if rules.is_metric_open(base.memory, head.memory, PEAK_MEMORY):
            yield "its peak memory seems changed, but was not seen often enough to say so"


def _race_gaps(race: Series, is_wrong: bool) -> Iterator[str]:
    if is_wrong:
        yield "no speedup is given, since its output is wrong"
    elif len(race.observations) < 2:
        yield f"not timed against its baseline: {_failures(race, 'baseline') or BUDGET_SPENT}"
