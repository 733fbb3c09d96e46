"""Findings, history and deliveries, from Python. `opgauge.client.Client` has all of these."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any
from urllib.parse import quote

from opgauge.api import findings as bodies
from opgauge.api.connection import Connection, given
from opgauge.api.protocol import Page, Run
from opgauge.records import Check


class FindingsClient(Connection):
    def findings(
        self, project: str | None = None, *, state: bodies.FindingState | None = None, pull_request: int | None = None
    ) -> Iterator[bodies.TrackedFinding]:
        number = None if pull_request is None else str(pull_request)
        return self._list(Page[bodies.TrackedFinding], "/findings", project=project, state=state, pull_request=number)

    def finding(self, finding_id: int) -> bodies.FindingDetail:
        return self._ask(bodies.FindingDetail, "GET", f"/findings/{finding_id}")

    def accept(self, finding_id: int, note: str) -> bodies.TrackedFinding:
        return self._ask(bodies.TrackedFinding, "POST", f"/findings/{finding_id}/accept", json={"note": note})

    def reopen(self, finding_id: int) -> bodies.TrackedFinding:
        return self._ask(bodies.TrackedFinding, "POST", f"/findings/{finding_id}/reopen")

    def mute(
        self,
        project: str,
        until: datetime | str | None,
        *,
        ids: Sequence[int] | None = None,
        op: str | None = None,
        kind: Check | None = None,
    ) -> list[bodies.TrackedFinding]:
        """All of the project's open findings that match. `until=None` unmutes them."""
        body = {"project": project, "until": until and str(until), "ids": ids, "op": op, "kind": kind}
        return self._ask(Page[bodies.TrackedFinding], "POST", "/findings/mute", json=body).items

    def history(
        self, project: str, case: str, *, hardware: str | None = None, limit: int | None = None
    ) -> list[bodies.CaseHistory]:
        query = given({"case": case, "hardware": hardware, "limit": limit})
        return self._ask(Page[bodies.CaseHistory], "GET", _of(project, "history"), params=query).items

    def health(self, project: str) -> bodies.Health:
        return self._ask(bodies.Health, "GET", _of(project, "health"))

    def backfill(self, project: str, commits: Sequence[str], *, hardware: Sequence[str] = ()) -> list[Run]:
        body = {"commits": list(commits), "hardware": list(hardware)}
        return self._ask(Page[Run], "POST", _of(project, "backfill"), json=body).items

    def automate(self, project: str, **changes: Any) -> bodies.Automation:
        """Changes the settings that are given, and returns them all."""
        return self._ask(bodies.Automation, "PATCH", _of(project, "automation"), json=changes)

    def deliveries(self, project: str | None = None) -> Iterator[bodies.WebhookDelivery]:
        return self._list(Page[bodies.WebhookDelivery], "/deliveries", project=project)

    def approvals(self, project: str | None = None, *, declined: bool = False) -> Iterator[bodies.Approval]:
        """The forks that wait, or those that were declined and can still be approved."""
        return self._list(Page[bodies.Approval], "/approvals", project=project, state="declined" if declined else None)

    def approve(self, approval_id: int) -> bodies.Approval:
        return self._ask(bodies.Approval, "POST", f"/approvals/{approval_id}/approve")

    def decline(self, approval_id: int) -> bodies.Approval:
        return self._ask(bodies.Approval, "POST", f"/approvals/{approval_id}/decline")


def _of(project: str, resource: str) -> str:
    return f"/projects/{quote(project, safe='')}/{resource}"
