"""The self-test from start to end, and what it asks of the two comparisons' reports."""

import tempfile
import time
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

import yaml

from opgauge.errors import OpgaugeError
from opgauge.records import CaseResult, Hardware, Record, Report
from opgauge.reporting.text import Line
from opgauge.suite.reading import parse_suite
from opgauge.units import counted, format_seconds
from opgauge_runner.job import Job, measure
from opgauge_runner.progress import Progress
from opgauge_runner.self_test.planting import BASE_CALLS, FAULTS, TIMED_CALLS, plant
from opgauge_runner.self_test.survey import OPS, DeviceSurvey, survey

_TIMING_SECONDS = 60
_CLOCKS_AGREE = 1.15
_RATIO_SLACK = 0.5  # of the planted change, by which the measured interval may miss it
_LARGEST_TIMED = (4096, 1024)  # each timed output is scored, which takes seconds beyond this
_SHAPES = ([16, 67], [1031])
_TITLES = {
    "identical": "identical code is not flagged",
    "wrong_values": "a wrong value is caught",
    "unwritten": "an unwritten output is caught",
    "past_the_end": "a store past the end is caught",
    "crash": "a crash costs only its own case",
    "device_error": "a device's error costs only its own case",
    "same_work": "identical code is not slower",
    "tenth_more": "10% more work is slower",
    "twice_as_much": "twice the work is slower",
    "clock": "the clock agrees with the wall clock",
}
# What a report may rightly call each planted fault.
_EXPECTED = {
    "wrong_values": ("tolerance",),
    "unwritten": ("tolerance", "nonfinite"),
    "past_the_end": ("mutation",),
    "crash": ("crash",),
    "device_error": ("exception", "crash"),
}
_SPOILERS = ("crash", "device_error")


class Check(Record):
    name: str
    title: str
    verdict: Literal["passed", "failed", "not tried"]
    detail: str


class SelfTest(Record):
    verdict: Literal["passed", "failed"]
    opgauge: str
    framework: str
    device: str
    hardware: Hardware
    software: dict[str, str]
    seconds: float
    checks: list[Check]
    reports: list[Report]  # of the comparisons, as `compare --json` prints them


def self_test(target: dict[str, Any], progress: Progress, only: str | None = None) -> SelfTest:
    """`target` holds the keys of a suite that say how to reach the device."""
    started = time.monotonic()
    found = survey(parse_suite(yaml.safe_dump(target | {"ops": list(OPS)})), progress)
    with tempfile.TemporaryDirectory(prefix="opgauge-self-test-") as name:
        plant(Path(name), found)

        def compare(suite: dict[str, Any], **job: Any) -> Report:
            text = yaml.safe_dump(target | suite, sort_keys=False)
            return measure(Job("HEAD", "HEAD~1", name, suite_text=text, **job), progress).report

        reports: list[Report] = []
        checks: list[Check] = []
        if only != "latency":
            reports.append(compare(_accuracy_suite(found), checks=("accuracy",)))
            checks += accuracy_checks(reports[-1], [*FAULTS, *found.faults])
        if only != "accuracy" and not found.interpreter:
            reports.append(compare(_latency_suite(found, target), checks=("latency",), budget=_TIMING_SECONDS))
            checks += [*latency_checks(reports[-1]), _clock_check(found)]
    if not checks:
        raise OpgaugeError(f"{found.interpreter} is never timed")
    why = f"only {only} was asked for" if only else f"{found.interpreter} is never timed"
    made = {check.name: check for check in checks}
    checks = [
        made.get(name) or Check(name=name, title=title, verdict="not tried", detail=why)
        for name, title in _TITLES.items()
    ]
    return SelfTest(
        verdict="failed" if any(check.verdict == "failed" for check in checks) else "passed",
        opgauge=version("opgauge"),
        framework=target["framework"],
        device=found.device,
        hardware=found.hardware,
        software=found.software,
        seconds=round(time.monotonic() - started, 1),
        checks=checks,
        reports=reports,
    )


def _suite(found: DeviceSurvey, names: Sequence[str], **more: Any) -> dict[str, Any]:
    kernels = {name: {"call": f"planted:{name}", "op": found.case.op.name, "layouts": False, **more} for name in names}
    return {"dtypes": [found.case.dtype], "modes": [found.case.mode], "gradients": False, "kernels": kernels}


def _accuracy_suite(found: DeviceSurvey) -> dict[str, Any]:
    shapes = [[shape] * len(found.case.operands) for shape in _SHAPES]
    return _suite(found, [*FAULTS, *found.faults, "identical"], shapes=shapes) | {"input_classes": ["normal"]}


