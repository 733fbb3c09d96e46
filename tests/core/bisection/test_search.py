"""The search for culprits on made-up histories, where each commit's effect is known."""

import math
import random
from datetime import UTC, datetime
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opgauge.api.jobs import Commit
from opgauge.bisection.culprits import CulpritSearch
from opgauge.bisection.fixes import FixSearch
from opgauge.bisection.lines import Graph
from opgauge.records import Accuracy, CaseResult, Finding, Latency, Report, Score, Timing

THRESHOLD = 1.03


def sha(name):
    return name.encode().hex().ljust(40, "0")


def name_of(commit):
    return bytes.fromhex(commit).rstrip(b"\0").decode()


class History:
    """`effects` multiply a case's time or error from a commit on."""

    def __init__(self, parents, effects, broken=(), raising=(), unsure=()):
        self.parents, self.effects, self.broken, self.raising, self.unsure = parents, effects, broken, raising, unsure
        self.cases = sorted({case for each in effects.values() for case in each})
        self.steps, self.undoing = [], {}

    @classmethod
    def line(cls, length, effects, **more):
        return cls({f"c{n}": [f"c{n - 1}"] if n else [] for n in range(length + 1)}, effects, **more)

    def ancestry(self, name):
        found, pending = set(), [name]
        while pending:
            if (each := pending.pop()) not in found:
                found.add(each)
                pending += self.parents[each]
        return found

    def level(self, name, case):
        return math.prod(self.effects.get(each, {}).get(case, 1) for each in self.ancestry(name))

    def result(self, base, head, case):
        before, after = self.level(base, case), self.level(head, case)
        names = {"id": case, "op": case.partition("/")[0], "dtype": "float32"}
        if case.endswith("timed"):
            ratio = after / before
            verdict = "slower" if ratio > THRESHOLD else "same"
            width = 1.5 if head in self.unsure else 1.002
            bounds = {"ratio": ratio, "low": ratio / width, "high": ratio * width}
            times = {"base": Timing(seconds=before), "head": Timing(seconds=after)}
            return CaseResult(**names, latency=Latency(verdict="unsure" if width > 1.1 else verdict, **bounds, **times))
        scores = [Score(within_tolerance=True, max_error=each, rms_error=each, outputs=999) for each in (before, after)]
        if head in self.raising:
            scores[1] = Score(within_tolerance=False, fault="exception", detail="SyntaxError: invalid syntax")
        verdict = "regressed" if after > 3 * before or head in self.raising else "same"
        return CaseResult(**names, accuracy=Accuracy(verdict=verdict, base=scores[0], head=scores[1]))

    def compare(self, base, head, cases):
        if {base, head} & set(self.broken):
            return Report(verdict="error", reason="the build failed")
        results = [self.result(base, head, case) for case in sorted(cases)]
        groups = {}
        for each in results:
            if (each.accuracy or each.latency).verdict in ("regressed", "slower"):
                groups.setdefault((each.op, "latency" if each.latency else "accuracy"), []).append(each.id)
        findings = [
            Finding(op=op, kind=kind, summary=op, rank="ordinary", cases=ids) for (op, kind), ids in groups.items()
        ]
        return Report(verdict="regressed" if findings else "passed", findings=findings, cases=results)

    def drive(self, search):
        while step := search.next_step():
            self.steps.append(step)
            assert len(self.steps) < 200
            search.comparisons.record(step, self.compare(name_of(step.base), name_of(step.head), step.cases))
        self.builds = len(search.comparisons.built)

    def bisect(self, good, bad, most_builds=30):
        inside = self.ancestry(bad) - self.ancestry(good)
        facts = {"subject": "", "author": "", "committed_at": datetime.now(UTC)}
        commits = [
            Commit(sha=sha(name), parents=list(map(sha, parents)), **facts)
            for name, parents in reversed(self.parents.items())
            if name in inside
        ]
        report = self.compare(good, bad, self.cases)
        search = CulpritSearch(
            Graph(commits),
            sha(good),
            sha(bad),
            report,
            report.findings,
            most_builds,
            lambda commit: self.undoing.get(commit, ()),
        )
        self.drive(search)
        self.blames = search.blames()
        return sorted(
            (
                name_of(each.culprit) if each.culprit else f"{name_of(each.good)}..{name_of(each.bad)}",
                each.finding.cases,
            )
            for each in self.blames
        )


def test_two_faults_and_a_broken_commit_among_64_take_at_most_18_builds_wherever_they_lie():
    draw, decided = random.Random(0), 0
    for _ in range(300):
        wrong, slow, broken = (f"c{n}" for n in (draw.randint(1, 64), draw.randint(1, 64), draw.randint(1, 63)))
        broken = draw.choice([broken, "c32", "c16", "c48"])  # where halving goes first
        effects = {wrong: {"exp/a": 100}}
        effects.setdefault(slow, {})["sum/timed"] = 1.2
        history = History.line(64, effects, broken=[broken])
        found = history.bisect("c0", "c64")
        assert history.builds <= 18
        if not {wrong, slow} & {broken, f"c{int(broken[1:]) + 1}"}:
            assert found == sorted([(wrong, ["exp/a"]), (slow, ["sum/timed"])])
            decided += 1
    assert decided > 250


@given(st.integers(1, 40), st.sets(st.integers(1, 39), max_size=15), st.integers(2, 30))
def test_the_true_culprit_is_always_among_the_suspects_and_the_budget_is_kept(culprit, broken, most_builds):
    history = History.line(40, {f"c{culprit}": {"exp/a": 100}}, broken=[f"c{n}" for n in broken])
    history.bisect("c0", "c40", most_builds)
    (blame,) = history.blames
    assert sha(f"c{culprit}") in blame.suspects
    assert blame.culprit in (None, sha(f"c{culprit}"))
    assert history.builds <= most_builds


