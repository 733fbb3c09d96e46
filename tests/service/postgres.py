"""A real PostgreSQL in a temporary folder, reached through a socket there."""

import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import time
import uuid
from contextlib import contextmanager
from pathlib import Path

import psycopg
import sqlalchemy as sa

from opgauge_runner.probe.system import die_with_parent


def programs():
    """The folder of the server's programs, which Debian keeps off PATH; None where there is none."""
    found = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")), *filter(None, [shutil.which("initdb")])]
    return Path(found[-1]).resolve().parent if found else None


class Postgres:
    def __init__(self, *, durable=False):
        self._folder = tempfile.mkdtemp(prefix="opgauge-postgres-")
        self._settings = [] if durable else ["-c", "fsync=off"]
        self._as = {"cwd": self._folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        if os.geteuid() == 0:  # it refuses to run as root
            nobody = pwd.getpwnam("nobody")
            os.chown(self._folder, nobody.pw_uid, nobody.pw_gid)
            self._as |= {"user": nobody.pw_uid, "group": nobody.pw_gid}
        self.url = f"postgresql://opgauge@localhost/postgres?host={self._folder}"
        options = ["--username=opgauge", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"]
        subprocess.run([programs() / "initdb", *options, "data"], check=True, **self._as)
        self.start()

    def start(self):
        command = [programs() / "postgres", "-D", "data", "-k", self._folder, "-h", "", *self._settings]
        self._process = subprocess.Popen(command, preexec_fn=die_with_parent, **self._as)
        deadline = time.monotonic() + 120
        while True:
            try:
                return psycopg.connect(self.url).close()
            except psycopg.OperationalError:
                if time.monotonic() > deadline or self._process.poll() is not None:
                    raise
                time.sleep(0.05)

    def stop(self):
        """As in a power cut: the next start recovers from the log."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.stop()
        shutil.rmtree(self._folder)


@contextmanager
def new_database(server_url):
    name = f"opgauge_{uuid.uuid4().hex}"
    with psycopg.connect(server_url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    try:
        yield sa.make_url(server_url).set(database=name).render_as_string(hide_password=False)
    finally:
        with psycopg.connect(server_url, autocommit=True) as connection:
            connection.execute(f"DROP DATABASE {name} WITH (FORCE)")
