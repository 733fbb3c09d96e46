"""A state machine drives the real service, and holds what it says to the planted history.

OPGAUGE_TEST_MODEL_STEPS sets how many steps are taken at least, and OPGAUGE_TEST_MODEL_SEED which. A long walk
also needs `-o faulthandler_timeout=0`.
"""

import os
import re
import sqlite3
import sys
import time
import uuid
from collections import Counter
from contextlib import ExitStack, closing, suppress

import httpx
import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from opgauge.client import Refused
from opgauge_cli.serving import running_service
from opgauge_service.scheduling.changes import Pushes
from opgauge_service.store.database import DATABASE_FILE
from service.findings.claims import IMPORTED, Claims
from service.findings.planted import ERROR, OPS, WORKERS, History
from service.forge import SECRET, push, signed
from service.samples import LOOPBACK, TOKEN, Client, registration

STEPS = int(os.environ.get("OPGAUGE_TEST_MODEL_STEPS", 50))
SEED = int(os.environ.get("OPGAUGE_TEST_MODEL_SEED", 0))
MUST_HAPPEN = ("checks", "page checks", "shards", "reruns", "imports", "cancelled bisections")
AT_WORK = """
    SELECT 1 FROM chores WHERE flow IS NOT NULL OR due_at <= :now
    UNION ALL SELECT 1 FROM runs WHERE status IN ('queued', 'running')
        AND NOT EXISTS (SELECT 1 FROM jobs WHERE run_id = runs.id AND state IN ('queued', 'leased'))
"""
# Each commit plants or mends a fault, changes nothing, or does not build.
commits = st.lists(st.sampled_from([*OPS, *OPS, None, "broken"]), max_size=3)
picks = st.integers(0, 7)
rarely = st.sampled_from([False] * 4 + [True])


class Service:
    def __init__(self, data):
        self.data, self.stack, self.counts = data, ExitStack(), Counter()
        self.restart()

    def restart(self):
        self.stack.close()
        served = self.stack.enter_context(running_service(data=self.data, token=TOKEN, local_worker=False))
        self.client = self.stack.enter_context(Client(served.url, TOKEN))
        headers = {"Authorization": f"Bearer {TOKEN}"}
        self.http = self.stack.enter_context(httpx.Client(base_url=served.url, headers=headers, **LOOPBACK))
        self.database = self.stack.enter_context(closing(sqlite3.connect(self.data / DATABASE_FILE)))
        for worker in WORKERS:
            self.client.register(registration(worker))

    def ask(self, query, **values):
        return self.database.execute(query, values).fetchall()

    def rest(self):
        """Until all that is left to do is a worker's."""
        deadline = time.monotonic() + 120
        while self.ask(AT_WORK, now=time.strftime("%Y-%m-%d %H:%M:%S.999999", time.gmtime())):
            assert time.monotonic() < deadline, "the service did not come to rest"
            time.sleep(0.01)


