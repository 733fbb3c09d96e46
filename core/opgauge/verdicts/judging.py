"""From all the runs of one case to its verdict."""

from collections.abc import Sequence

from opgauge.numerics.formats import is_narrow
from opgauge.records import RANKS, Accuracy, AccuracyVerdict, CaseResult, Latency, Rank, Score
from opgauge.scoring.first_run import Bar
from opgauge.scoring.score import CALL
from opgauge.thresholds import THRESHOLDS as T
from opgauge.units import counted, format_ulp
from opgauge.verdicts.chance import Standing, badness, confirmation, typical, worst
from opgauge.verdicts.rules import is_far_worse, is_garbage, rule_broken_by, ruling, severity, times_plain, worsening
from opgauge.verdicts.scores import CaseInfo, Facts, Run, Scores, by_result, lead

OUT_OF_TIME = Accuracy(verdict="unjudged", reason="not run: the time budget was spent", excused_by="out_of_time")
_UNCONFIRMED = "it looks worse, and the time ended before other seeds could confirm that"
_FLAT = "the right output barely depends on the inputs, so this case cannot tell a right kernel from a stub"
_INTERMITTENT = "the same inputs give a right result on other calls, so the fault depends on earlier calls or on chance"
_PERFECT = Score(within_tolerance=True, max_error=0, rms_error=0)
_WRONG = ("regressed", "failed")


def is_wrong(accuracy: Accuracy) -> bool:
    return accuracy.verdict in _WRONG


def is_suspect(case: CaseInfo, run: Run) -> bool:
    return any(
        each.base and each.head and not each.agrees and worsening(each.base, each.head, case.facts)
        for each in run.values()
    )


def is_open(case: CaseInfo, seeds: Sequence[Run]) -> bool:
    """Whether another seed could still change the verdict."""
    states = [_standing(case, each) for each in by_result(seeds).values()]
    return "open" in states and "confirmed" not in states


def _standing(case: CaseInfo, seeds: Sequence[Scores]) -> Standing:
    """Whether the head is worse, by the seeds so far. The first of them is the one that the report shows."""
    base, head = seeds[0].base, seeds[0].head
    if seeds[0].bar and base is None:
        return _standing_at_bar(case, seeds)
    found = base and head and not seeds[0].agrees and worsening(base, head, case.facts)
    if not (base and head and found):
        return "clear"
    is_plain = head.intermittent or case.has_precedent or (case.facts.costly and head.outputs >= T.statistical_outputs)
    if not found.by_chance or (is_plain and is_far_worse(base, head)):
        return "confirmed"
    state = confirmation([(each.base, each.head) for each in seeds if each.base and each.head], case.facts)
    # Where other seeds give nothing to compare, nothing has spoken against the first.
    return "confirmed" if state == "open" and len(seeds) >= T.most_seeds else state


def _at_bar(case: CaseInfo, bar: Bar) -> tuple[Score, Score, Facts]:
    """Plain code that has nothing to show excuses nothing."""
    own = _PERFECT if severity(bar.own) > 1 and bar.head.fault != bar.own.fault else bar.own
    return own, bar.head, case.facts._replace(literal=False, stated=False, narrow=is_narrow(case.dtype))


def meets_bar(case: CaseInfo, bar: Bar) -> bool:
    return worsening(*_at_bar(case, bar), first_run=True) is None


def _standing_at_bar(case: CaseInfo, seeds: Sequence[Scores]) -> Standing:
    """A seed on which the head did plainly well has no bar."""
    pairs = [_at_bar(case, each.bar) for each in seeds if each.bar]
    own, head, facts = pairs[0]
    found = worsening(own, head, facts, first_run=True)
    if not found or not found.by_chance or (case.has_precedent and is_far_worse(own, head)):
        return "confirmed" if found else "clear"
    others = [(own, _PERFECT)] * (len(seeds) - len(pairs))
    state = confirmation([*(each[:2] for each in pairs), *others], facts, first_run=True)
    return "confirmed" if state == "open" and len(seeds) >= T.most_seeds else state


def judge(case: CaseInfo, seeds: Sequence[Run], *, compared: bool, known: str | None = None) -> Accuracy:
    """By its worst result. `known` is the reason for which the case is listed as a known failure."""
    found = {name: _judge(case, each, compared, known) for name, each in by_result(seeds).items()}
    gradients = [name for name in found if name.startswith("grad ")]

    def telling(name: str) -> tuple[object, ...]:
        accuracy, head = found[name], found[name].head
        if accuracy.verdict in _WRONG:  # a wrong value says more than what else the call did
            rank = -RANKS.index(accuracy.rank or "ordinary")
            return 3, rank, name != CALL, name not in gradients, head and badness(head)
        if accuracy.excused_by == "unconfirmed":
            return (2,)
        # A right output does not make a case of gradients judged.
        counts = (name in gradients or not gradients) and (name != CALL or bool(head and head.fault))
        return (
            counts,
            accuracy.verdict != "unjudged",
            accuracy.verdict == "improved",
            bool(accuracy.known),
            badness(head or _PERFECT),
        )

    name, first = max(found, key=telling), lead(seeds[0])
    accuracy = found[name]
    # On extreme inputs the right output is often all 0 or all NaN, and the question is whether the kernel's is.
    if case.ordinary and accuracy.head and accuracy.head.flat and accuracy.verdict in ("passed", "new", "same"):
        return Accuracy(verdict="unjudged", reason=_FLAT, known=known)
    names_it = name not in (CALL, "out") and accuracy.reason and accuracy.verdict in _WRONG
    reason = f"{name}: {accuracy.reason}" if names_it else accuracy.reason
    return accuracy.model_copy(update={"result": name or None, "reason": reason, "bits_changed": first.bits_changed})


