"""`--watch`, and the head start that a repeated comparison gets."""

import json
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import psutil

from opgauge_runner.probe_client.parent_processes import Launch, Spares
from opgauge_runner.revisions.commands import environment_without_secrets
from repositories import NAIVE_SOFTMAX, STABLE_SOFTMAX, opgauge, suite_of

ADAPTER = "from inner import softmax\n"


@contextmanager
def watching(repository, *arguments):
    command = [sys.executable, "-P", "-m", "opgauge_cli", "compare", "main", ".", "--watch", *arguments]
    with subprocess.Popen(command, cwd=repository.path, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def test_each_save_is_judged_in_fresh_processes_forked_from_one_parent(repository):
    repository.commit(ADAPTER, suite_of("softmax"), {"inner.py": STABLE_SOFTMAX})
    with watching(repository, "--json", "-k", "large", "--markdown", "report.md") as process:

        def after(**files):
            repository.write(**files)
            return json.loads(process.stdout.readline())["verdict"]

        assert after() == "passed"
        (parent,) = psutil.Process(process.pid).children()
        assert after(files={"inner.py": NAIVE_SOFTMAX}) == "regressed"
        assert after(suite="kernels: [") == "error"
        repository.git("checkout", "opgauge.yaml")
        assert after() == "regressed"
        # A new file, which the unchanged adapter now finds first.
        assert after(files={"inner/__init__.py": STABLE_SOFTMAX}) == "passed"
        assert parent in psutil.Process(process.pid).children()
        # A save ends a comparison that would take minutes, and no answer is given for the files before it.
        started = repository.path.parent / "started"
        repository.write(f"import time\nopen({str(started)!r}, 'w')\ndef softmax(x, axis=-1): time.sleep(600)")
        while not started.exists():
            time.sleep(0.01)
        assert after(kernels=ADAPTER) == "passed"
        assert after(kernels="def softmax(") == "regressed"
        process.send_signal(signal.SIGINT)
        assert process.wait() in (1, 2)  # the signal may come before the answer's files are written
        assert process.stdout.read() == ""
    assert not psutil.wait_procs([parent], timeout=2)[1] or parent.status() == psutil.STATUS_ZOMBIE


def test_only_the_working_tree_can_be_watched(repository):
    repository.commit(STABLE_SOFTMAX, suite_of("softmax"))
    done = opgauge("compare", "main", "main", "--watch", cwd=repository.path)
    assert (done.returncode, "must be '.'" in done.stderr) == (2, True)


def test_a_parent_that_was_started_early_serves_only_the_same_launch(monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "secret")  # which a parent must not get, also when it is started early

    def wanted(spares, mode):
        with spares.started_early("occasion"):
            early = {child.pid for child in psutil.Process().children()}
            parent = spares.take(Launch(sys.executable, "numpy", environment_without_secrets() | {"THREADS": mode}))
            spares.give_back(parent)
        return parent.process.pid in early

    assert [wanted(Spares(), mode) for mode in ("1", "1", "2", "2")] == [False, True, False, True]
