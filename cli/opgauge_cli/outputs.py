"""The files that a local run writes beside its report, and what it tells GitHub Actions."""

import gzip
import json
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from opgauge.errors import OpgaugeError
from opgauge.names import harmless

if TYPE_CHECKING:
    from opgauge.records import Evidence, Report

_COMMENT_BYTES = 65_000  # so that the file can be posted as a comment on any forge
_SUMMARY_BYTES = 1 << 20  # GitHub drops a step's whole summary above this
_ANNOTATIONS = 10  # GitHub shows no more of one level


@dataclass(frozen=True)
class Outputs:
    evidence: Path | None = None
    markdown: Path | None = None
    junit: Path | None = None
    html: Path | None = None
    csv: Path | None = None

    @property
    def show_reproducers(self) -> bool:
        return bool(self.markdown or self.html or _job_summary())

    def check(self) -> None:
        """Before the measuring, which may take an hour."""
        for name, path in vars(self).items():
            if path and (path.is_dir() or not path.parent.is_dir()):
                raise OpgaugeError(f"--{name}: cannot write {path}; give a file in a folder that exists")

    def write(self, report: "Report", evidence: "Evidence", reproducers: Mapping[str, str]) -> None:
        from opgauge.reporting.junit import junit
        from opgauge.reporting.markdown import HardwareSection, headline, markdown

        sections, title = [HardwareSection.of(report, reproducers)], headline(report.verdict, len(report.findings))
        if self.evidence:
            _write(self.evidence, gzip.compress(json.dumps(evidence).encode()))
        if self.markdown:
            _write(self.markdown, markdown(sections, title, most_bytes=_COMMENT_BYTES).encode())
        if self.junit:
            _write(self.junit, junit(report))
        self.write_table(report)
        if self.html:
            from opgauge_dashboards.report_file import report_html

            _write(self.html, report_html(report, evidence, reproducers).encode(errors="replace"))
        if summary := _job_summary():
            room = _SUMMARY_BYTES - (summary.stat().st_size if summary.exists() else 0) - 1
            _write(summary, b"\n" + markdown(sections, title, most_bytes=room).encode(), mode="ab")
        if os.environ.get("GITHUB_ACTIONS") == "true":
            _annotate(report)

    def write_table(self, report: "Report") -> None:
        from opgauge.reporting.table import tables_of
        from opgauge.reporting.table_text import table_csv

        if self.csv:
            _write(self.csv, table_csv(tables_of(report)).encode(errors="replace"))


def _job_summary() -> Path | None:
    return Path(name) if (name := os.environ.get("GITHUB_STEP_SUMMARY")) else None


def _write(path: Path, content: bytes, mode: str = "wb") -> None:
    try:
        with path.open(mode) as file:
            file.write(content)
    except OSError as error:
        raise OpgaugeError(f"cannot write {path}: {error.strerror}") from None


def _annotate(report: "Report") -> None:
    from opgauge.reporting.changes import line_ranges
    from opgauge.reporting.text import failing_findings

    for finding in failing_findings(report)[:_ANNOTATIONS]:
        print(f"::error title=opgauge {finding.kind}::{_escaped(finding.summary)}", file=sys.stderr)
    places = [(change.file, *each) for change in report.changes for each in line_ranges(change.not_run)]
    for file, first, last in places[:_ANNOTATIONS]:
        name = _escaped(file).replace(":", "%3A").replace(",", "%2C")
        message = "No case ran this changed code, or took each of its branches."
        print(f"::warning file={name},line={first},endLine={last},title=opgauge::{message}", file=sys.stderr)


def _escaped(text: str) -> str:
    return harmless(text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A"))