def _judge(case: CaseInfo, seeds: Sequence[Scores], compared: bool, known: str | None) -> Accuracy:
    scores = seeds[0]
    base, head = scores.base, scores.head
    if scores.unjudged or (head and head.unscored and not head.outputs and not head.fault):
        reason = scores.unjudged or "none of its outputs has a right value to be held to"
        excuse = "does_not_fit" if scores.does_not_fit else None
        return Accuracy(verdict="unjudged", reason=reason, known=known, excused_by=excuse)
    if head is None or (head.fault == "exception" and case.if_refused):
        return _refused(case, scores)
    if base is None and scores.bar:
        return _by_bar(case, seeds, "new" if compared else "passed", known)
    if base is None and head.fault is None:
        return Accuracy(verdict="new" if compared else "passed", reason=scores.remark, head=head)
    if base is None:
        return _fault("failed", rule_broken_by(head), head.detail or "", case, scores, known)
    state, found = _standing(case, seeds), None if scores.agrees else ruling(base, head, case.facts)
    if state == "confirmed" and found:
        return _fault("regressed", found.rule, found.reason, case, scores)
    if state == "open":
        return Accuracy(verdict="unjudged", reason=_UNCONFIRMED, base=base, head=head, excused_by="unconfirmed")
    if is_garbage(base) and is_garbage(head) and (head.max_error is None or base.max_error is not None):
        reason = f"both sides fail it, so a new fault could not show: {head.detail}"
        return Accuracy(verdict="unjudged", reason=reason, base=base, head=head, known=known)
    if state == "clear" and not scores.agrees and worsening(head, base, case.facts):
        return _improved(case, scores, known)
    if scores.bar and meets_bar(case, scores.bar):
        return _by_bar(case, seeds[:1], "same", known).model_copy(update={"base": base})
    chance = f"worse on this seed, but by chance, as {len(seeds) - 1} more showed" if state == "refuted" else ""
    known = (known or "the base has it too") if head.fault and base.fault else None
    excuse = "chance" if chance else found.rule if known and found else "shared_with_base" if known else None
    reason = chance or (head.fault and head.detail) or scores.remark
    return Accuracy(verdict="same", reason=reason, base=base, head=head, known=known, excused_by=excuse)


def _refused(case: CaseInfo, scores: Scores) -> Accuracy:
    base, head = scores.base, scores.head
    why = (head and head.detail) or scores.unsupported
    if case.if_refused == "removed":
        return Accuracy(verdict="removed", reason=f"the head's suite drops it, and its kernel refuses it: {why}")
    took_it = base and (base.max_error is not None or (base.outputs and not base.fault))
    # To refuse a call that nobody listed, and that was answered wrongly, is to mend it.
    if base and took_it and not (case.if_refused and base.gross):
        rule, reason = ("does_not_run", why) if head else ("no_longer_supported", f"no longer supported: {why}")
        return _fault("regressed", rule, reason, case, scores)
    return Accuracy(verdict="unsupported", reason=why, base=base)


def _improved(case: CaseInfo, scores: Scores, known: str | None) -> Accuracy:
    base, head = scores.base, scores.head
    assert base is not None and head is not None
    if head.fault and is_garbage(base) and (case.ordinary or severity(base) > 1):
        if scores.bar:
            return _by_bar(case, [scores], "improved", known, is_final=True).model_copy(update={"base": base})
        reason = f"{head.detail}; the base gave nothing to compare it with, so it is held to its tolerance"
        return _fault("failed", rule_broken_by(head), reason, case, scores, known)
    reason = f"the base had: {base.detail or base.fallback or 'larger errors'}"
    return Accuracy(verdict="improved", reason=reason, base=base, head=head)


