"""`opgauge serve` as a process, with its own worker."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager

import psutil
import pytest

from service.samples import TOKEN, Client, claimed, eventually, regressed_report

OPGAUGE = [sys.executable, "-m", "opgauge_cli"]


@contextmanager
def serving(data, *options):
    command = [*OPGAUGE, "serve", "--port", "0", "--data", data, *options]
    with subprocess.Popen(command, env=os.environ | {"OPGAUGE_TOKEN": TOKEN}, stdout=subprocess.PIPE) as process:
        try:
            with Client(re.search(r"http://\S+", process.stdout.readline().decode())[0], TOKEN) as client:
                yield process, client
        finally:
            process.kill()


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 0), (signal.SIGKILL, -signal.SIGKILL)])
def test_the_local_worker_takes_jobs_and_ends_with_the_service(tmp_path, number, status):
    with serving(tmp_path) as (process, client):
        client.create_project("kernels", str(tmp_path / "absent"))
        submit = [*OPGAUGE, "submit", "--url", client.url, "--project", "kernels", "--head", "main", "--wait", "--json"]
        submitted = subprocess.run(submit, env=os.environ | {"OPGAUGE_TOKEN": TOKEN}, capture_output=True, timeout=120)
        assert submitted.returncode == 2
        assert b'"error"' in submitted.stdout
        assert b"absent" in submitted.stdout
        assert [each.takes_forks for each in client.hardware()] == [False]
        descendants = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(number)
        assert process.wait(60) == status
        assert eventually(lambda: all(map(has_ended, descendants)))


def test_a_killed_service_loses_no_run(tmp_path):
    with serving(tmp_path, "--no-worker") as (_, client):
        run = client.submit(client.create_project("kernels", "/srv/kernels").name, "topic")
        job = claimed(client)
    with serving(tmp_path, "--no-worker") as (process, client):
        client.deliver(job, regressed_report(), {})
        assert client.wait(run.id, timeout=60).verdict == "regressed"
        client.submit("kernels", "left-waiting")
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0


def test_two_replicas_share_one_postgresql_and_outlive_each_other(tmp_path, postgres, monkeypatch):
    monkeypatch.setenv("OPGAUGE_DATABASE_URL", postgres)
    monkeypatch.setenv("OPGAUGE_LEASE_SECONDS", "3")
    with serving(tmp_path / "a", "--no-worker") as (first, one), serving(tmp_path / "b", "--no-worker") as (_, other):
        one.create_project("kernels", "/srv/kernels")
        runs = [one.submit("kernels", head) for head in ("a", "b")]
        other.deliver(claimed(other), regressed_report(), {})
        assert other.wait(runs[0].id, timeout=60).verdict == "regressed"
        first.kill()
        other.deliver(claimed(other), regressed_report(), {})
        assert other.wait(runs[1].id, timeout=120).verdict == "regressed"


def test_the_log_is_json_lines_with_no_secret(tmp_path, monkeypatch, capfd):
    for name, value in {"LOG_FORMAT": "json", "LOG_LEVEL": "debug", "WORKER_TOKEN": "hush-of-workers"}.items():
        monkeypatch.setenv(f"OPGAUGE_{name}", value)
    with serving(tmp_path, "--no-worker") as (process, client), Client(client.url, "hush-of-workers") as worker:
        run = client.submit(client.create_project("kernels", "/srv/kernels").name, "topic")
        worker.deliver(claimed(worker), regressed_report(), {})
        client.wait(run.id, timeout=60)
        process.terminate()
        process.wait(60)
    log = capfd.readouterr().err
    events = [json.loads(line) for line in log.splitlines()]
    assert {"message": "run ended", "run": run.id, "verdict": "regressed"}.items() <= next(
        event for event in events if "verdict" in event
    ).items()
    assert any(event.get("route", "").endswith("/runs") and event["status"] == 202 for event in events)
    assert {event["level"] for event in events} == {"debug", "info"}
    assert "hush" not in log
    assert TOKEN not in log