def test_cases_of_one_op_with_different_causes_get_their_own_culprits():
    history = History.line(20, {"c4": {"exp/a": 100, "exp/b": 100}, "c15": {"exp/c": 100}})
    assert history.bisect("c0", "c20") == [("c15", ["exp/c"]), ("c4", ["exp/a", "exp/b"])]


@pytest.mark.parametrize(("case", "factor"), [("sum/timed", 1.2), ("sum/a", 50)])
def test_a_case_that_got_worse_twice_has_two_culprits(case, factor):
    history = History.line(20, {"c4": {case: factor}, "c15": {case: factor}})
    assert history.bisect("c0", "c20") == [("c15", [case]), ("c4", [case])]


def test_a_case_that_only_just_regresses_does_not_blame_a_harmless_commit():
    history = History.line(20, {"c4": {"exp/a": 100, "exp/b": 2.9}, "c15": {"exp/b": 1.1}})
    assert history.bisect("c0", "c20") == [("c4", ["exp/a", "exp/b"])]


def test_a_gradual_slowdown_is_a_range_and_no_commit_is_blamed():
    history = History.line(10, {f"c{n}": {"sum/timed": 1.01} for n in range(1, 11)})
    assert history.bisect("c0", "c10") == [("c0..c10", ["sum/timed"])]
    assert "gradual" in history.blames[0].reason


@pytest.mark.parametrize("hindrance", ["broken", "raising"])
def test_a_commit_that_cannot_run_is_skipped_and_widens_the_answer_only_beside_the_culprit(hindrance):
    effects = {"c12": {"exp/a": 100}}
    assert History.line(16, effects, **{hindrance: ["c8"]}).bisect("c0", "c16") == [("c12", ["exp/a"])]
    assert History.line(16, effects, **{hindrance: ["c11"]}).bisect("c0", "c16") == [("c10..c12", ["exp/a"])]


def test_a_noisy_timing_is_tried_again_and_then_passed_over():
    history = History.line(16, {"c12": {"sum/timed": 1.2}}, unsure=["c8"])
    assert history.bisect("c0", "c16") == [("c12", ["sum/timed"])]
    assert [name_of(step.head) for step in history.steps].count("c8") == 2


def test_the_culprit_is_confirmed_against_its_parent_and_only_regressed_cases_are_run():
    history = History.line(16, {"c12": {"exp/a": 100, "log/a": 1.1}})
    history.bisect("c0", "c16")
    assert (sha("c11"), sha("c12")) in [(step.base, step.head) for step in history.steps]
    assert {step.cases for step in history.steps} == {frozenset({"exp/a"})}


MERGED = {"old": [], "s1": ["old"], "s2": ["s1"], "s3": ["s2"], "good": ["old"], "m1": ["good"]}


@pytest.mark.parametrize("parents", [["m1", "s3"], ["s3", "m1"]], ids=["merge", "pull"])
@pytest.mark.parametrize("culprit", ["s1", "s2", "s3", "m1", "merge", "bad"])
def test_merges_are_entered_and_an_old_branch_is_not_blamed_for_lacking_a_speed_up(culprit, parents):
    effects = {"good": {"sum/timed": 0.5}, culprit: {"sum/timed": 1.2}}
    history = History(MERGED | {"merge": parents, "bad": ["merge"]}, effects)
    assert history.bisect("good", "bad") == [(culprit, ["sum/timed"])]


@pytest.mark.parametrize(
    ("later", "fix"), [({"c9": 1 / 1.2}, "c9"), ({"c9": 0.9}, None), ({"c7": 0.9, "c13": 0.92}, "c13")]
)
def test_a_fix_is_the_commit_that_restores_the_old_level_and_not_one_that_only_helps(later, fix):
    history = History.line(16, {name: {"sum/timed": factor} for name, factor in ({"c2": 1.2} | later).items()})
    search = FixSearch(sha("c1"), [sha(f"c{n}") for n in range(4, 17)], "latency", ["sum/timed"], 30)
    history.drive(search)
    assert search.fix() == (fix and sha(fix))


def came_back(came, mended, back):
    return {f"c{came}": {"exp/a": 100}, f"c{mended}": {"exp/a": 0.01}, f"c{back}": {"exp/a": 100}}


def test_on_a_short_line_a_fault_that_was_mended_and_came_back_is_laid_at_its_return():
    for came, mended, back in combinations(range(1, 9), 3):
        assert History.line(8, came_back(came, mended, back)).bisect("c0", "c8") == [(f"c{back}", ["exp/a"])]


@given(st.sets(st.integers(1, 200), min_size=3, max_size=3).map(sorted))
def test_on_a_long_line_the_commit_that_undoes_the_first_culprit_leads_to_the_return(places):
    came, mended, back = places
    history = History.line(200, came_back(*places))
    history.undoing = {sha(f"c{came}"): [sha(f"c{mended}")]}
    assert history.bisect("c0", "c200") == [(f"c{back}", ["exp/a"])]


def test_a_report_that_ends_in_an_error_still_counts_for_the_cases_that_it_judged():
    class Gaps(History):
        def compare(self, base, head, cases):
            report = super().compare(base, head, cases)
            gap = CaseResult(id="log/a", op="log", dtype="float32", accuracy=Accuracy(verdict="unjudged"))
            cases = [gap if each.id == "log/a" and head == "c8" else each for each in report.cases]
            return report.model_copy(update={"cases": cases} | ({"verdict": "error"} if head == "c8" else {}))

    history = Gaps.line(16, {"c9": {"exp/a": 100, "log/a": 100}})
    assert history.bisect("c0", "c16") == [("c7..c9", ["log/a"]), ("c9", ["exp/a"])]
