"""Real services and databases for the benchmarks of the fleet."""

import os
import random
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx

from opgauge.records import Accuracy, CaseResult, Hardware, Report, Revision, Score
from support import HERE, opgauge_command

sys.path.append(str(HERE.parent / "tests"))
from service.postgres import Postgres, new_database

DATABASES = ("sqlite", "postgresql")
TOKEN = "the-benchmarks-token"
HARDWARE = Hardware(fingerprint="5f1c09aa", cpu="Simulated", cores=2)


class Place:
    """A temporary folder and, for PostgreSQL, a server with its default settings, so with fsync on."""

    def __init__(self, stack, kind):
        self._stack = stack
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="opgauge-benchmark-")))
        self.postgres = stack.enter_context(Postgres(durable=True)) if kind == "postgresql" else None

    def new_database(self):
        """The value for OPGAUGE_DATABASE_URL; None for SQLite."""
        return self.postgres and self._stack.enter_context(new_database(self.postgres.url))


@contextmanager
def place_for(kind):
    with ExitStack() as stack:
        yield Place(stack, kind)


class Replica:
    """`opgauge serve --no-worker` as a process, which can be killed and started again on its port."""

    def __init__(self, data, database, **settings):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.url, self.log = f"http://127.0.0.1:{self.port}", data.with_suffix(".log")
        self._command = opgauge_command("serve", "--no-worker", "--port", self.port, "--data", data)
        settings |= {"token": TOKEN, "database_url": database or "", "log_format": "json"}
        self._variables = os.environ | {f"OPGAUGE_{name.upper()}": str(value) for name, value in settings.items()}

    def start(self):
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(self._command, env=self._variables, stdout=subprocess.DEVNULL, stderr=log)
        while self.process.poll() is None:
            try:
                return httpx.get(f"{self.url}/healthz", trust_env=False, verify=False, timeout=120).raise_for_status()
            except httpx.HTTPError:
                time.sleep(0.2)
        raise RuntimeError(f"the service did not start:\n{self.log.read_text()[-3000:]}")

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.process.terminate()
        self.process.wait()


def sha_of(number):
    return random.Random(number).randbytes(20).hex()


def simulated_report(cases):
    """A comparison of accuracy with every figure filled in on both sides, and no two alike."""
    draw = random.Random(0).random

    def score():
        return Score(
            within_tolerance=True, max_error=draw(), rms_error=draw(), max_absolute_error=draw(), outputs=17152
        )

    results = [
        CaseResult(
            id=f"op{number // 100}/float32/{number % 100}x67/normal",
            op=f"op{number // 100}",
            dtype="float32",
            accuracy=Accuracy(verdict="same", base=score(), head=score()),
        )
        for number in range(cases)
    ]
    base, head = (Revision(name=name, commit=sha_of(number)) for number, name in enumerate(("base", "head")))
    return Report(verdict="passed", base=base, head=head, hardware=HARDWARE, cases=results)


def on_each_database(chosen, exercise):
    """`exercise` takes the kind of database, and returns whether each target was met. Exits 1 if one was not."""
    met = []
    for kind in [chosen] if chosen else DATABASES:
        print(kind, flush=True)
        met += exercise(kind)
    sys.exit(not all(met))


def judged(what, is_met):
    print(f"  {'met   ' if is_met else 'MISSED'}  {what}", flush=True)
    return is_met
