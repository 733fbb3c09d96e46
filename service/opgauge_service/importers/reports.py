"""Another tool's results as a report."""

import hashlib
import json
import re

from opgauge.records import CaseResult, Hardware, Latency, Report, Revision, Timing
from opgauge_service.errors import Invalid
from opgauge_service.importers.results import ImportedResults, family_of

_HASH = re.compile(r"[0-9a-f]{4,64}")


def commit_of(given: str | None, results: ImportedResults) -> str:
    own, given = (results.commit or "").lower(), (given or "").strip().lower()
    sha = own if own.startswith(given) else given
    if not sha:
        raise Invalid("the file does not name its commit, so give one")
    if not _HASH.fullmatch(sha):
        raise Invalid(f"{sha[:100]!r} is not the hash of a commit")
    if _HASH.fullmatch(own) and not sha.startswith(own):
        raise Invalid(f"the file was measured at {own[:12]}, not at {sha[:12]}; give no commit to store it there")
    return sha


def report_of(results: ImportedResults, sha: str, machine: str, *, named: bool) -> Report:
    if not all(text.isprintable() for text in (machine, *results.software, *results.software.values())):
        raise Invalid("the names of the machine and its software must be printable text")
    fingerprint = f"imported-{_digest([machine, None if named else results.cores])[:16]}"
    cases = [
        CaseResult(
            id=name, op=family_of(name), dtype="", latency=Latency(verdict="measured", head=_timing(results, name))
        )
        for name in results.seconds
    ]
    return Report(
        verdict="passed",
        notes=[f"Imported from {results.tool}.", *results.remarks],
        head=Revision(name=sha, commit=sha, software=results.software),
        hardware=Hardware(fingerprint=fingerprint, cpu=machine, cores=results.cores or 0),
        cases=cases,
    )


def key_of(results: ImportedResults, fingerprint: str, sha: str) -> str:
    """Of what was read, so that the same results saved in another way are still the same."""
    return _digest([sha, fingerprint, results.seconds])


def _timing(results: ImportedResults, name: str) -> Timing:
    version = results.versions.get(name)
    return Timing(seconds=results.seconds[name], details={"version": version} if version else {})


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
