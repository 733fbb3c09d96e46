"""`opgauge worker` as a process, on real repositories."""

import os
import shlex
import subprocess
import sys
import textwrap
import uuid
from contextlib import contextmanager, suppress

import httpx
import psutil
import pytest

from model_repositories import ZOO, suite_of_models, switch
from opgauge.api.connection import Refused
from opgauge.api.protocol import NewRun
from opgauge_runner import worker as worker_loop
from opgauge_runner.worker.executor import JobRunner
from opgauge_service.scheduling import run_flows
from opgauge_service.store import runs
from repositories import NAIVE_SOFTMAX, STABLE_SOFTMAX, suite_of
from service.forge import SECRET, push, signed
from service.samples import LOOPBACK, TOKEN, eventually, registration

FEW = "input_classes: [large]\n"
EXP = "\n    from numpy import exp\n"


@pytest.fixture
def project(client, repository):
    name = client.create_project(f"p{uuid.uuid4().hex}", str(repository.path)).name
    yield name
    for run in client.runs(name):
        if run.finished_at is None:
            client.cancel(run.id)


@pytest.fixture
def worker(served, tmp_path):
    @contextmanager
    def start(name, *options, **more):
        command = [sys.executable, "-m", "opgauge_cli", "worker", "--url", served.url, "--name", name, *options]
        variables = os.environ | {"OPGAUGE_TOKEN": TOKEN, "OPGAUGE_CACHE_DIR": str(tmp_path / f"cache-{name}")}
        with subprocess.Popen(command, env=variables | more) as process:
            try:
                yield process
            finally:
                process.terminate()

    return start


def log_of(client, run):
    return "".join(piece.text for piece in client.log(run.id))


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_like_workers_share_one_build_and_their_shards_make_the_whole_report(
    client, repository, project, worker, tmp_path
):
    # What it leaves names the folder that it was built in, as an editable install does.
    build = f"build: echo compiling; echo x >> {tmp_path}/builds; echo \"HERE = '$PWD'\" > made.py\n"
    checked = "\n    import made, os\n    assert made.HERE == os.path.dirname(__file__)"
    repository.commit(checked + STABLE_SOFTMAX + EXP, suite_of("softmax", "exp", more=FEW + build))
    repository.commit(checked + NAIVE_SOFTMAX + EXP)
    run = client.submit(project, "main", "main~1", shards=2)
    for name in ("one", "two"):
        with worker(name, "--once") as process:
            assert process.wait(240) == 0
    assert client.wait(run.id, timeout=60).verdict == "regressed"
    assert (tmp_path / "builds").read_text().split() == ["x", "x"]
    assert [(job.worker, job.state) for job in client.jobs(run.id)] == [
        ("two", "done"),
        ("one", "done"),
        ("one", "split"),
    ]
    assert "compiling\n" in log_of(client, run)
    assert "from a like worker" in log_of(client, run)
    report, alone = client.report(run.id), repository.compare()
    assert (report.head.name, report.head.commit) == ("main", alone.head.commit)
    assert {case.id: case for case in report.cases} == {case.id: case for case in alone.cases}
    assert report.findings == alone.findings
    assert not any(each.online for each in client.hardware() if each.name in ("one", "two"))


def test_cancelling_or_killing_leaves_no_process_behind(client, repository, project, worker):
    def sleeper_of(run):
        return int(eventually(lambda: log_of(client, run).partition("sleeper ")[2].split()[:1])[0])

    repository.commit(EXP, suite_of("exp", more="build: sleep 600 & echo sleeper $!; wait\n"))
    with worker("lab") as process:
        sleeper = sleeper_of(run := client.submit(project, "main"))
        client.cancel(run.id)
        assert eventually(lambda: has_ended(sleeper))

        sleeper = sleeper_of(run := client.submit(project, "main"))
        (job_process,) = psutil.Process(process.pid).children()
        job_process.kill()
        assert eventually(lambda: has_ended(sleeper))
        assert "ended with status -9" in eventually(lambda: list(client.jobs(run.id))[-1].note)

        eventually(lambda: log_of(client, run).count("sleeper ") == 2)
        descendants = psutil.Process(process.pid).children(recursive=True)
        process.kill()
        assert eventually(lambda: all(has_ended(each.pid) for each in descendants))