def _latency_suite(found: DeviceSurvey, target: dict[str, Any]) -> dict[str, Any]:
    latency = target.get("latency", {}) | {"shapes": [list(min(found.case.shapes[0], _LARGEST_TIMED))]}
    return _suite(found, list(TIMED_CALLS)) | {"latency": latency}


def _check(name: str, holds: bool, detail: str) -> Check:
    return Check(name=name, title=_TITLES[name], verdict="passed" if holds else "failed", detail=detail)


def accuracy_checks(report: Report, planted: Sequence[str]) -> Iterator[Check]:
    identical = _planted_cases(report, "identical")
    flagged = [case for case in report.cases if case.op == "identical" and _verdict(case) in ("regressed", "improved")]
    odd = flagged + [case for case in identical if not _is_sound(case)]
    detail = _said(odd[0]) if odd else f"{counted(len(identical), 'case')} right, and the same on both sides"
    yield _check("identical", bool(identical) and not odd, detail)
    for name, faults in _EXPECTED.items():
        if name not in planted:
            yield Check(name=name, title=_TITLES[name], verdict="not tried", detail="the backend cannot plant it")
            continue
        cases = _planted_cases(report, name)
        spared = [case for case in cases if name in _SPOILERS and f"/{_SHAPES[1][0]}" in case.id]
        struck = [case for case in cases if case not in spared]
        odd = [case for case in struck if not _is_caught(case, faults)] + [one for one in spared if not _is_sound(one)]
        holds = bool(struck) and not odd and (bool(spared) or name not in _SPOILERS)
        yield _check(name, holds, _said((odd or struck)[0]) if odd or struck else "no case ran")


def _planted_cases(report: Report, name: str) -> list[CaseResult]:
    """At the self-test's own shapes. A fault need not show in the others, such as an empty input."""
    shapes = ["x".join(map(str, shape)) for shape in _SHAPES]
    return [case for case in report.cases if case.op == name and case.id.split("/")[2].split(",")[0] in shapes]


def _verdict(case: CaseResult) -> str | None:
    return case.accuracy.verdict if case.accuracy else None


def _is_sound(case: CaseResult) -> bool:
    head = case.accuracy and case.accuracy.head
    return bool(_verdict(case) == "same" and head and head.outputs and not head.fault)


def _is_caught(case: CaseResult, faults: Sequence[str]) -> bool:
    head = case.accuracy and case.accuracy.head
    return bool(_verdict(case) == "regressed" and head and head.fault in faults)


def _said(case: CaseResult) -> str:
    reason = case.accuracy.reason if case.accuracy else ""
    return f"{case.id.partition('/')[2]} is {_verdict(case)}{': ' if reason else ''}{reason}"


def latency_checks(report: Report) -> Iterator[Check]:
    for name in TIMED_CALLS:
        case = next(case for case in report.cases if case.op == name)
        planted, latency = TIMED_CALLS[name] / BASE_CALLS - 1, case.latency
        if latency is None or latency.low is None or latency.high is None:
            yield _check(name, False, latency.reason if latency else _said(case))
            continue
        is_near = latency.low - 1 <= (1 + _RATIO_SLACK) * planted and latency.high - 1 >= (1 - _RATIO_SLACK) * planted
        holds = latency.verdict == "slower" and is_near if planted else latency.verdict == "same"
        yield _check(name, holds, f"{latency.verdict}, {latency.reason}")


def _clock_check(found: DeviceSurvey) -> Check:
    own, wall = found.clocks.backend, found.clocks.wall
    detail = f"{format_seconds(own)} by the backend's ({found.clocks.name}), {format_seconds(wall)} by the wall"
    return _check("clock", wall / _CLOCKS_AGREE <= own <= wall * _CLOCKS_AGREE, detail)


def self_test_lines(result: SelfTest) -> Iterator[Line]:
    yield Line(f"{result.framework} on {result.device}: {result.hardware.accelerator or result.hardware.cpu}", "bold")
    yield Line(", ".join(f"{name} {number}" for name, number in result.software.items()), "dim")
    yield Line()
    for check in result.checks:
        word, style = {"passed": ("ok", "green"), "failed": ("FAILED", "red")}.get(check.verdict, ("not tried", "dim"))
        yield Line(f"{word:<11}{check.title}", style)
        yield Line(f"{'':<11}{check.detail}", "dim")
    counts = [
        (sum(check.verdict == each for check in result.checks), each) for each in ("passed", "failed", "not tried")
    ]
    yield Line()
    yield Line(f"{', '.join(f'{count} {each}' for count, each in counts if count)}, in {result.seconds:.0f} s", "bold")
