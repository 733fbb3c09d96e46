"""A run's verdict."""

from collections import Counter
from collections.abc import Sequence

from opgauge.records import RANKS, CaseResult, ChangedFile, Coverage, Finding, Rank, Report, Verdict
from opgauge.units import listed
from opgauge.verdicts.findings import by_importance
from opgauge.verdicts.rules import NO_VALUES


def overall(
    results: Sequence[CaseResult],
    findings: Sequence[Finding],
    coverage: Sequence[Coverage],
    fail_on: Rank,
    *,
    compared: bool,
) -> tuple[Verdict, str]:
    """The verdict, and for an error its reason. No run passes that judged nothing, or nothing of a named op."""
    failing = any(RANKS.index(finding.rank) <= RANKS.index(fail_on) for finding in findings)
    judged = any(map(_is_judged, results))
    if failing and (compared or judged):
        return "regressed" if compared else "failed", ""
    if missing := [each for each in coverage if each.missing]:
        why = next(iter(missing[0].gaps), "it has no case")
        return (
            "error",
            f"nothing of {listed(f'{each.op} {each.lacking}'.strip() for each in missing)} could be judged: {why}",
        )
    if not judged:
        causes = Counter(map(_why_not_judged, results))
        return "error", f"no case could be judged: {causes.most_common(1)[0][0]}" if causes else "there is no case"
    return "passed", ""


def merge_reports(shards: Sequence[Report]) -> Report:
    """One report from those of a run's shards. If one of them could not be run at all, neither could the whole."""
    if broken := next((shard for shard in shards if shard.head is None), None):
        return broken
    first = shards[0]
    results = [result for shard in shards for result in shard.cases]
    findings = by_importance(finding for shard in shards for finding in shard.findings)
    coverage = [each for shard in shards for each in shard.coverage]
    verdict, reason = overall(results, findings, coverage, first.fail_on, compared=first.base is not None)
    notes = list(dict.fromkeys(note for shard in shards for note in shard.notes))
    seconds = max(shard.seconds for shard in shards)
    merged = {"cases": results, "findings": findings, "coverage": coverage, "notes": notes, "seconds": seconds}
    return first.model_copy(update={"verdict": verdict, "reason": reason, "changes": _changes(shards), **merged})


def _changes(shards: Sequence[Report]) -> list[ChangedFile]:
    """A line ran if any shard ran it, and is known not to have only if every shard says so."""
    merged = []
    for file in dict.fromkeys(each.file for shard in shards for each in shard.changes):
        own = [each for shard in shards for each in shard.changes if each.file == file]
        run = {line for each in own for line in each.run}
        unknown = {line for each in own for line in each.unknown} - run
        not_run = {line for each in own for line in each.not_run} - run - unknown
        lines = {"run": sorted(run), "not_run": sorted(not_run), "unknown": sorted(unknown)}
        merged.append(own[0].model_copy(update=lines))
    return merged


def _is_judged(result: CaseResult) -> bool:
    accuracy, latency = result.accuracy, result.latency
    if accuracy and accuracy.verdict == "unjudged":
        return False
    scored = accuracy and accuracy.head and accuracy.head.fault not in NO_VALUES and not result.id.endswith("/raises")
    return bool(scored or (latency and latency.verdict != "unsure"))


def _why_not_judged(result: CaseResult) -> str:
    part = result.accuracy or result.latency
    return (part and part.reason) or "no result"
