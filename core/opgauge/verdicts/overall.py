"""A run's verdict, and what its reader should know first."""

from collections import Counter
from collections.abc import Iterator, Sequence

from opgauge.records import RANKS, CaseResult, Finding, Rank, Report, Revision, Verdict
from opgauge.suite.planning import Plan
from opgauge.units import counted
from opgauge.verdicts.findings import by_importance

_NO_VALUES = ("exception", "crash", "timeout")
_MOST_NAMED = 6


def overall(
    results: Sequence[CaseResult], findings: Sequence[Finding], fail_on: Rank, *, compared: bool
) -> tuple[Verdict, str]:
    """The verdict, and for an error its reason. A run that judged nothing never passes."""
    failing = any(RANKS.index(finding.rank) <= RANKS.index(fail_on) for finding in findings)
    if failing and compared:
        return "regressed", ""
    if not any(map(_is_judged, results)):
        causes = Counter(map(_why_not_judged, results))
        return "error", f"no case could be judged: {causes.most_common(1)[0][0]}" if causes else "there is no case"
    return "failed" if failing else "passed", ""


def merge_reports(shards: Sequence[Report]) -> Report:
    """One report from those of a run's shards. If one of them could not be run at all, neither could the whole."""
    if broken := next((shard for shard in shards if shard.head is None), None):
        return broken
    first = shards[0]
    results = [result for shard in shards for result in shard.cases]
    findings = by_importance(finding for shard in shards for finding in shard.findings)
    verdict, reason = overall(results, findings, first.fail_on, compared=first.base is not None)
    notes = list(dict.fromkeys(note for shard in shards for note in shard.notes))
    seconds = max(shard.seconds for shard in shards)
    merged = {"cases": results, "findings": findings, "notes": notes, "seconds": seconds}
    return first.model_copy(update={"verdict": verdict, "reason": reason, **merged})


def _is_judged(result: CaseResult) -> bool:
    accuracy, latency = result.accuracy, result.latency
    scored = accuracy and accuracy.head and accuracy.head.fault not in _NO_VALUES and not result.id.endswith("/raises")
    return bool(scored or (latency and latency.verdict != "unsure"))


def _why_not_judged(result: CaseResult) -> str:
    part = result.accuracy or result.latency
    return (part and part.reason) or "no result"


def _named(ops: Sequence[str]) -> str:
    names = sorted(set(ops))
    return ", ".join(names[:_MOST_NAMED]) + (
        f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    )


def suite_notes(base: Plan, head: Plan) -> Iterator[str]:
    """What the head's suite loosens or removes."""
    removed = [case.op.name for case_id, case in base.cases.items() if case_id not in head.cases]
    if removed:
        yield f"The head's suite removes {counted(len(removed), 'case')} of {_named(removed)}."
    changes: dict[tuple[str, str], list[str]] = {}
    for case_id, tolerance in head.tolerances.items():
        if base.tolerances.get(case_id, tolerance) != tolerance and not head.cases[case_id].timed:
            changes.setdefault((str(base.tolerances[case_id]), str(tolerance)), []).append(head.cases[case_id].op.name)
    for (before, after), ops in changes.items():
        yield f"The head changes the tolerance of {_named(ops)} from {before} to {after}; the base's is used."
    settings = {
        "latency threshold": (base.suite.latency.threshold, head.suite.latency.threshold),
        "fail_on": (base.suite.fail_on, head.suite.fail_on),
        "flushes_subnormals": (base.suite.flushes_subnormals, head.suite.flushes_subnormals),
    }
    for name, (earlier, later) in settings.items():
        if earlier != later:
            yield f"The head changes {name} from {earlier} to {later}; the base's is used."
    added = [entry for entry in head.suite.known_failures if entry not in base.suite.known_failures]
    if added:
        yield f"The head lists {counted(len(added), 'more known failure')}, which excuses no regression."
    for name, kernel in head.suite.kernels.items():
        earlier_kernel = base.suite.kernels.get(name)
        if earlier_kernel and earlier_kernel.reference and earlier_kernel.reference != kernel.reference:
            yield f"The head changes the reference of {name}; the base's is used where it can be imported."


def software_notes(base: Revision, head: Revision) -> Iterator[str]:
    changed = [
        f"{name} {base.software.get(name, 'absent')} → {head.software.get(name, 'absent')}"
        for name in sorted({*base.software, *head.software})
        if base.software.get(name) != head.software.get(name)
    ]
    if changed:
        yield f"The two sides differ in software: {_named(changed)}."


def result_notes(results: Sequence[CaseResult], plan: Plan) -> Iterator[str]:
    scored = [(result, result.accuracy) for result in results if result.accuracy]
    groups = {
        "are listed as known failures but now pass": [
            result.op for result, each in scored if each.head and not each.head.fault and plan.known_reason(result.id)
        ],
        "are new and already out of tolerance": [
            result.op for result, each in scored if each.verdict == "new" and each.head and each.head.fault
        ],
        "give different outputs from one call to the next": [
            result.op for result, each in scored if each.head and not each.head.deterministic
        ],
        "did not run where they were asked to, but fell back": [
            result.op for result, each in scored if each.head and each.head.fallback
        ],
        "were not run": [result.op for result, each in scored if each.reason.startswith("not run")],
    }
    for state, ops in groups.items():
        if ops:
            yield f"Cases that {state}: {len(ops):,}, of {_named(ops)}."
