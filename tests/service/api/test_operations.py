"""Metrics, exports and the administrator's commands."""

import csv
import io
import json
import shutil
from datetime import timedelta
from types import SimpleNamespace

import pandas as pd
import pytest
from prometheus_client.parser import text_string_to_metric_families
from typer.testing import CliRunner

from opgauge.api.jobs import Artifacts, Commit
from opgauge.client import Refused
from opgauge.records import Report
from opgauge_cli.main import app
from opgauge_service.api import monitoring
from opgauge_service.store.models import now
from service.samples import (
    ON_BOTH_DATABASES,
    TOKEN,
    Client,
    assert_problem,
    claimed,
    eventually,
    finished_run,
    regressed_report,
)


@pytest.fixture
def command(served):
    def run(*arguments):
        variables = {"OPGAUGE_URL": served.url, "OPGAUGE_TOKEN": TOKEN}
        return CliRunner().invoke(app, list(map(str, arguments)), env=variables, catch_exceptions=False).stdout

    return run


@ON_BOTH_DATABASES
def test_metrics_count_runs_workers_and_requests(client, browser, project):
    def read():
        text = browser.get("/metrics").text
        assert project not in text
        samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
        return {(sample.name, *sample.labels.values()): sample.value for sample in samples}

    before = read()
    finished_run(client, project, regressed_report())
    client.submit(project, "topic")
    eventually(lambda: read()["opgauge_jobs", "queued"] == 1)
    after = read()
    assert after["opgauge_runs", "finished"] == before["opgauge_runs", "finished"] + 1
    assert after["opgauge_workers", "idle"] >= 1
    assert after["opgauge_queue_wait_seconds",] > 0
    assert any(key[0] == "opgauge_request_seconds_count" and "202" in key for key in after)
    assert browser.get("/healthz").json() == {"status": "ok"}


@pytest.mark.parametrize("served", ["sqlite"], indirect=True)
def test_a_service_that_cannot_write_is_not_healthy(browser, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=4096))
        assert_problem(browser.get("/healthz"), 503, "disk is full")
    monkeypatch.setattr(monitoring, "now", lambda: now() + timedelta(minutes=3))  # with no write meanwhile
    assert_problem(browser.get("/healthz"), 503, "takes no writes")


@ON_BOTH_DATABASES
def test_results_come_as_a_frame(client, project):
    assert list(client.results_frame(project).columns[:2]) == ["run", "finished_at"]
    report = regressed_report()
    runs = [finished_run(client, project, report) for _ in range(2)]
    frame = client.results_frame(project)
    assert list(frame.case) == [case.id for case in report.cases] * 2
    assert frame.head_max_error[0] == report.cases[0].accuracy.head.max_error
    assert frame.finished_at[0] == runs[0].finished_at
    timed = client.results_frame(project, run=runs[1].id, op="exp").dropna(subset="ratio")
    assert timed[["run", "head_commit", "latency_verdict", "ratio"]].values.tolist() == [
        [runs[1].id, "b" * 40, "slower", 1.11]
    ]
    assert list(client.results_frame(project, case=report.cases[0].id).run) == [run.id for run in runs]
    assert list(client.runs_frame(project).verdict) == ["regressed", "regressed"]


def test_a_history_comes_as_a_frame(client, project):
    report = regressed_report()
    facts = {"parents": [], "subject": "", "author": "", "committed_at": "2026-01-01T00:00:00Z"}
    base, head = (Commit(sha=side.commit, position=n, **facts) for n, side in enumerate((report.base, report.head), 1))
    client.submit(project, "topic", "main")
    client.deliver(claimed(client), report, {}, Artifacts(base=base, commits=[head]))
    frame = client.history_frame(project, "exp/float32/2000x256/timed")
    assert frame[["commit", "seconds"]].values.tolist() == [[base.sha, 0.00041], [head.sha, 0.00046]]
    assert list(client.history_frame(project, "absent").columns) == list(frame.columns)


def test_a_csv_cell_is_never_a_formula_and_parquet_is_exact(client, project, command, tmp_path):
    names = ["=1+1", "+a", "-b", "@c", "\t=d", 'plain, "quoted"\nline']
    cases = [regressed_report().cases[0].model_copy(update={"id": name}) for name in names]
    finished_run(client, project, Report(verdict="passed", cases=cases))
    for name in ("results.csv", "results.parquet"):
        command("export", tmp_path / name, "--project", project)
    rows = list(csv.DictReader(io.StringIO((tmp_path / "results.csv").read_bytes().decode(), newline="")))
    assert [row["case"] for row in rows] == [f"'{name}" for name in names[:-1]] + names[-1:]
    assert float(rows[0]["head_max_error"]) == cases[0].accuracy.head.max_error
    assert list(pd.read_parquet(tmp_path / "results.parquet").case) == names
    with pytest.raises(Refused, match="no project"):
        command("export", tmp_path / "results.parquet", "--project", "absent")
    assert len(pd.read_parquet(tmp_path / "results.parquet")) == len(names)


def test_tokens_are_managed_from_the_command_line(served, command):
    secret = command("tokens", "create", "nightly", "--scope", "read").strip()
    (listed,) = [each for each in json.loads(command("tokens", "list", "--json")) if each["name"] == "nightly"]
    assert secret not in command("tokens", "list")
    with Client(served.url, secret) as reader:
        assert list(reader.hardware()) is not None
        command("tokens", "revoke", listed["id"])
        with pytest.raises(Refused, match="revoked"):
            list(reader.hardware())


def test_projects_runs_and_workers_are_managed_from_the_command_line(client, command, tmp_path):
    command("projects", "add", "typed", tmp_path, "--package", "numpy")
    command("projects", "change", "typed", "--public")
    assert [(each.public, each.packages) for each in client.projects() if each.name == "typed"] == [(True, ["numpy"])]
    run = json.loads(command("submit", "--project", "typed", "--head", "main", "--hardware", "lab", "--json"))["id"]
    assert "no worker named or labelled 'lab' is registered" in command("runs", "list", "--project", "typed")
    client.heartbeat(claimed(client, "lab"), None, "\x1b[31mwarning\x1b[0m\x07\n")
    assert command("runs", "log", run) == "warning\n"
    assert "draining" in command("hardware", "drain", "lab")
    assert ["lab", "draining"] in [line.split()[:2] for line in command("hardware", "list").splitlines()]
    assert "cancelled" in command("runs", "cancel", run)
    assert f"Run {run + 1} is queued" in command("runs", "retry", run)
    client.cancel(run + 1)
