"""What `pytest --opgauge` prints at its end, and the report that it can write."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from opgauge.records import Report
from opgauge.units import counted, format_share, format_ulp
from opgauge.verdicts.findings import group_findings
from opgauge.verdicts.judging import case_result, judge
from opgauge.verdicts.overall import overall
from opgauge.verdicts.scores import whole
from opgauge_runner.probe.backends import triton_interpreter
from opgauge_runner.probe.testing.patching import Patcher
from opgauge_runner.probe.testing.records import RecordedTest
from opgauge_runner.pytest_plugin.cases import ZEROS_PASS, cases_of, recording_notes
from opgauge_runner.pytest_plugin.trials import Ran, Trials, pasted

_LISTED = 10


class Summary:
    def __init__(self, config: pytest.Config, patcher: Patcher) -> None:
        self._patcher = patcher
        self.tests: dict[str, RecordedTest] = {}
        self.searches: list[tuple[Trials, Ran | None]] = []  # each with the row that is wrong
        given = config.known_args_namespace.opgauge_report
        self._file = Path(given).absolute() if given else None
        if self._file and (self._file.is_dir() or not self._file.parent.is_dir()):
            raise pytest.UsageError(f"cannot write the report to {given}: give a file in a folder that exists")

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if hasattr(report, "opgauge"):
            test = RecordedTest.decoded(report.opgauge)
            self.tests[test.id] = test

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._file and not hasattr(session.config, "workerinput"):
            self._file.write_text(self._report(session.config).model_dump_json(), encoding="utf-8")

    def pytest_terminal_summary(self, terminalreporter: Any, config: pytest.Config) -> None:
        terminalreporter.section("opgauge")
        for line in _lines(self._report(config), most=None if config.option.verbose > 0 else _LISTED):
            terminalreporter.line(line)
        for trials, wrong in self.searches:
            for line in _search_lines(trials, wrong):
                terminalreporter.line(line, red=bool(wrong))
        if triton_interpreter.is_running():
            terminalreporter.line(f"No GPU ran: the kernels ran in {triton_interpreter.NAME}.")

    def _report(self, config: pytest.Config) -> Report:
        cases = [(case.info, case.scores) for test in self.tests.values() for case in cases_of(None, test)]
        found = (case for trials, wrong in self.searches if wrong for case in trials.cases(wrong))
        cases += [(case.info._replace(is_searched=True), case.scores) for case in found]
        results = [
            case_result(case, judge(case, [whole(scores)], compared=False, known=case.known), None)
            for case, scores in cases
        ]
        findings = group_findings(results, {case.id: case for case, _ in cases})
        verdict, reason = overall(results, findings, [], "negligible", compared=False)
        # The controller of pytest-xdist imports no test, so it cannot know what they have.
        missing = [] if config.pluginmanager.has_plugin("dsession") else sorted(self._patcher.missing)
        notes = list(recording_notes(self.tests, missing))
        seed = config.option.opgauge_seed
        return Report(verdict=verdict, reason=reason, notes=notes, findings=findings, seed=seed, cases=results)


def _search_lines(trials: Trials, wrong: Ran | None) -> Iterator[str]:
    name = trials.rows[0].function
    if wrong is None or wrong.head is None:
        unjudged = trials.why_unjudged()
        remarks = [*trials.gaps, unjudged.reason] if unjudged else trials.gaps
        if trials.searched or remarks:
            yield "; ".join([f"{name}: {counted(trials.searched, 'further row')} passed", *remarks])
        return
    yield f"FAILED {name}: {wrong.head.damage[1] if wrong.head.damage else wrong.head.detail}"
    yield from (f"    {line}" for line in pasted(wrong.row))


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
