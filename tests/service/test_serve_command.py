"""`opgauge serve` as a process, with its own worker."""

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
        (worker,) = psutil.Process(process.pid).children()
        assert worker.environ()["OPGAUGE_TOKEN"] != TOKEN
        process.send_signal(number)
        assert process.wait(60) == status
        assert eventually(lambda: has_ended(worker))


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