class Project(RuleBasedStateMachine):
    def __init__(self, service):
        super().__init__()
        self.service, self.history, self.name = service, History(), f"p{uuid.uuid4().hex[:8]}"
        self.pushes, self.held_back, self.claimed = [], [], []
        self.claims, self.checked = Claims(service, self.name, self.history), None
        self.judged = set()  # the heads of whole comparisons
        self.hindered = False  # a bisection's step gave no verdict, so a culprit may be missing
        service.client.create_project(self.name, "/srv/kernels")
        service.client.change_project(self.name, webhook_secret=SECRET)

    @initialize(changes=st.lists(st.sampled_from(OPS), min_size=1, max_size=3))
    def begin(self, changes):
        self.push(changes, then="finish")

    @rule(changes=commits.filter(bool), then=st.sampled_from(["wait", "claim", "finish", "cancel", "deliver late"]))
    def push(self, changes, then):
        self._move(self.history.tip, changes, late=then == "deliver late")
        if then == "claim":
            self.claim()
        elif then == "finish":
            self.finish(0, fails=False)
        elif then == "cancel":
            self.cancel(0)

    @rule(back=st.integers(1, 3), changes=commits, forget=st.booleans())
    def force_push(self, back, changes, forget):
        self._deliver_held_back()
        before, line = self.history.tip, self.history.line()
        self.history.tip = line[max(len(line) - 1 - back, 0)]
        self._move(before, changes)
        if forget:
            self.history.forget_dropped()

    @rule(pick=picks)
    def redeliver(self, pick):
        if self.pushes and not self.held_back:
            self._deliver(*self.pushes[-1 - pick % len(self.pushes)])

    @rule(changes=st.permutations([*OPS[1:], None, None]), resume=st.booleans())
    def cancel_a_bisection(self, changes, resume):
        self.work_off_the_queue(restart=False)
        self.push(changes, then="finish")
        self.it_names_only_what_was_planted()
        self.cancel(0)
        if resume:
            self.it_names_only_what_was_planted()
            for finding in self._live():
                assert self.service.http.post(f"/findings/{finding.id}/resume").status_code == 303

    @rule(first=st.sampled_from(WORKERS))
    def compare_in_shards(self, first):
        self.work_off_the_queue(restart=False)
        if parent := self.history.commits[self.history.tip].parent:
            self.service.client.submit(self.name, self.history.tip, parent, shards=2)
            for worker in sorted(WORKERS, key=first.__ne__):
                self.claim(worker)
                self.finish(0, fails=False)

    @rule(pick=picks, rerun=st.booleans())
    def find_a_slowdown_on_a_busy_machine(self, pick, rerun):
        self.push([None] * (1 + pick % 2), then="wait")
        self.claim(busy=True)
        self.finish(-1, fails=False)
        if rerun:
            self.rerun_a_finding(0)

    @rule(pick=picks)
    def rerun_a_finding(self, pick):
        if live := self._live():
            self.service.client.retry(live[pick % len(live)].run)
            self.service.counts["reruns"] += 1

    @rule(pick=picks, claimed=st.integers(0, 2), remove=rarely)
    def import_results(self, pick, claimed, remove):
        """The file is of one commit, and is sent as that of the same or of another."""
        line, imports = self.history.line(), self.claims.imports
        sha, given = (line[-1 - each % len(line)] for each in (pick, pick + (claimed == 2)))
        benchmark = {"name": "test_exp", "fullname": IMPORTED, "stats": {"median": self.claims.seconds_of(sha)}}
        document = {"machine_info": {"node": "ci"}, "commit_info": {"id": sha}, "benchmarks": [benchmark]}
        place = {"commit": given, "position": line.index(given) + 1}
        reply = self.service.http.post(f"/api/v1/projects/{self.name}/imports", json=document, params=place)
        assert reply.is_success == (given == sha), reply.text
        if reply.is_success:
            imports[reply.json()["run"]["id"]] = sha
            self.service.counts["imports"] += 1
        if remove and imports:
            self.service.client.remove_import(imports.popitem()[0])

    @rule(worker=st.sampled_from(WORKERS))
    def claim(self, worker="bench", busy=False):
        """The worker looks at the repository now, and delivers later."""
        self.service.rest()
        if (job := self.service.client.claim(worker)) and job.least_shards > 1:
            self.service.client.split(job, job.least_shards)
            self.claim(worker)
        elif job:
            self.service.counts["shards"] += job.shards > 1
            report, artifacts = self.history.carry_out(job, worker, busy=busy and job.case_ids is None)
            self.claims.workers |= {(job.run, case.id): worker for case in report.cases}
            self.claims.misread |= {job.run for finding in report.findings if finding.op == "sum"}
            self.claimed.append((job, report, artifacts))

    @rule(pick=picks, fails=st.sampled_from([False, False, True]))
    def finish(self, pick, fails):
        if not self.claimed:
            self.claim()
        if self.claimed:
            job, report, artifacts = self.claimed.pop(pick % len(self.claimed))
            report, artifacts = (ERROR, None) if fails else (report, artifacts)
            with suppress(Refused):  # its run was cancelled
                self.service.client.deliver(job, report, {}, artifacts)
                self.service.counts["jobs"] += 1
                if job.case_ids is None and report.verdict != "error":
                    self.judged.add(job.head)
                if job.case_ids is not None and report.verdict == "error":
                    self.hindered = True

    @rule(pick=picks)
    def cancel(self, pick):
        if run := self._pick(pick, "finished_at IS NULL"):
            self.service.client.cancel(run[0])
            self.service.counts["cancelled bisections"] += run[1] == "bisection"
            self.hindered |= run[1] != "push"

    @rule(pick=picks)
    def retry(self, pick):
        if run := self._pick(pick, "finished_at IS NOT NULL AND purpose != 'import'"):
            self.service.client.retry(run[0])

    @rule(pick=picks, action=st.sampled_from(["accept", "mute", "reopen"]))
    def triage(self, pick, action):
        client = self.service.client
        if live := self._live():
            finding = live[pick % len(live)]
            if action == "mute":
                client.mute(self.name, "2999-01-01", ids=[finding.id])
            else:
                client.accept(finding.id, "intended") if action == "accept" else client.reopen(finding.id)

    @rule(restart=st.sampled_from([False] * 9 + [True]))
    def work_off_the_queue(self, restart):
        if restart:
            self.service.restart()
            self.service.counts["restarts"] += 1
        self._deliver_held_back()
        for _ in range(300):
            if not self._pick(0, "finished_at IS NULL"):
                return
            self.finish(0, fails=False)
        raise AssertionError("the queue does not end")

    @invariant()
    def it_names_only_what_was_planted(self):
        self.service.rest()
        if self.checked != (state := self.service.ask("PRAGMA data_version")):
            self.service.counts["page checks"] += 1
            self.claims.check([*OPS, "tan"][self.service.counts["page checks"] % 4])
            self.checked = state

    @invariant()
    def it_tells_the_truth(self):
        self.service.counts["steps"] += 1
        if self.held_back or self._pick(0, "finished_at IS NULL"):
            return
        self.service.counts["checks"] += 1
        history, health, live = self.history, self.service.client.health(self.name), self._live()
        faulty, alarming = (
            history.commits[history.tip].faulty,
            [f for f in live if f.state == "open" and not f.muted_until],
        )
        assert (health.state == "regressed") == bool(alarming)
        assert not [problem for problem in health.problems if not re.search("never compared|: sum reg", problem)]
        if health.state == "healthy":
            assert history.tip in self.judged
            assert faulty <= {finding.op for finding in live}, health

    def teardown(self):
        """Whatever went wrong before, one more push, and a rerun of each false slowdown, put everything right."""
        try:
            if not sys.exc_info()[0]:
                self.work_off_the_queue(restart=False)
                self.push([None], then="wait")
                self.work_off_the_queue(restart=False)
                for finding in self._live():
                    if finding.op == "sum":
                        self.service.client.retry(finding.run)
                        self.work_off_the_queue(restart=False)
                self.it_tells_the_truth()
                self.it_names_only_what_was_planted()
                self._it_is_exact()
        finally:
            if isinstance(sys.exc_info()[1], Exception):
                print(self._story())
            self.service.client.remove_project(self.name)

    def _it_is_exact(self):
        history, health, live = self.history, self.service.client.health(self.name), self._live()
        assert (health.commit.sha, health.detail) == (history.tip, "")
        assert {finding.op for finding in live} == history.commits[history.tip].faulty
        line = history.line()
        for finding in live:
            assert finding.bad in line and not finding.bisecting
            all_build = all(commit.builds for commit in history.commits.values())
            assert finding.culprit in line or self.hindered or not all_build, finding

    def _move(self, before, changes, *, late=False):
        for change in changes:
            self.history.commit(change if change in OPS else None, builds=change != "broken")
        if before != self.history.tip:
            self.pushes.append((before, self.history.tip))
            self.held_back.append(self.pushes[-1]) if late else self._deliver(*self.pushes[-1])

    def _deliver_held_back(self):
        while self.held_back:
            self._deliver(*self.held_back.pop(0))

    def _deliver(self, before, after):
        request = signed("github", *push("github", before, after))
        self.service.http.post(f"/api/v1/hooks/github/{self.name}", **request).raise_for_status()

    def _pick(self, pick, condition):
        self.service.rest()
        runs = self.service.ask(f"SELECT id, purpose FROM runs WHERE {condition} ORDER BY id DESC LIMIT 8")
        return runs[pick % len(runs)] if runs else None

    def _live(self):
        self.service.rest()
        return [finding for finding in self.service.client.findings(self.name) if finding.state != "fixed"]

    def _story(self):
        """What happened, with commits by their numbers."""
        commits = [f"{sha} {commit}" for sha, commit in self.history.commits.items()]
        queries = (
            "SELECT id, base, head, state, compared_with, run_id FROM changes",
            "SELECT id, purpose, base, head, status, verdict, retry_of, case_ids FROM runs",
            "SELECT id, op, state, good, bad, culprit, fixed_by, may_be_fixed, run_id, repeats FROM findings",
        )
        text = "\n".join(
            [*commits, f"tip {self.history.tip}", *(str(row) for query in queries for row in self.service.ask(query))]
        )
        for number, sha in enumerate(self.history.commits):
            text = text.replace(sha, f"c{number}")
        return text


