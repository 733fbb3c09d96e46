"""Real services, workers and databases under a seeded order of faults; no accepted run may be lost or doubled.

The seed fixes which faults come in which order, and the pause before each kill. The full disk is a small tmpfs in a
namespace of the worker's own, so this needs Linux with user namespaces.
"""

import argparse
import ctypes
import json
import os
import random
import shlex
import subprocess
import sys
import time
import uuid
from collections import Counter
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import psutil

from faulty_proxy import FaultyProxy
from opgauge.api.protocol import OPEN_STATUSES
from opgauge.client import Client, Unreachable
from services import DATABASES, TOKEN, Replica, judged, on_each_database, place_for
from support import commit, opgauge, opgauge_command

LEASE_SECONDS = 5
PATIENCE_SECONDS = 180
OPEN_RUNS = 3
PR_SET_CHILD_SUBREAPER = 36

KERNELS = """\
import time

import numpy as np
from numpy import exp

time.sleep(0.3)  # so that kills find probes running


def softmax(x, axis=-1):
    e = np.exp({shifted})
    return e / e.sum(axis, keepdims=True)
"""
SUITE = """\
framework: numpy
dtypes: [float32]
checks: [accuracy]
input_classes: [large]
build: {build}
kernels: {{softmax: "kernels:softmax", exp: "kernels:exp"}}
"""
KILLS_ITS_WORKER = """\
import psutil

next(each for each in psutil.Process().parents() if each.cmdline()[1:4] == ["-m", "opgauge_cli", "worker"]).kill()
"""


class Stuck(Exception):
    pass


class Worker:
    def __init__(self, name, label, url, token, folder, wrapper=()):
        self.name, self._log = name, folder / f"{name}.log"
        self._command = [*wrapper, *opgauge_command("worker", "--url", url, "--name", name, "--label", label)]
        self._variables = os.environ | {"OPGAUGE_TOKEN": token, "OPGAUGE_CACHE_DIR": str(folder / name)}
        self.start()

    def start(self):
        with self._log.open("ab") as log:
            self.process = subprocess.Popen(self._command, env=self._variables, stdout=log, stderr=log)


class Lab:
    """Two workers behind a proxy, and a steady supply of runs for them."""

    def __init__(self, stack, place, seed):
        self.place, self.draw, self.repository = place, random.Random(seed), place.folder / "library"
        self.accepted, self.endings, self.kills = [], {}, Counter()
        self._stack, self._database, self._supplying = stack, place.new_database(), True
        self._make_repository()
        self.replicas, self.logs, self.proxy = [], [], stack.enter_context(FaultyProxy([], seed))
        for _ in range(2 if self._database else 1):
            self.add_replica()
        self.client = stack.enter_context(Client(self.proxy.url, TOKEN))
        self.client.create_project("kernels", str(self.repository))
        self.token = self.client.create_token("workers", ["worker"]).token
        self.workers = [Worker(name, "lab", self.proxy.url, self.token, place.folder) for name in ("one", "two")]
        stack.callback(self.stop_workers)

    def _make_repository(self):
        files = {"opgauge.yaml": SUITE.format(build="sleep 0.5"), "kill.py": KILLS_ITS_WORKER}
        for tag, shifted in (("good", "x - x.max(axis, keepdims=True)"), ("bad", "x")):
            commit(self.repository, files | {"kernels.py": KERNELS.format(shifted=shifted)}, tag)
        commit(self.repository, {"opgauge.yaml": SUITE.format(build="python kill.py")}, "deadly")

    def add_replica(self):
        data = self.place.folder / f"replica-{len(self.logs)}"
        replica = Replica(data, self._database, lease_seconds=LEASE_SECONDS, log_level="info")
        self.replicas.append(self._stack.enter_context(replica))
        self.logs.append(replica.log)
        self.proxy.ports.append(replica.port)
        return replica

    def stop_workers(self):
        for worker in self.workers:
            worker.process.terminate()
        for worker in self.workers:
            worker.process.wait()

    def submit(self, head="bad", hardware="lab", shards=1, via=None):
        ask = partial((via or self.client).submit, "kernels", head, "good", hardware=hardware, shards=shards)
        key = str(uuid.uuid4())
        self.accepted.append(self.until("a run is accepted", lambda: ask(idempotency_key=key), tending=False).id)
        return self.accepted[-1]

    def open_runs(self):
        for run in self.client.runs():
            if run.status not in OPEN_STATUSES:
                self.endings.setdefault(run.id, set()).add((run.status, run.verdict, run.finished_at))
        return [run for run in self.accepted if run not in self.endings]

    def until(self, what, condition, *, tending=True):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < deadline:
            with suppress(Unreachable):
                if tending:
                    self._tend()
                if answer := condition():
                    return answer
            time.sleep(0.3)
        raise Stuck(f"waited {PATIENCE_SECONDS} s in vain until {what}")

    def _tend(self):
        for worker in self.workers:  # as systemd would
            if worker.process.poll() is not None:
                worker.start()
        if len(self.open_runs()) < OPEN_RUNS and self._supplying:
            self.submit(shards=1 + (len(self.accepted) % 3 == 0))

    def busy_worker(self):
        """Never one whose run has lost two already: at the third loss a run fails, as it should."""
        for run in self.open_runs():
            jobs = list(self.client.jobs(run))
            if max(self.kills[run], sum(job.state == "lost" for job in jobs)) < 2:
                for job, worker in ((job, worker) for job in jobs for worker in self.workers):
                    age = (
                        job.claimed_at and job.claimed_at.timestamp() - psutil.Process(worker.process.pid).create_time()
                    )
                    if job.state == "leased" and job.worker == worker.name and age > 1.5:  # or its forerunner's
                        return worker, run
        return None

    def settle(self):
        self._supplying = False
        self.until("every run has ended", lambda: not self.open_runs())
        self._supplying = True


