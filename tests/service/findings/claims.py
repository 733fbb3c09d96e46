"""Holds each commit, worker and figure that the service names to the planted history."""

import re

from dashboards.browsing import text_of
from service.findings.planted import CASES, OPS

IMPORTED = "b.py::test_exp"


class Claims:
    def __init__(self, service, name, history):
        self.service, self.name, self.history = service, name, history
        self.workers = {}  # by run and case
        self.misread = set()  # runs in which sum seemed slower
        self.imports = {}  # their commits, by run

    def seconds_of(self, sha):
        """What the other tool measured."""
        return 1 + list(self.history.commits).index(sha)

    def check(self, op):
        """Of the histories, only the op's."""
        client = self.service.client
        found = [client.finding(each.id) for each in client.findings(self.name)]
        for finding in found:
            self._check_finding(finding)
        self._check_strip({sha for each in found if each.op == "sum" for sha in (each.culprit, each.fixed_by)})
        self._check_history(op)
        self._check_matrix()
        shown = {
            (each.commit, each.seconds) for series in client.history(self.name, IMPORTED) for each in series.points
        }
        stored = {(sha, self.seconds_of(sha)) for sha in self.imports.values()}
        assert {each for each in stored if each[0] in self.history.line()} <= shown <= stored
        for finding in found[:1]:
            page = self._page(f"/findings/{finding.id}")
            assert re.findall(r"Culprit (\w{8})", page) == [sha[:8] for sha in [finding.culprit] if sha]
            assert re.search(
                f"{finding.summary} .* on {finding.worker}, .* Case shown \\S+ in run {finding.run} ", page
            )

    def _check_finding(self, finding):
        history, op = self.history, finding.op
        assert finding.summary == f"{op} got worse in run {finding.run}", finding
        assert finding.worker == self.workers[finding.run, finding.case], finding
        for repeat in finding.repeats:
            assert repeat.worker == self.workers[repeat.run, finding.case], finding
        for step in (each for each in finding.steps if each.verdict in ("passed", "regressed")):
            assert (step.verdict == "regressed") == history.worsens(step.base, step.head, op), finding
        if op == "sum":
            assert finding.run in self.misread, finding
            return
        assert history.worsens(finding.good, finding.bad, op) and finding.standing != "ruled_out", finding
        assert finding.culprit is None or history.plants(finding.culprit, op), finding
        if finding.fixed_after:
            assert history.worsens(finding.fixed_by, finding.fixed_after, op), finding
        elif finding.fixed_by:
            assert history.mends(finding.fixed_by, op), finding

    def _check_strip(self, misread):
        page = self.service.http.get(f"/projects/{self.name}").raise_for_status().text
        for sha, effect in re.findall(r'commits/(\w{40})" title="[^"]*: (brought|fixed)', page):
            did = self.history.plants if effect == "brought" else self.history.mends
            assert sha in misread or any(did(sha, op) for op in OPS), (sha, effect)

    def _check_history(self, op):
        history = self.history
        for series in self.service.client.history(self.name, CASES[op]):
            for point in series.points:
                assert point.worker == self.workers[point.run, CASES[op]], point
                assert (point.seconds or point.max_error) == history.level(point.commit, op), point
                assert (point.within_tolerance is False) == ((op, point.worker) == ("tan", "odd")), point
        page = self.service.http.get(f"/projects/{self.name}/history", params={"op": op}).text
        full = {sha[:8]: sha for sha in history.commits}
        for verb, sha in re.findall(r"Finding \d+ (came with|was fixed by) (\w{8})", page):
            assert (history.plants if verb == "came with" else history.mends)(full[sha], op), (verb, sha)

    def _check_matrix(self):
        page = self._page(f"/projects/{self.name}/matrix")
        assert set(re.findall(r"(?:fail in run \d+|failed) on (\w+)", page)) <= {"odd"}, page
        assert set(re.findall(r"passes in run \d+ on (\w+)", page)) <= {"bench"}, page

    def _page(self, address):
        return text_of(self.service.http.get(address).raise_for_status().text)