def test_health_findings_and_culprits_follow_the_planted_history(tmp_path):
    service = Service(tmp_path)
    options = settings(
        max_examples=max(STEPS // 100, 2),
        stateful_step_count=min(STEPS // 2, 40),
        derandomize=False,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    try:
        round_number = 0
        while service.counts["steps"] < STEPS or not all(service.counts[each] for each in MUST_HAPPEN):
            assert service.counts["steps"] < STEPS + 1000, service.counts
            round_number += 1
            run_state_machine_as_test(seed(f"{SEED} {round_number}")(lambda: Project(service)), settings=options)
    finally:
        service.stack.close()
        print(dict(service.counts))


def test_the_model_notices_a_service_that_skips_an_unjudged_push(tmp_path, monkeypatch):
    def walk():
        project = Project(service)
        project.push(["exp"], then="cancel")
        project.push([None], then="finish")
        project.work_off_the_queue(restart=False)
        project.it_tells_the_truth()

    service = Service(tmp_path)
    with service.stack:
        walk()
        monkeypatch.setattr(Pushes, "bases_for", lambda pushes, push: [push.base])
        with pytest.raises(AssertionError, match="healthy"):
            walk()


def test_a_culprit_that_outlasts_a_force_push_in_its_bisection_gets_its_fix(tmp_path):
    """Whether or not the finding was closed as dropped meanwhile, which only the newest push does."""
    service = Service(tmp_path)
    with service.stack:
        for is_newest in (True, False):
            project = Project(service)
            project.push(["exp", None, None], then="finish")
            project.claim()
            project.force_push(back=1, changes=["exp", None], forget=False)
            project.claim()
            if not is_newest:
                project.push([None], then="cancel")
            project.finish(1, fails=False)
            project.teardown()