def kill_a_worker(lab, pause):
    worker, run = lab.until("a worker is busy", lab.busy_worker)
    time.sleep(pause)
    lab.kills[run] += 1
    worker.process.kill()
    worker.process.wait()


def kill_a_service(lab, pause):
    lab.until("a run is running", lambda: any(run.status == "running" for run in lab.client.runs()))
    time.sleep(pause)
    replica = lab.draw.choice(lab.replicas)
    replica.process.kill()
    replica.process.wait()
    replica.start()


def crash_the_database(lab, pause):
    lab.until("a worker is busy", lab.busy_worker)
    time.sleep(pause)
    lab.place.postgres.stop()
    time.sleep(LEASE_SECONDS + 1)
    lab.place.postgres.start()


def lose_a_replica_for_good(lab, pause):
    replica = lab.replicas.pop(0)
    with Client(replica.url, TOKEN) as direct:
        run = lab.submit(via=direct)
    time.sleep(pause / 2)
    replica.process.kill()
    replica.process.wait()
    if not lab.replicas:  # on SQLite, the same files under another replica's name
        replica.log.with_suffix("").joinpath("replica").unlink()
        replica.start()
        lab.replicas.append(replica)
    else:
        lab.add_replica()
    lab.until("the lost replica's run has ended", lambda: run in lab.endings)


def lose_a_reply(lab, pause, *, to):
    lab.proxy.to_lose = to
    lab.until(f"a reply to {to} is lost", lambda: lab.proxy.to_lose is None)


def deliver_a_result_late(lab, pause):
    proxy = lab.proxy

    def is_lost():
        jobs = (job for run in lab.open_runs() for job in lab.client.jobs(run))
        return any(job.id == proxy.delayed_job and job.state == "lost" for job in jobs)

    lab.settle()  # so that this is no run's third loss
    proxy.delays_a_result = True
    lab.until("the delayed job's lease has run out", is_lost)
    proxy.let_through.set()
    if (status := lab.until("the late result is answered", lambda: proxy.late_status)) != 409:
        raise Stuck(f"a late result got the status {status}")


def fill_a_workers_disk(lab, pause):
    def state():
        return next((each.state for each in lab.client.hardware() if each.name == "cramped"), None)

    (disk := lab.place.folder / "cramped").mkdir()
    mount = f'mount -t tmpfs -o size=600m tmpfs {shlex.quote(str(disk))} && "$@"; exit'
    wrapper = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh"]
    shell = Worker("cramped", "apart", lab.proxy.url, lab.token, lab.place.folder, wrapper).process
    try:
        lab.until("the worker with a small disk is online", state)
        seen_inside = Path(f"/proc/{shell.pid}/root{disk}")
        with (seen_inside / "ballast").open("wb") as ballast:
            os.posix_fallocate(ballast.fileno(), 0, psutil.disk_usage(str(seen_inside)).free - 65536)
        run = lab.submit(hardware="cramped")
        lab.until("it is set aside", lambda: state() == "set_aside" and "disk" in (lab.client.run(run).waiting or ""))
        (seen_inside / "ballast").unlink()
        lab.until("it is back and has measured the run", lambda: run in lab.endings)
    finally:
        for worker in psutil.Process(shell.pid).children():
            worker.terminate()
        shell.wait()


