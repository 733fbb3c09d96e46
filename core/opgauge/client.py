"""The service's HTTP API, from Python."""

import io
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import IO, TYPE_CHECKING, Any, Literal
from urllib.parse import quote

from opgauge.api import protocol
from opgauge.api.connection import Refused, Unreachable, given
from opgauge.api.findings import Point
from opgauge.api.findings_client import FindingsClient
from opgauge.errors import OpgaugeError
from opgauge.records import Check, Report

if TYPE_CHECKING:
    import pandas as pd

    from opgauge.reporting.table import KernelTable

__all__ = ["Client", "Refused", "Unreachable"]

# How long `wait` and `log` bear with a service that is down, as during an upgrade.
OUTAGE_SECONDS = 300


class Client(FindingsClient):
    def create_project(
        self,
        name: str,
        repository: str,
        *,
        suite: str | Mapping[str, Any] | None = None,
        packages: Sequence[str] = (),
        public: bool = False,
    ) -> protocol.Project:
        body = {"name": name, "repository": repository, "suite": suite, "packages": list(packages), "public": public}
        return self._ask(protocol.Project, "POST", "/projects", json=body)

    def change_project(self, name: str, **changes: Any) -> protocol.Project:
        """Takes `repository`, `suite`, `packages`, `webhook_secret`, `forge` and `public`."""
        return self._ask(protocol.Project, "PATCH", f"/projects/{quote(name, safe='')}", json=changes)

    def rename_project(self, name: str, new_name: str) -> protocol.Project:
        return self._ask(protocol.Project, "PATCH", f"/projects/{quote(name, safe='')}", json={"name": new_name})

    def remove_project(self, name: str) -> None:
        """With all its runs, results, findings and history. It cannot be undone."""
        self._request("DELETE", f"/projects/{quote(name, safe='')}")

    def projects(self) -> Iterator[protocol.Project]:
        return self._list(protocol.Page[protocol.Project], "/projects")

    def submit(
        self,
        project: str,
        head: str,
        base: str | None = None,
        *,
        hardware: str | Sequence[str] | None = None,
        checks: Sequence[Check] | None = None,
        priority: protocol.Priority = "push",
        shards: int | None = None,
        idempotency_key: str | None = None,
    ) -> protocol.Run:
        body = {"project": project, "head": head, "base": base, "hardware": hardware, "checks": checks}
        body |= given({"priority": priority, "shards": shards})
        headers = given({"Idempotency-Key": idempotency_key})
        return self._ask(protocol.Run, "POST", "/runs", json=body, headers=headers)

    def run(self, run_id: int, *, wait: float = 0) -> protocol.Run:
        """The run as it is now, or as soon as it ends within `wait` seconds."""
        return self._ask(protocol.Run, "GET", f"/runs/{run_id}", params={"wait": wait})

    def runs(self, project: str | None = None) -> Iterator[protocol.Run]:
        return self._list(protocol.Page[protocol.Run], "/runs", project=project)

    def wait(self, run_id: int, *, timeout: float | None = None) -> protocol.Run:
        """The run once it has ended. Outlasts a restart of the service."""
        started = last_answer = time.monotonic()
        while True:
            left = float("inf") if timeout is None else max(0, started + timeout - time.monotonic())
            try:
                run = self.run(run_id, wait=min(left, protocol.MAX_WAIT_SECONDS))
            except Unreachable:
                if left == 0 or time.monotonic() - last_answer > OUTAGE_SECONDS:
                    raise
                time.sleep(min(left, 1))
                continue
            if run.status not in protocol.OPEN_STATUSES:
                return run
            if left == 0:
                raise OpgaugeError(f"run {run_id} is still {run.status} after {timeout:g} s: {run.url}")
            last_answer = time.monotonic()

    def cancel(self, run_id: int) -> protocol.Run:
        return self._ask(protocol.Run, "POST", f"/runs/{run_id}/cancel")

    def retry(self, run_id: int) -> protocol.Run:
        """A new run that asks what this one did."""
        return self._ask(protocol.Run, "POST", f"/runs/{run_id}/retry")

    def remove_import(self, run_id: int) -> None:
        """Takes another tool's results out of the history again."""
        self._request("DELETE", f"/runs/{run_id}")

    def jobs(self, run_id: int) -> Iterator[protocol.Attempt]:
        return self._list(protocol.Page[protocol.Attempt], f"/runs/{run_id}/jobs")

    def log(self, run_id: int, *, follow: bool = False) -> Iterator[protocol.LogPiece]:
        """What the run's workers have logged so far or, with `follow`, until it ends."""
        cursor: str | None = "0"
        last_answer = time.monotonic()
        while cursor is not None:
            parameters = {"cursor": cursor, "wait": protocol.MAX_WAIT_SECONDS if follow else 0}
            try:
                log = self._ask(protocol.Log, "GET", f"/runs/{run_id}/log", params=parameters)
            except Unreachable:
                if not follow or time.monotonic() - last_answer > OUTAGE_SECONDS:
                    raise
                time.sleep(1)
                continue
            yield from log.items
            cursor, last_answer = log.next if follow or log.items else None, time.monotonic()

    def export(
        self,
        file: IO[bytes],
        project: str,
        *,
        format: Literal["csv", "parquet"],
        run: int | None = None,
        op: str | None = None,
        case: str | None = None,
    ) -> None:
        """Writes a row for each result of the project's ended runs."""
        parameters = given({"project": project, "format": format, "run": run, "op": op, "case": case})
        self._download("/results", file, params=parameters)

    def results_frame(
        self, project: str, *, run: int | None = None, op: str | None = None, case: str | None = None
    ) -> "pd.DataFrame":
        import pandas as pd

        with io.BytesIO() as file:
            self.export(file, project, format="parquet", run=run, op=op, case=case)
            return pd.read_parquet(io.BytesIO(file.getvalue()))

    def runs_frame(self, project: str | None = None) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame([run.model_dump() for run in self.runs(project)], columns=list(protocol.Run.model_fields))

    def history_frame(
        self, project: str, case: str, *, hardware: str | None = None, limit: int | None = None
    ) -> "pd.DataFrame":
        """A row for each commit and kind of hardware, oldest first."""
        import pandas as pd

        rows = [
            {"fingerprint": series.fingerprint, "hardware": series.hardware, **point.model_dump()}
            for series in self.history(project, case, hardware=hardware, limit=limit)
            for point in series.points
        ]
        return pd.DataFrame(rows, columns=["fingerprint", "hardware", *Point.model_fields])

    def report(self, run_id: int, *, hardware: str | None = None) -> Report:
        return self._ask(Report, "GET", f"/runs/{run_id}/report", params=given({"hardware": hardware}))

    def tables(self, run_id: int, *, hardware: str | None = None) -> "list[KernelTable]":
        """One for each changed kernel: its listed calls before and after."""
        from opgauge.reporting.table import tables_of

        return tables_of(self.report(run_id, hardware=hardware))

    def table_frame(self, run_id: int, *, hardware: str | None = None) -> "pd.DataFrame":
        """The rows and columns of `--csv`."""
        import pandas as pd

        from opgauge.reporting.table import record_keys, records_of

        tables = self.tables(run_id, hardware=hardware)
        return pd.DataFrame(records_of(tables), columns=record_keys(tables))

    def evidence(self, run_id: int, case: str, *, hardware: str | None = None) -> dict[str, Any]:
        parameters = given({"case": case, "hardware": hardware})
        return dict(self._request("GET", f"/runs/{run_id}/evidence", params=parameters).json())

    def hardware(self) -> Iterator[protocol.Worker]:
        return self._list(protocol.Page[protocol.Worker], "/hardware")

    def change_worker(self, name: str, action: Literal["drain", "resume", "revoke"]) -> protocol.Worker:
        return self._ask(protocol.Worker, "POST", f"/hardware/{quote(name, safe='')}/{action}")

    def create_token(self, name: str, scopes: Sequence[protocol.Scope]) -> protocol.IssuedToken:
        return self._ask(protocol.IssuedToken, "POST", "/tokens", json={"name": name, "scopes": list(scopes)})

    def tokens(self) -> Iterator[protocol.Token]:
        return self._list(protocol.Page[protocol.Token], "/tokens")

    def revoke_token(self, token_id: int) -> None:
        self._request("DELETE", f"/tokens/{token_id}")