def test_a_cancelled_job_keeps_what_it_has_judged(client, repository, project, worker, tmp_path):
    calls = tmp_path / "calls"
    stalls = f"""
    import numpy as np, time
    def exp(x):
        with open({str(calls)!r}, "a") as file:
            file.write(".")
            time.sleep(600 * (file.tell() > 300))
        return np.exp(x)
    """
    repository.commit(stalls, suite_of("exp"))
    with worker("lab"):
        run = client.submit(project, "main")
        eventually(lambda: calls.exists() and len(calls.read_text()) > 300)
        client.cancel(run.id)
        report = eventually(lambda: report_if_any(client, run))
    assert report.verdict == "error"
    assert any(case.accuracy.head for case in report.cases)


def report_if_any(client, run):
    with suppress(Refused):
        return client.report(run.id)


def test_a_forks_job_runs_in_its_wrapper_and_leaves_nothing_for_another_run(
    served, client, repository, project, worker, tmp_path
):
    build = f"build: echo $WRAPPED >> {tmp_path}/builds; ! env | grep {TOKEN}\n"
    repository.commit(EXP, suite_of("exp", more=FEW + build))
    wrappers = ["--wrapper", "env WRAPPED=own", "--fork-wrapper", shlex.join(["env", "WRAPPED=a fork"])]
    with worker("lab", *wrappers):
        with served._service.database.writing() as session:
            fork = runs.create(session, NewRun(project=project, head="main"), idempotency_key=None, untrusted=True)
        run_flows.start(fork)
        assert client.wait(fork.id, timeout=240).verdict == "passed"
        kept = {path.relative_to(tmp_path / "cache-lab").parts[0] for path in (tmp_path / "cache-lab").glob("*/*")}
        assert kept == {"locks", "machines"}
        assert client.wait(client.submit(project, "main").id, timeout=240).verdict == "passed"
    assert (tmp_path / "builds").read_text().splitlines() == ["a fork", "own"]


def test_a_device_that_hangs_is_set_aside_and_blames_no_commit(client, repository, project, tmp_path, monkeypatch):
    plugin, stuck = tmp_path / "plugin", tmp_path / "stuck"
    (plugin / "frail-1.dist-info").mkdir(parents=True)
    (plugin / "frail-1.dist-info" / "METADATA").write_text("Name: frail\nVersion: 1\n")
    (plugin / "frail-1.dist-info" / "entry_points.txt").write_text("[opgauge.backends]\nfrail = frail:Backend\n")
    backend = f"""
        import os, time
        from opgauge_runner.probe.backends.numpy_backend import NumpyBackend
        class Backend(NumpyBackend):
            def to_numpy(self, value):
                while os.path.exists({str(stuck)!r}):
                    time.sleep(0.1)
                return super().to_numpy(value)
    """
    (plugin / "frail.py").write_text(textwrap.dedent(backend))
    monkeypatch.setenv("PYTHONPATH", str(plugin))
    stuck.touch()
    only = "ops: []\ncases: [{op: exp, inputs: [[1.0]]}]\ntimeout: 3\nchecks: [accuracy]\n"
    repository.commit(suite="framework: frail\n" + only)
    run, seen = client.submit(project, "main"), []

    class Mending(JobRunner):
        def reexamine(self, trouble):
            seen.extend(each for each in client.hardware() if each.name == "frail")
            seen.append(client.run(run.id))
            stuck.unlink()
            return super().reexamine(trouble)

    monkeypatch.setattr(worker_loop, "REEXAMINE_SECONDS", 1)
    worker_loop.work(client, registration("frail"), Mending(), max_idle=2)
    shown, waiting = seen
    assert (shown.state, shown.trouble.device, waiting.verdict) == ("set_aside", "cpu", None)
    assert client.wait(run.id, timeout=60).verdict == "passed"
    assert [job.note for job in client.jobs(run.id)] == [None, "the device cpu hangs on adding two numbers"]