def faults_for(lab, kills):
    faults = [kill_a_service if number % 5 < 2 else kill_a_worker for number in range(kills)]
    faults += [partial(lose_a_reply, to=path) for path in ("/runs$", "/claim", "/commits", "/split", "/result")]
    faults += [lose_a_replica_for_good, deliver_a_result_late, fill_a_workers_disk]
    faults += [crash_the_database] * (2 if lab.place.postgres else 0)
    lab.draw.shuffle(faults)
    return [(getattr(fault, "func", fault).__name__, partial(fault, lab, lab.draw.random())) for fault in faults]


def check_runs(lab):
    alone, _ = opgauge("compare", "good", "bad", "--repo", lab.repository, cache=lab.place.folder / "cache")
    expected = sorted((case["id"], case["accuracy"]["verdict"]) for case in alone["cases"])
    frame = lab.client.results_frame("kernels")
    stored = {run: sorted(zip(rows.case, rows.accuracy_verdict, strict=True)) for run, rows in frame.groupby("run")}
    events = [json.loads(line) for log in lab.logs for line in log.read_text().splitlines() if line.endswith("}")]
    logged = Counter(event["run"] for event in events if event["message"] == "run ended")
    runs = list(lab.client.runs())
    once = [run for run in runs if len(lab.endings[run.id]) == len(run.reports) == 1 and logged[run.id] <= 1]
    whole = [run for run in runs if run.verdict == "regressed" and stored[run.id] == expected]
    attempts = Counter(job.state for run in runs for job in lab.client.jobs(run.id))
    print(f"          attempts: {dict(attempts)}")
    for run in (run for run in runs if run not in whole):
        print(f"          run {run.id} is {run.status}: {run.message}")
    accepted = len(lab.accepted)
    return [
        judged(
            f"{accepted} runs accepted, {len(runs)} stored, {len(once)} ended once", accepted == len(runs) == len(once)
        ),
        judged(f"{len(whole)} have each of a local comparison's {len(expected)} cases once", len(whole) == accepted),
        judged(
            f"{len(lab.proxy.server_errors)} server errors {lab.proxy.server_errors[:3]}", not lab.proxy.server_errors
        ),
    ]


def check_deadly_job(lab):
    run = lab.submit("deadly")
    lab.settle()
    states, status = [job.state for job in lab.client.jobs(run)], lab.client.run(run).status
    return judged(
        f"a job that kills its workers: {status} after {states}", (status, states) == ("failed", ["lost"] * 3)
    )


def left_behind():
    def is_alive(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE

    deadline = time.monotonic() + 10  # a job's process may take some seconds to clean up after its worker
    while (left := list(filter(is_alive, psutil.Process().children(recursive=True)))) and time.monotonic() < deadline:
        time.sleep(0.2)
    return [" ".join(process.cmdline()) for process in left]


def exercise(kind, seed, kills):
    started, made = time.monotonic(), Counter()
    with place_for(kind) as place, ExitStack() as stack:
        lab = Lab(stack, place, seed)
        try:
            for name, fault in faults_for(lab, kills):
                print(f"{time.monotonic() - started:6.0f} s  {name}", file=sys.stderr, flush=True)
                fault()
                made[name.replace("_", " ")] += 1
            lab.settle()
            print(f"          faults: {dict(made)}")
            met = [*check_runs(lab), check_deadly_job(lab)]
        except Stuck as stuck:
            met = [judged(str(stuck), False)]
        if not all(met):
            for log in sorted(place.folder.glob("*.log")):
                print(f"--- {log.name}\n{log.read_text()[-20_000:]}", file=sys.stderr)
    left = left_behind()
    return [*met, judged(f"{len(left)} processes left behind {left}", not left)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--database", choices=DATABASES, help="default: both")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--kills", type=int, default=50, help="of workers and of services, three to two")
    arguments = parser.parse_args()
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)  # so that every orphan is still counted among its children
    on_each_database(arguments.database, partial(exercise, seed=arguments.seed, kills=arguments.kills))


if __name__ == "__main__":
    main()
