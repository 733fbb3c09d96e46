"""A report as JUnit XML: one test for each check of each case, failing exactly where the run does."""

import re
from collections import Counter
from xml.etree import ElementTree

from opgauge.records import Accuracy, Check, Latency, Report
from opgauge.reporting.text import failing_findings
from opgauge.verdicts.speedups import claim_text

_NOT_XML = re.compile(r"[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")
_CHECKS: tuple[Check, ...] = ("accuracy", "latency")


def junit(report: Report) -> bytes:
    failing = {(each.kind, case): each for each in failing_findings(report) for case in each.cases}
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", name="opgauge", time=str(report.seconds))
    if report.verdict == "error":
        test = ElementTree.SubElement(suite, "testcase", classname="opgauge", name="run")
        _add(test, "error", report.reason.partition("\n")[0], report.reason)
    if report.claim:
        test = ElementTree.SubElement(suite, "testcase", classname="opgauge", name="min-speedup")
        if not report.claim.shown:
            _add(test, "failure", claim_text(report.claim))
    for result in report.cases:
        for check in _CHECKS:
            part: Accuracy | Latency | None = getattr(result, check)
            if part is None:
                continue
            names = {"classname": _text(f"{check}.{result.op}"), "name": _text(result.id)}
            test = ElementTree.SubElement(suite, "testcase", names)
            if finding := failing.get((check, result.id)):
                _add(test, "failure", part.reason or finding.summary, f"{finding.summary}\n{part.reason}")
            elif part.verdict in ("unjudged", "unsupported", "removed", "unsure", "failed", "regressed"):
                _add(test, "skipped", f"{part.verdict}: {getattr(part, 'known', None) or part.reason}")
    for each in report.coverage:
        for gap in (gap for gap in each.gaps if not gap.cases):  # the others are among the cases
            names = {"classname": _text(f"coverage.{each.op}"), "name": gap.part}
            _add(ElementTree.SubElement(suite, "testcase", names), "skipped", str(gap))
    outcomes = Counter(outcome.tag for test in suite for outcome in test)
    counts = {"tests": len(suite), "failures": outcomes["failure"], "errors": outcomes["error"]}
    root.attrib |= {name: str(count) for name, count in counts.items()}
    suite.attrib |= root.attrib | {"skipped": str(outcomes["skipped"])}
    ElementTree.indent(root)
    document: bytes = ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)
    return document + b"\n"


def _add(test: ElementTree.Element, outcome: str, message: str, detail: str = "") -> None:
    ElementTree.SubElement(test, outcome, message=_text(message)).text = _text(detail)


def _text(text: str) -> str:
    return _NOT_XML.sub("\ufffd", text)