def pushed(client, project, before, after):
    client.change_project(project, webhook_secret=SECRET)
    request = signed("github", *push("github", before, after))
    reply = httpx.post(f"{client.url}/api/v1/hooks/github/{project}", **request, **LOOPBACK)
    return reply.raise_for_status().json()["run"]


def test_a_findings_reproducer_fails_on_the_culprit_and_passes_on_its_parent(
    client, repository, project, worker, tmp_path
):
    first = repository.commit(STABLE_SOFTMAX, suite_of("softmax", more=FEW))
    parent, culprit, head = repository.commit(), repository.commit(NAIVE_SOFTMAX), repository.commit()
    pushed(client, project, first, head)
    with worker("lab"):
        (found,) = eventually(lambda: [each for each in client.findings(project) if not each.bisecting], pause=0.3)
    script = tmp_path / "reproducer.py"
    script.write_text(client.finding(found.id).reproducer)
    assert found.culprit == culprit
    assert [sha[:7] in script.read_text() for sha in (first, parent, culprit, head)] == [False, True, True, False]
    statuses = []
    for sha in (culprit, parent):
        repository.git("switch", "--detach", sha)
        statuses.append(subprocess.run([sys.executable, "-B", script], cwd=repository.path).returncode)
    assert statuses == [1, 0]


def test_like_workers_that_disagree_are_named_and_the_pass_hides_nothing(client, http, repository, project, worker):
    first = repository.commit(STABLE_SOFTMAX, suite_of("softmax", more=FEW))
    on_one_machine = "x if 'WORN_OUT' in os.environ else x - x.max(axis, keepdims=True)"
    head = repository.commit(
        "\n    import os" + STABLE_SOFTMAX.replace("x - x.max(axis, keepdims=True)", on_one_machine)
    )
    run = pushed(client, project, first, head)
    with worker("worn", "--once", WORN_OUT="1"):
        failing = client.wait(run, timeout=240)
    with worker("sound", "--once"):
        passing = client.wait(client.retry(run).id, timeout=240)
    assert (failing.verdict, passing.verdict) == ("regressed", "passed")
    assert failing.reports[0].fingerprint == passing.reports[0].fingerprint
    health = client.health(project)
    assert (health.state, health.open) == ("regressed", 1)
    assert "regressed on worn" in health.problems[0] and "passed on sound" in health.problems[0]
    assert " fail" in http.get(f"/projects/{project}/matrix").text


def test_a_base_that_does_not_build_is_passed_over_with_a_remark(client, repository, project, worker):
    broken = repository.commit(STABLE_SOFTMAX, suite_of("softmax", more=FEW + "build: exit 1\n"))
    mended, head = repository.commit(suite=suite_of("softmax", more=FEW)), repository.commit()
    with worker("lab"):
        assert client.wait(pushed(client, project, broken, mended), timeout=240).verdict == "error"
        assert client.health(project).state == "error"
        pushed(client, project, mended, head)
        eventually(lambda: client.health(project).state == "healthy", pause=0.3)
    assert [run.base for run in client.runs(project)] == [mended, broken, broken]
    assert f"after {broken[:8]} up to {mended[:8]} were never compared" in client.health(project).problems[0]


def test_a_worker_measures_in_the_python_that_it_is_given(client, repository, project, worker, old_python):
    repository.commit(EXP, suite_of("exp", more=FEW))
    run = client.submit(project, "main")
    with worker("old", "--once", "--python", str(old_python)) as process:
        assert process.wait(240) == 0
    client.wait(run.id, timeout=60)
    assert client.report(run.id).head.software["python"].startswith("3.9.")


def test_a_models_finding_gets_its_layer_its_culprit_and_its_reproducer(client, repository, project, worker):
    suite = suite_of_models("convolution", more="gradients: false\n")
    first = repository.commit(suite=suite, files={"zoo.py": ZOO, **switch(False)})
    culprit, head = repository.commit(files=switch(True)), repository.commit()
    pushed(client, project, first, head)
    with worker("lab"):
        (found,) = eventually(lambda: [each for each in client.findings(project) if not each.bisecting], pause=0.3)
    assert (found.culprit, found.layers) == (culprit, ["conv"])
    assert "[0], 'conv')" in client.finding(found.id).reproducer
