"""What `pytest --opgauge` prints at its end, and the report that it can write."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from opgauge.errors import OpgaugeError
from opgauge.records import Report
from opgauge.suite.reading import SUITE_NAME, read_suite
from opgauge.units import counted, format_share, format_ulp
from opgauge.verdicts.findings import group_findings
from opgauge.verdicts.judging import case_result, judge
from opgauge.verdicts.overall import overall
from opgauge.verdicts.scores import whole
from opgauge_runner.pytest_plugin.cases import ZEROS_PASS, cases_of, recording_notes
from opgauge_runner.pytest_plugin.journal import RecordedTest
from opgauge_runner.pytest_plugin.patching import Patcher

_LISTED = 10


def assertions_in_suite(root: Path) -> list[str]:
    try:
        settings = read_suite(root / SUITE_NAME).suite.pytest if (root / SUITE_NAME).exists() else None
    except OpgaugeError as error:
        raise pytest.UsageError(str(error)) from None
    return settings.assertions if settings else []


class Summary:
    def __init__(self, config: pytest.Config, patcher: Patcher) -> None:
        self._patcher = patcher
        self._tests: dict[str, RecordedTest] = {}
        given = config.known_args_namespace.opgauge_report
        self._file = Path(given).absolute() if given else None
        if self._file and (self._file.is_dir() or not self._file.parent.is_dir()):
            raise pytest.UsageError(f"cannot write the report to {given}: give a file in a folder that exists")

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if hasattr(report, "opgauge"):
            test = RecordedTest.decoded(report.opgauge)
            self._tests[test.id] = test

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._file and not hasattr(session.config, "workerinput"):
            self._file.write_text(self._report(session.config).model_dump_json(), encoding="utf-8")

    def pytest_terminal_summary(self, terminalreporter: Any, config: pytest.Config) -> None:
        terminalreporter.section("opgauge")
        for line in _lines(self._report(config), most=None if config.option.verbose > 0 else _LISTED):
            terminalreporter.line(line)

    def _report(self, config: pytest.Config) -> Report:
        cases = [(case.info, case.scores) for test in self._tests.values() for case in cases_of(None, test)]
        results = [
            case_result(case, judge(case, [whole(scores)], compared=False, known=case.known), None)
            for case, scores in cases
        ]
        findings = group_findings(results, {case.id: case for case, _ in cases})
        verdict, reason = overall(results, findings, [], "negligible", compared=False)
        # The controller of pytest-xdist imports no test, so it cannot know what they have.
        missing = [] if config.pluginmanager.has_plugin("dsession") else sorted(self._patcher.missing)
        notes = list(recording_notes(self._tests, missing))
        seed = config.option.opgauge_seed
        return Report(verdict=verdict, reason=reason, notes=notes, findings=findings, seed=seed, cases=results)


def _lines(report: Report, most: int | None) -> Iterator[str]:
    scores = [
        (result.id, head)
        for result in report.cases
        if result.accuracy and (head := result.accuracy.head) and head.max_error is not None
    ]
    yield f"{counted(len(scores), 'assertion')} recorded"
    if scores:
        yield f"{'tolerance used':>14}  {'error':>11}  case"
    for name, score in sorted(scores, key=lambda each: -(each[1].tolerance_share or 0))[:most]:
        share = "unknown" if score.tolerance_share is None else format_share(score.tolerance_share)
        yield f"{share:>14}  {format_ulp(score.max_error or 0):>11}  {name}"
    if most and len(scores) > most:
        yield f"and {len(scores) - most:,} more; -v lists them all"
    blind = [result.id for result in report.cases if result.accuracy and result.accuracy.reason == ZEROS_PASS]
    yield from (f"Warning: {name}: {ZEROS_PASS}" for name in (blind if most is None else ()))
    yield from (f"Warning: {note}" for note in report.notes)
