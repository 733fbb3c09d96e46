"""What a rerun, or any other later measurement, does to a finding."""

import pytest

from opgauge.records import Latency, Timing
from service.lab import EXP, SUM

AS_BEFORE = Latency(verdict="same", ratio=1, low=0.99, high=1.01, base=Timing(seconds=1), head=Timing(seconds=1))


def finding_nothing(report):
    def same(result):
        accuracy = result.accuracy and result.accuracy.model_copy(update={"verdict": "same"})
        return result.model_copy(update={"accuracy": accuracy, "latency": result.latency and AS_BEFORE})

    return report.model_copy(update={"verdict": "passed", "findings": [], "cases": [*map(same, report.cases)]})


def rerun(lab, *outcomes):
    """Each says whether the next job finds what is there."""
    left = list(outcomes)
    lab.alter = lambda report: report if left.pop(0) else finding_nothing(report)
    lab.client.retry(lab.runs()[0].id)
    lab.settle()
    assert left == []


@pytest.mark.parametrize("pull_request", [None, 5])
def test_a_slowdown_is_ruled_out_by_two_runs_in_a_row_and_comes_back_with_a_third(lab, pull_request):
    def seen():
        (finding,) = lab.findings(pull_request=pull_request)
        assert finding.run == lab.runs()[0].id
        return finding.standing, finding.culprit, lab.forge.states(head)[-1]

    if pull_request:
        lab.repository.git("switch", "--create", "topic")
    head = lab.commit({SUM: 2})
    lab.request(head) if pull_request else lab.push(lab.first, head)
    lab.settle()
    alarming = seen()
    assert alarming == ("open", None if pull_request else head, "failure")
    rerun(lab, False, True)
    assert seen() == alarming
    rerun(lab, False, False)
    assert seen() == ("ruled_out", None, "success")
    assert "ruled out" in lab.forge.comments[0]["body"] and "Culprit" not in lab.forge.comments[0]["body"]
    assert pull_request or lab.client.health(lab.name).state == "healthy"
    rerun(lab, True)
    assert lab.findings(pull_request=pull_request)[0].standing == "open"
    assert lab.forge.states(head)[-1] == "failure"


def test_a_wrong_output_stands_whatever_a_rerun_finds(lab):
    head = lab.push_commit({EXP: 100})
    rerun(lab, False)
    rerun(lab, False)
    (finding,) = lab.findings()
    assert (finding.standing, finding.culprit, lab.forge.states(head)[-1]) == ("open", head, "failure")
    assert finding.doubt.count("on bench did not find it") == 2


def test_a_slowdown_that_its_bisection_does_not_find_is_measured_again_unasked(lab):
    lab.commit({SUM: 2})
    lab.push(lab.first, head := lab.commit())
    lab.alter = lambda report: report if len(lab.jobs) == 1 else finding_nothing(report)
    lab.settle()
    (finding,) = lab.findings()
    assert (finding.standing, finding.culprit, lab.forge.states(head)[-1]) == ("ruled_out", None, "success")


def test_a_rerun_that_finds_something_else_clears_nothing(lab):
    def only(op):
        def alter(report):
            cases = [a if a.op == op else b for a, b in zip(report.cases, finding_nothing(report).cases, strict=True)]
            return report.model_copy(
                update={"findings": [each for each in report.findings if each.op == op], "cases": cases}
            )

        return alter

    lab.alter = only("exp")
    head = lab.push_commit({EXP: 100, SUM: 2})
    lab.alter = only("sum")
    lab.client.retry(lab.runs()[0].id)
    lab.settle()
    lab.client.accept(lab.findings()[1].id, "intended")
    lab.settle()
    assert lab.forge.states(head)[-1] == "failure" and "exp got worse" in lab.forge.statuses[-1]["description"]
