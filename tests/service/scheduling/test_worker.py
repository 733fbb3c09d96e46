import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from opgauge.client import Unreachable
from opgauge.records import Report
from opgauge_runner.worker import work
from opgauge_runner.worker.outcomes import Measured, error_report
from service.samples import TOKEN, Client, claimed, eventually, registration, regressed_report


def submitted(client):
    return client.submit(client.create_project("kernels", "/srv/kernels").name, "topic", "main")


class Scripted:
    """Stands in for the job process."""

    def __init__(self, measure):
        self.measure = lambda lease: Measured(*measure(lease.job, lease.progress))

    def rest(self):
        pass


def work_once(client, measure):
    work(client, registration(), Scripted(measure), once=True)


def test_heartbeats_keep_a_job_that_outlasts_its_lease(serve):
    def measure(job, progress):
        progress("building", 1, 2)
        eventually(lambda: client.run(job.run).progress)
        assert client.claim("bench", wait=3) is None  # a lease that ran out would be offered again
        return regressed_report(), {"pow/int8/9/timed": {"samples": [1.0]}}, None

    with serve(lease=2) as client:
        run = submitted(client)
        work_once(client, measure)
        assert client.wait(run.id, timeout=60).verdict == "regressed"
        assert client.evidence(run.id, "pow/int8/9/timed") == {"samples": [1.0]}


def test_a_job_that_cannot_be_judged_fails_its_run_and_spares_the_worker(serve):
    outcomes = {
        "cannot clone https://***@git.example/a": error_report("cannot clone https://ci:hush@git.example/a"),
        "the build failed: \ufffd?": error_report("the build failed: \0\udcff"),
        "2 times": Report(verdict="passed", cases=regressed_report().cases[:1] * 2),
    }

    def measure(job, progress):
        return list(outcomes.values())[int(job.head)], {}

    with serve() as client:
        client.create_project("kernels", "/srv/kernels")
        for number, saying in enumerate(outcomes):
            run = client.submit("kernels", str(number))
            work_once(client, measure)
            run = client.wait(run.id, timeout=60)
            assert (run.status, run.verdict) == ("failed", "error")
            assert saying in run.message
            assert client.report(run.id).reason == run.message


def test_cancelling_a_run_aborts_its_measurement(serve):
    went_on = []

    def measure(job, progress):
        client.cancel(job.run)
        for step in range(3000):
            progress("timing", step, 3000)
            time.sleep(0.01)
        went_on.append(job)

    with serve(lease=2) as client:
        run = submitted(client)
        work_once(client, measure)
        assert (client.run(run.id).status, went_on) == ("cancelled", [])


def test_an_interrupted_worker_hands_its_job_back(serve):
    def measure(job, progress):
        raise KeyboardInterrupt

    with serve(lease=3600) as client:
        run = submitted(client)
        with pytest.raises(KeyboardInterrupt):
            work_once(client, measure)
        assert claimed(client).run == run.id


def test_worker_and_waiting_client_outlast_a_restart(serve):
    def measure(job, progress):
        eventually(lambda: is_down)
        with pytest.raises(Unreachable):
            outside.run(job.run)
        measured.append(job)
        return regressed_report(), {}, None

    is_down, measured = False, []
    with ThreadPoolExecutor(2) as pool:
        with serve() as client:
            run, outside = submitted(client), Client(client.url, TOKEN)
            worker = pool.submit(work_once, outside, measure)
            waiter = pool.submit(outside.wait, run.id, timeout=60)
            eventually(lambda: client.run(run.id).status == "running")
        is_down = True
        eventually(lambda: measured)
        with serve(port=httpx.URL(outside.url).port), outside:
            worker.result()
            assert waiter.result().verdict == "regressed"
