"""200 simulated workers on one service, or on two replicas of a PostgreSQL.

Each is a thread with its own token and connection, which speaks the real protocol and only pretends to measure. No
request is repeated, so any that fails counts.
"""

import argparse
import json
import random
import statistics
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from opgauge.api.protocol import MAX_WAIT_SECONDS, JobProgress
from opgauge.api.worker_client import WorkerClient
from opgauge.api.worker_protocol import Commits, Registration
from opgauge.client import Client
from services import DATABASES, HARDWARE, TOKEN, Replica, judged, on_each_database, place_for, sha_of, simulated_report

CASES = 200
SUBMITTERS = 8
LINE = "measuring\n"


class Fleet:
    def __init__(self, heartbeats):
        self.errors, self.delivered, self.busy = [], [], set()
        self.seconds, self.most_busy = defaultdict(list), 0
        self.finished = threading.Event()
        self._heartbeats, self._report = heartbeats, simulated_report(CASES)

    def work(self, url, token, name):
        try:
            with WorkerClient(url, token) as client:
                client.register(Registration(name=name, hardware=HARDWARE))
                while not self.finished.is_set():
                    if job := client.claim(name, wait=MAX_WAIT_SECONDS):
                        self._pretend(client, job)
        except Exception as error:
            if not self.finished.is_set():  # after which the service stops
                self.errors.append(f"{name}: {error!r}")

    def _pretend(self, client, job):
        self.busy.add(job.job)
        self.most_busy = max(self.most_busy, len(self.busy))
        self._timed(client.pin_commits, job, Commits(head=sha_of(1), base=sha_of(0)))
        for beat in range(random.Random(job.run).randint(self._heartbeats, 2 * self._heartbeats)):
            time.sleep(job.heartbeat_seconds)
            self._timed(
                client.heartbeat, job, JobProgress(stage="Accuracy", done=beat, total=99), LINE, beat * len(LINE)
            )
        self.delivered.append(job.run)
        self._timed(client.deliver, job, self._report, {})
        self.busy.remove(job.job)

    def _timed(self, request, *arguments):
        started = time.perf_counter()
        request(*arguments)
        self.seconds[request.__name__].append(time.perf_counter() - started)


def exercise(place, workers, runs, heartbeats):
    fleet, database = Fleet(heartbeats), place.new_database()
    with ExitStack() as stack:
        replicas = [stack.enter_context(Replica(place.folder / name, database)) for name in "ab"[: 1 + bool(database)]]
        clients = [stack.enter_context(Client(replica.url, TOKEN)) for replica in replicas]
        stack.callback(fleet.finished.set)
        client = clients[0]
        client.create_project("kernels", "/srv/kernels")
        for number in range(workers):
            name, url = f"worker-{number}", replicas[number % len(replicas)].url
            token = client.create_token(name, ["worker"]).token
            threading.Thread(target=fleet.work, args=(url, token, name), daemon=True).start()
        while len(list(client.hardware())) < workers and not fleet.errors:
            time.sleep(0.5)
        started = time.monotonic()
        with ThreadPoolExecutor(SUBMITTERS) as pool:
            ids = list(pool.map(lambda n: clients[n % len(clients)].submit("kernels", f"c{n}").id, range(runs)))
        verdicts = Counter(client.wait(run, timeout=600).verdict for run in ids)
        seconds = time.monotonic() - started
        stored = client.results_frame("kernels").groupby(["run", "case"]).size()
        online = sum(worker.online for worker in client.hardware())
    logged = [json.loads(line) for replica in replicas for line in replica.log.read_text().splitlines()]
    errors = fleet.errors + [event["message"] for event in logged if event["level"] in ("warning", "error")]
    print(f"          {runs} runs in {seconds:.0f} s, with up to {fleet.most_busy} workers busy at once")
    for name, times in fleet.seconds.items():
        median, slowest = 1000 * statistics.median(times), 1000 * max(times)
        print(f"          {name}: {len(times):,} requests, median {median:.0f} ms, slowest {slowest:.0f} ms")
    for error in errors[:10]:
        print(f"          {error[:300]}")
    once = sorted(fleet.delivered) == sorted(ids) and list(stored) == [1] * runs * CASES
    return [
        judged(f"{online} workers online, {len(errors)} failed requests or warnings", online == workers and not errors),
        judged(f"{verdicts['passed']} runs passed, each measured and stored once", once and verdicts["passed"] == runs),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--database", choices=DATABASES, help="default: both")
    parser.add_argument("--workers", type=int, default=200)
    parser.add_argument("--runs", type=int, default=400)
    parser.add_argument("--heartbeats", type=int, default=4, help="of the shortest job; the longest has twice as many")
    arguments = parser.parse_args()

    def measure(kind):
        with place_for(kind) as place:
            return exercise(place, arguments.workers, arguments.runs, arguments.heartbeats)

    on_each_database(arguments.database, measure)


if __name__ == "__main__":
    main()
