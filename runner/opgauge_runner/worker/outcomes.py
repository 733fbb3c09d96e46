"""How a job can end for its worker."""

from dataclasses import dataclass

from opgauge.api.jobs import Artifacts
from opgauge.api.protocol import Trouble, without_credentials
from opgauge.records import Evidence, Report


@dataclass(frozen=True)
class Measured:
    report: Report
    evidence: Evidence
    artifacts: Artifacts | None = None


@dataclass(frozen=True)
class TooLarge:
    shards: int


@dataclass(frozen=True)
class HandedBack:
    """Nothing can be said of the commit, so another attempt is due."""

    reason: str
    trouble: Trouble | None = None  # where the machine is in no state for more


Outcome = Measured | TooLarge | HandedBack


def error_report(reason: str) -> Report:
    return Report(verdict="error", reason=sendable(reason))


def sendable(text: str) -> str:
    return without_credentials(text).encode(errors="replace").decode().replace("\0", "\ufffd")