def _by_bar(
    case: CaseInfo, seeds: Sequence[Scores], if_met: AccuracyVerdict, known: str | None, *, is_final: bool = False
) -> Accuracy:
    head, bar = seeds[0].head, seeds[0].bar
    assert head is not None and bar is not None
    state, found = _standing_at_bar(case, seeds), ruling(*_at_bar(case, bar), first_run=True)
    if found and (state == "confirmed" or ((is_final or head.intermittent) and state != "clear")):
        shown = bar.head.model_copy(update={name: getattr(head, name) for name in ("intermittent", "deterministic")})
        if shown.fault is None:
            symptom = f"{format_ulp(shown.max_error or 0)}, beyond {bar.name}"
            shown = shown.model_copy(update={"within_tolerance": False, "fault": "tolerance", "symptom": symptom})
        accuracy = _fault("failed", found.rule, _shortfall(bar), case, Scores(None, shown), known)
        return accuracy.model_copy(update={"bar": bar.own})
    if state == "open":
        return Accuracy(verdict="unjudged", reason=_UNCONFIRMED, head=head, excused_by="unconfirmed")
    if severity(bar.head) > 1 or (head.fault and not bar.head.outputs and not bar.head.fault):
        why = f"the fault is shared with {bar.name}, and so gross that no other could show"
        why = why if bar.wrong or bar.own.fault else "any answer to it is right"
        return Accuracy(verdict="unjudged", reason=f"{why}: {head.detail}", head=head, known=known)
    if head.fault and (bar.wrong or severity(bar.own)):
        shared = f"shared with {bar.name}" + f", which gets {counted(bar.wrong, 'output')} wrong" * bool(bar.wrong)
        return Accuracy(
            verdict=if_met, reason=head.detail or "", head=head, known=shared, excused_by="shared_with_plain"
        )
    met = head.model_copy(update={"within_tolerance": True, "fault": None, "symptom": None, "detail": None})
    if state == "refuted":
        reason = f"behind {bar.name} on this seed, but by chance, as {len(seeds) - 1} more showed"
        return Accuracy(verdict=if_met, reason=reason, head=met, excused_by="chance")
    if found and found.rule == "another_algorithm":
        times = float(f"{times_plain(bar.own, bar.head):.2g}")
        reason = f"its RMS error is {times:g} times that of {bar.name}, as another algorithm's may be"
        shown_times = times if case.facts.usual else None
        return Accuracy(
            verdict=if_met, reason=reason, head=met, bar=bar.own, excused_by=found.rule, times_plain=shown_times
        )
    return Accuracy(
        verdict=if_met, reason=seeds[0].remark, head=met, excused_by="as_good_as_plain" if head.fault else None
    )


def _shortfall(bar: Bar) -> str:
    own, head = bar.own, bar.head
    if head.fault not in (None, "tolerance") or head.exact or own.rms_error is None:
        return head.detail or ""
    rms, largest = (format_ulp(each or 0) for each in (head.rms_error, head.max_error))
    figures = f"RMS error {rms} and maximum {largest}"
    if own is not _PERFECT and own.outputs:
        figures += f", where {bar.name} has {format_ulp(own.rms_error)} and {format_ulp(own.max_error or 0)}"
    return "; ".join(filter(None, [head.detail, figures]))


def judge_timed(case: CaseInfo, bases: Sequence[Score], heads: Sequence[Score], known: str | None) -> Accuracy | None:
    """For the outputs that calls gave while they were timed. None where these hold nothing new."""
    base, head = worst(bases) if bases else None, typical(heads)
    if head.fault is None or (base and not is_far_worse(base, head)):
        return None
    reason, scores = f"while it was timed: {head.detail}", Scores(base, head)
    return _fault(
        "regressed" if base else "failed", rule_broken_by(head), reason, case, scores, None if base else known
    )


def case_result(
    case: CaseInfo, accuracy: Accuracy, latency: Latency | None, *, regressed_elsewhere: bool = False
) -> CaseResult:
    """A timed case shows its accuracy only where that needs a remark. A wrong kernel is never faster."""
    counts = is_wrong(accuracy) and not accuracy.known
    if latency and counts:
        latency = latency.model_copy(update={"speedup": None, "rivals": {}})
    if latency and latency.verdict == "faster" and (counts or regressed_elsewhere):
        reason = f"its output is wrong{'' if counts else ' on other inputs'}; {latency.reason}"
        latency = latency.model_copy(update={"verdict": "unsure", "reason": reason})
    head = accuracy.head
    plain = case.kind == "timed" and latency and accuracy.verdict in ("same", "passed") and head and not head.fallback
    if plain and latency:
        latency = latency.model_copy(update={"outputs": accuracy})
    return CaseResult(
        id=case.id,
        op=case.op,
        dtype=case.dtype,
        accuracy=None if plain else accuracy,
        latency=latency,
        searched=case.is_searched,
        listed=case.is_row,
        sizes=dict(case.sizes),
    )


def _fault(
    verdict: AccuracyVerdict, rule: str, reason: str, case: CaseInfo, scores: Scores, known: str | None = None
) -> Accuracy:
    base, head = scores.base, scores.head
    reason += f"; {_INTERMITTENT}" if head and head.intermittent else ""
    return Accuracy(
        verdict=verdict,
        reason=reason,
        base=base,
        head=head,
        rank=rank_of(case, head),
        known=known,
        rule=rule,
        excused_by="known_failure" if known else None,
    )


def rank_of(case: CaseInfo, score: Score | None) -> Rank:
    if score and score.fault in (None, "tolerance") and not (score.fallback or score.wrapped or score.wrong_kind):
        harm = score.max_absolute_error if score.scaled_error is None else score.scaled_error
        # Two roundings of a value of the size that the inputs and the output have.
        if harm is not None and case.eps and harm <= 2 * case.eps and not (score.fault and case.facts.stated):
            return "negligible"
    return "ordinary" if case.ordinary else "extreme"
