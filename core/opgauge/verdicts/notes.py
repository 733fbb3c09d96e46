"""What the reader of a report should know first."""

from collections.abc import Iterator, Sequence

from opgauge.records import CaseResult, Revision
from opgauge.suite.planning import Plan
from opgauge.units import counted, listed


def suite_notes(base: Plan, head: Plan) -> Iterator[str]:
    """What the head's suite loosens or removes."""
    if dropped := [head.cases[case_id].op.name for case_id in head.dropped]:
        yield f"The head's suite drops {counted(len(dropped), 'case')} of {listed(dropped)}, which ran all the same."
    if removed := [
        case.op.name for case_id, case in base.cases.items() if case_id not in head.cases and not case.timed
    ]:
        yield f"The head's suite removes {counted(len(removed), 'case')} of {listed(removed)}."
    changes: dict[tuple[str, str], list[str]] = {}
    for case_id, tolerance in head.tolerances.items():
        if base.tolerances.get(case_id, tolerance) != tolerance and not head.cases[case_id].timed:
            changes.setdefault((str(base.tolerances[case_id]), str(tolerance)), []).append(head.cases[case_id].op.name)
    for (before, after), ops in changes.items():
        yield f"The head changes the tolerance of {listed(ops)} from {before} to {after}; the base's is used."
    for name in {*base.suite.include} - {*head.suite.include}:
        yield f"The head's suite removes {name}."
    if base.suite.pytest and head.suite.pytest is None:
        yield "The head's suite removes the tests under 'pytest'; the base's ran on it all the same."
    elif base.suite.pytest and base.suite.pytest != head.suite.pytest:
        yield "The head changes the suite's 'pytest' section, and runs the base's as well as its own."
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
    for key in ("framework", "device"):
        if (earlier := getattr(base.suite, key)) != (later := getattr(head.suite, key)):
            yield f"The head changes {key} from {earlier} to {later}, and both sides run on the head's."


def oracle_notes(kernel: str, changed_keys: Sequence[str], *, mended: bool) -> Iterator[str]:
    changes = "The head changes " + " and ".join(f"the {key} of {kernel}" for key in changed_keys)
    if mended:
        start = changes if changed_keys else f"The head mends what {kernel} is held to"
        yield f"{start}. Where the base's could judge nothing, the head's is used."
    elif changed_keys:
        yield f"{changes}; the base's is used."


def software_notes(base: Revision, head: Revision) -> Iterator[str]:
    changed = [
        f"{name} {base.software.get(name, 'absent')} → {head.software.get(name, 'absent')}"
        for name in sorted({*base.software, *head.software})
        if base.software.get(name) != head.software.get(name)
    ]
    if changed:
        yield f"The two sides differ in software: {listed(changed)}."


def result_notes(results: Sequence[CaseResult], plan: Plan, *, compared: bool) -> Iterator[str]:
    scored = [(result, result.accuracy) for result in results if result.accuracy]
    groups = {
        "are listed as known failures but now pass": [
            result.op for result, each in scored if each.head and not each.head.fault and plan.known_reason(result.id)
        ],
        "have no base to be compared with, and are out of tolerance but listed as known failures": [
            result.op for result, each in scored if compared and each.verdict == "failed" and each.known
        ],
        "give different outputs from one call to the next": [
            result.op for result, each in scored if each.head and not each.head.deterministic
        ],
        "did not run where they were asked to, but fell back": [
            result.op for result, each in scored if each.head and each.head.fallback
        ],
        "were not run": [result.op for result, each in scored if each.excused_by == "out_of_time"],
    }
    times = {
        result.op: each
        for result, each in sorted(scored, key=lambda pair: pair[1].times_plain or 0)
        if each.times_plain
    }
    for op, each in times.items():
        yield f"{op} passes{f' in {each.result}' * (each.result not in (None, 'out'))}, though {each.reason}."
    for state, ops in groups.items():
        if ops:
            yield f"Cases that {state}: {len(ops):,}, of {listed(ops)}."
