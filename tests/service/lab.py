"""A project on a real service, with a real repository and a worker that reads each case's level from the commit."""

import copy
import json
import time
import uuid

import httpx
import sqlalchemy as sa

from opgauge.api.worker_client import WorkerClient
from opgauge.client import Client as UserClient
from opgauge.records import Accuracy, CaseResult, Finding, Latency, Report, Revision, Score, Timing
from opgauge_runner.job import Job
from opgauge_runner.progress import silent
from opgauge_runner.worker.artifacts import artifacts_for, with_chosen_base
from opgauge_service.store import tasks
from opgauge_service.store.models import RunRow, TaskRow, now
from service.forge import SECRET, pull_request, push, signed
from service.samples import HARDWARE, LOOPBACK, TOKEN, registration

EXP, SOFTMAX, SUM = "exp/float32/9/normal", "softmax/float32/9/large", "sum/float32/9/timed"


class Client(UserClient, WorkerClient):
    pass


class Lab:
    def __init__(self, served, repository, forge):
        self.repository, self.forge = repository, forge
        self.name = f"p{uuid.uuid4().hex[:8]}"
        self.levels = {EXP: 1, SOFTMAX: 1, SUM: 1}
        self.hardware, self.software, self.method = HARDWARE, {"numpy": "2.2"}, 1
        self.jobs, self.worker = [], "bench"
        self.alter = lambda report: report
        self.spread = 1.002  # of a ratio's interval
        self.states = {None: None}  # by commit, which saves asking git
        repository.git("config", "maintenance.auto", "false")
        self.first = self.commit()
        self.connect(served)
        project = {"name": self.name, "repository": str(repository.path), "webhook_secret": SECRET}
        self.http.post("/projects", json=project | {"forge": forge.settings}).raise_for_status()

    def connect(self, served):
        self.served, self.client = served, Client(served.url, TOKEN)
        headers = {"Authorization": f"Bearer {TOKEN}"}
        self.http = httpx.Client(base_url=f"{served.url}/api/v1", headers=headers, **LOOPBACK)

    def commit(self, factors=None, *, builds=True, suite=""):
        self.levels |= {case: self.levels[case] * factor for case, factor in (factors or {}).items()}
        state = {"levels": self.levels, "builds": builds, "suite": suite, "unique": uuid.uuid4().hex}
        sha = self.repository.commit(files={"state.json": json.dumps(state)})
        self.states[sha] = copy.deepcopy(state)
        return sha

    def deliver(self, event, kind=None, **options):
        kind = kind or self.forge.kind
        address = f"{self.served.url}/api/v1/hooks/{kind}/{self.name}"
        return httpx.post(address, **signed(kind, *event, **options), **LOOPBACK)

    def push(self, before, after, ref="refs/heads/main"):
        return self.deliver(push(self.forge.kind, before, after, ref)).raise_for_status().json()

    def push_commit(self, factors=None, **options):
        before, after = self.repository.git("rev-parse", "HEAD"), self.commit(factors, **options)
        self.push(before, after)
        self.settle()
        return after

    def request(self, head, action="open", **options):
        target = self.repository.git("rev-parse", "main")
        return self.deliver(pull_request(self.forge.kind, head, target, action, **options)).raise_for_status().json()

    def findings(self, **filters):
        return list(self.client.findings(self.name, **filters))[::-1]

    def runs(self):
        return list(self.client.runs(self.name))[::-1]

    def settle(self, *, work=True):
        """Until the service has nothing left to do at this moment."""
        self.client.register(registration(self.worker, hardware=self.hardware))
        deadline = time.monotonic() + 60
        while True:
            assert time.monotonic() < deadline, "the service did not come to rest"
            measuring = work and self._has_open_run()
            if measuring:
                self.work()
            elif self._is_busy() or (work and self._has_open_run()):
                time.sleep(0.02)
            elif not self._is_busy():
                return

    def work(self, wait=0.1):
        if assignment := self.client.claim(self.worker, wait=wait):
            job = with_chosen_base(Job(assignment.head, assignment.base, str(self.repository.path)), assignment.options)
            self.jobs.append(assignment)
            report = self.alter(self._measure(job, assignment.case_ids))
            artifacts = artifacts_for(job, assignment.options.model_copy(update={"reproducers": False}), report, silent)
            leads = [each.cases[0] for each in report.findings if assignment.options.reproducers]
            artifacts = artifacts.model_copy(
                update={"reproducers": {case: f"reproduce({case!r}) on {job.base} and {job.head}" for case in leads}}
            )
            self.client.deliver(assignment, report, {}, artifacts)

    def _has_open_run(self):
        return self._exists(RunRow.finished_at.is_(None), RunRow.project.has(name=self.name))

    def _is_busy(self):
        return self._exists(tasks.is_due(now()) | TaskRow.flow.is_not(None))

    def _exists(self, *where):
        with self.served._service.database.reading() as session:
            return session.scalar(sa.select(sa.exists().where(*where)))

    def _measure(self, job, case_ids):
        git = self.repository.git
        shas = [
            name if name in self.states else git("rev-parse", f"{name}^{{commit}}") for name in (job.base, job.head)
        ]
        states = [
            self.states[sha] if sha in self.states else json.loads(git("show", f"{sha}:state.json")) for sha in shas
        ]
        if not all(state["builds"] for state in states if state):
            return Report(verdict="error", reason="The build failed with exit status 1. Its log, x, ends:\n@all")
        before, after = (state["levels"] if state else {} for state in states)
        cases = [
            _result(case, before.get(case), after.get(case), self.spread)
            for case in before | after
            if case_ids is None or case in case_ids
        ]
        groups = {}
        for each in cases:
            if (each.accuracy or each.latency).verdict in ("regressed", "slower"):
                groups.setdefault((each.op, "latency" if each.latency else "accuracy"), []).append(each.id)
        base, head = (
            sha and Revision(name=sha, commit=sha, software=self.software, suite=state["suite"])
            for sha, state in zip(shas, states, strict=True)
        )
        return Report(
            verdict="regressed" if groups else "passed",
            findings=[
                Finding(op=op, kind=kind, summary=f"{op} got worse <!channel>", rank="ordinary", cases=ids)
                for (op, kind), ids in groups.items()
            ],
            method=self.method,
            repository=job.repository,
            base=base,
            head=head,
            hardware=self.hardware,
            cases=cases,
        )


def _result(case, before, after, spread):
    names = {"id": case, "op": case.partition("/")[0], "dtype": "float32"}
    if after is None:
        return CaseResult(**names, accuracy=Accuracy(verdict="removed"))
    if case.endswith("timed"):
        latency = Latency(verdict="measured", head=Timing(seconds=after))
        if before:
            ratio = after / before
            verdict = "slower" if ratio > 1.03 else "faster" if ratio < 0.97 else "same"
            bounds = {"ratio": ratio, "low": ratio / spread, "high": ratio * spread}
            latency = Latency(verdict=verdict, **bounds, base=Timing(seconds=before), head=latency.head)
        return CaseResult(**names, latency=latency)
    base, head = (
        each and Score(within_tolerance=True, max_error=each, rms_error=each, outputs=999) for each in (before, after)
    )
    verdict = "new" if not base else "regressed" if after > 3 * before else "improved" if before > 3 * after else "same"
    return CaseResult(**names, accuracy=Accuracy(verdict=verdict, base=base, head=head))
