"""What release 0.1.0 stored opens whole, and the work that it left in flight gets done."""

import json
import re
import sqlite3
from contextlib import closing

import httpx
import psycopg
import pytest
import sqlalchemy as sa

from opgauge.client import Client
from opgauge.records import Report
from opgauge_cli.serving import running_service
from opgauge_dashboards.report_file import report_html
from opgauge_runner.hardware import describe_hardware
from released import library, surface
from released.library import STORED_FINGERPRINT, STORED_PATH, TOKEN, lost, stored
from service.conftest import either_database, postgres, postgres_server  # noqa: F401
from service.samples import eventually

FLOW_STEPS = {"run": {"begin", "offer", "await_any", "conclude"}, "chore": {"do_chore"}}


def test_a_report_opens_whole():
    text = stored("report.json")
    report = Report.model_validate_json(text)
    assert lost(json.loads(text), report.model_dump(mode="json")) == []
    page = report_html(report, {}, {})
    assert report.findings and all(finding.cases[0] in page for finding in report.findings)


class Restored:
    """The released service's data, as if it had run on this machine."""

    def __init__(self, folder, postgres_url):
        self.data, self.repository = folder / "data", folder / "kernels"
        self.commits = library.build(self.repository)
        self.data.mkdir()
        (self.data / "replica").write_text("0badcafe")
        if postgres_url:
            with psycopg.connect(postgres_url) as connection:
                connection.execute(self.read("postgresql.sql"))
            self.urls = [sa.make_url(postgres_url).set(drivername="postgresql+psycopg")] * 2
        else:
            files = [self.data / "opgauge.sqlite3", self.data / "flows.sqlite3"]
            for file in files:
                with closing(sqlite3.connect(file)) as connection:
                    connection.executescript(self.read(f"{file.name}.sql"))
            self.urls = [f"sqlite:///{file}" for file in files]
        self.flow_schema = "dbos." if postgres_url else ""
        self.replies = json.loads(self.read("postgresql-replies.json" if postgres_url else "sqlite-replies.json"))

    def read(self, name):
        text = stored(name).replace(STORED_PATH, str(self.repository))
        return text.replace(STORED_FINGERPRINT, describe_hardware().fingerprint)

    def row_counts(self):
        """By table and column."""
        with sa.create_engine(self.urls[0], poolclass=sa.NullPool).connect() as connection:
            tables = sa.MetaData()
            tables.reflect(connection)
            return {
                f"{table.name}.{column.name}": connection.scalar(sa.select(sa.func.count()).select_from(table))
                for table in tables.tables.values()
                for column in table.c
            }

    def flow_steps(self):
        """By the id of each flow: its name, its status and its steps' names."""
        query = (
            f"SELECT workflow_uuid, name, status, function_name FROM {self.flow_schema}workflow_status"
            f" LEFT JOIN {self.flow_schema}operation_outputs USING (workflow_uuid)"
        )
        flows = {}
        with sa.create_engine(self.urls[1], poolclass=sa.NullPool).connect() as connection:
            for flow, name, status, step in connection.execute(sa.text(query)):
                flows.setdefault(flow, (name, status, set()))[2].add(step)
        return flows


@pytest.fixture
def restored(tmp_path, either_database, monkeypatch):  # noqa: F811
    monkeypatch.delenv("OPGAUGE_PUBLIC_URL", raising=False)
    return Restored(tmp_path, either_database)


def test_a_database_opens_whole_with_the_same_routes(restored):
    before = restored.row_counts()
    with (
        running_service(data=restored.data, token=None, local_worker=False) as service,
        httpx.Client(base_url=service.url, headers={"Authorization": f"Bearer {TOKEN}"}, trust_env=False) as http,
    ):
        after = restored.row_counts()
        assert {column for column, count in before.items() if after.get(column, -1) < count} == set()
        for path, expected in restored.replies.items():
            reply = json.loads(http.get(f"/api/v1{path}").text.replace(service.url, "http://127.0.0.1:8000"))
            changed = [
                each for each in lost(expected, reply, path) if not re.search(r"\.(waiting|last_used\w*):", each)
            ]
            assert changed == []
        assert set(stored("routes.txt").splitlines()) - set(surface.routes(http.get("/openapi.json").json())) == set()

        pages = ["/", "/runs/1", "/runs/5", "/runs/8", "/findings/3", "/hardware", "/settings"]
        pages += [
            f"/projects/kernels{page}" for page in ("", "/runs", "/findings", "/history?op=exp", "/matrix", "/settings")
        ]
        assert {page: status for page in pages if (status := http.get(page).status_code) != 200} == {}


def test_a_queued_run_and_a_bisection_are_finished(restored):
    in_flight = [flow for flow, (_, status, _) in restored.flow_steps().items() if status == "PENDING"]
    assert len(in_flight) == 2
    commits = restored.commits
    with running_service(data=restored.data, token=TOKEN) as service, Client(service.url, TOKEN) as client:
        assert client.wait(8, timeout=240).verdict == "passed"
        assert client.wait(7, timeout=240).status == "finished"
        eventually(lambda: not client.finding(3).bisecting, pause=0.2)
        assert [(each.op, each.state, each.culprit) for each in client.findings("kernels")] == [
            ("exp", "open", commits[5]),
            ("sin", "accepted", commits[3]),
            ("tanh", "fixed", commits[1]),
        ]
        eventually(lambda: all(restored.flow_steps()[flow][1] == "SUCCESS" for flow in in_flight), pause=0.2)
    flows = restored.flow_steps()
    assert all(flows[flow][2] >= FLOW_STEPS["run"] for flow in in_flight)
    assert set().union(*(steps for name, _, steps in flows.values() if name == "chore")) >= FLOW_STEPS["chore"]
