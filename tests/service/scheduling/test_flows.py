"""A run ends, once, whatever becomes of workers and of the service."""

import sqlite3
import threading
from contextlib import closing

import pytest

from opgauge.api.protocol import NewRun
from opgauge.client import Refused
from opgauge.records import Report
from opgauge_service.store import jobs, runs, tokens, workers
from opgauge_service.store.database import Database, database_url
from service.samples import Client, claimed, eventually, regressed_report


def submitted(client):
    return client.submit(client.create_project("kernels", "/srv/kernels").name, "topic", "main")


def test_a_silent_worker_loses_its_job_and_its_late_result_does_not_count(serve):
    with serve(lease=1.5) as client:
        run = submitted(client)
        first, second = claimed(client, "silent"), claimed(client, "next")
        assert (second.run, second.attempt) == (run.id, 2)
        with pytest.raises(Refused, match="lease ran out"):
            client.deliver(first, Report(verdict="passed"), {})
        client.deliver(second, regressed_report(), {})
        assert client.wait(run.id, timeout=60).verdict == "regressed"


def test_a_job_fails_after_losing_three_workers(serve):
    with serve(lease=0.2) as client:
        run = submitted(client)
        assert [claimed(client, name).attempt for name in "abc"] == [1, 2, 3]
        run = client.wait(run.id, timeout=60)
        assert (run.status, run.verdict) == ("failed", "error")
        assert "3 times, and may be the cause (a: it went silent; b: it went silent; c: " in run.message
        assert client.report(run.id) == Report(verdict="error", reason=run.message)
        assert client.claim("a") is None


def test_a_job_that_never_ends_is_taken_away(serve, monkeypatch):
    monkeypatch.setenv("OPGAUGE_JOB_SECONDS", "0.1")
    with serve(lease=5) as client:
        run = submitted(client)
        claimed(client)
        assert claimed(client).attempt == 2
        assert "took over 0.1 s" in list(client.jobs(run.id))[-1].note


def test_a_job_that_is_handed_back_loses_no_attempt(serve):
    with serve() as client:
        run = submitted(client)
        for _ in range(4):
            client.release(claimed(client))
        client.deliver(claimed(client), regressed_report(), {})
        assert client.wait(run.id, timeout=60).status == "finished"


def test_a_restart_keeps_queued_runs_and_open_leases(serve, tmp_path):
    with serve() as client:
        running = submitted(client)
        job = claimed(client)
        queued = client.submit("kernels", "other")
    with closing(sqlite3.connect(tmp_path / "opgauge.sqlite3")) as database, database:
        # As after a long time down.
        database.execute("UPDATE jobs SET lease_expires_at = '2000-01-01 00:00:00.000000' WHERE state = 'leased'")
    with serve() as client:
        client.deliver(claimed(client), Report(verdict="passed"), {})
        assert client.wait(queued.id, timeout=60).verdict == "passed"  # so the flows are running again
        client.deliver(job, regressed_report(), {})
        assert client.wait(running.id, timeout=60).verdict == "regressed"


def test_a_run_whose_flow_never_started_is_picked_up(serve, tmp_path):
    with serve() as client:
        client.create_project("kernels", "/srv/kernels")
    database = Database(database_url(None, file=tmp_path / "opgauge.sqlite3"))
    with database.writing() as session:
        run = runs.create(session, NewRun(project="kernels", head="topic"), idempotency_key=None)
    database.engine.dispose()
    with serve() as client:
        assert claimed(client).run == run.id


def test_the_flows_of_a_replica_that_never_returns_are_adopted(serve, tmp_path):
    with serve() as client:
        run = submitted(client)
        job = claimed(client)
    (tmp_path / "replica").write_text("another")
    with serve(lease=0.5) as client:
        client.deliver(job, regressed_report(), {})
        assert client.wait(run.id, timeout=60).verdict == "regressed"


def test_the_death_of_the_service_is_no_loss_for_its_own_workers_job(serve, tmp_path):
    with serve() as client:
        run = submitted(client)
        database = Database(database_url(None, file=tmp_path / "opgauge.sqlite3"))
    for attempt in (1, 2):
        with serve() as client:
            with database.writing() as session:
                role = workers.OWN_WORKER + (tmp_path / "replica").read_text()
                _, secret = tokens.issue(session, "own", ["worker"], role=role)
            with Client(client.url, secret) as own:
                assert claimed(own).attempt == attempt
            states = [job.state for job in client.jobs(run.id)]
    database.engine.dispose()
    assert states == ["leased", "released"]


def test_a_step_that_keeps_failing_lets_the_service_stop_and_goes_on_after(serve, monkeypatch):
    tries = []
    with monkeypatch.context() as patch, serve() as client:
        patch.setattr(jobs, "offer", lambda *arguments: tries.append(threading.current_thread()) or 1 / 0)
        run = submitted(client)
        eventually(lambda: tries)
    tries[0].join(30)
    assert not tries[0].is_alive()
    with serve() as client:
        assert claimed(client).run == run.id
