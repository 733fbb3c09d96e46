"""A branch is healthy only up to its last judged commit, whatever happens to its pushes."""

import pytest

from opgauge_service.findings.review import Review
from repositories import Repository
from service.forge import ZERO
from service.lab import EXP, SOFTMAX, SUM


def states(lab):
    return [(each.op, each.state, each.culprit) for each in lab.findings()]


def health(lab):
    return lab.client.health(lab.name)


def unjudged_push(lab, factors=None):
    before, after = lab.repository.git("rev-parse", "HEAD"), lab.commit(factors)
    run = lab.push(before, after)["run"]
    lab.client.cancel(run)
    lab.settle()
    return after, run


def rewind(lab, sha, levels=None):
    lab.repository.git("reset", "--hard", sha)
    lab.levels = {EXP: 1, SOFTMAX: 1, SUM: 1} | (levels or {})


def test_a_push_after_cancelled_ones_is_compared_with_the_last_judged_commit(lab):
    judged = lab.push_commit()
    culprit, run = unjudged_push(lab, {EXP: 100})
    now = health(lab)
    assert (now.state, now.commit.sha, now.newest) == ("unknown", judged, culprit)
    assert f"run {run} was cancelled" in now.detail
    assert next(lab.client.deliveries(lab.name)).state == "cancelled"
    unjudged_push(lab)
    head = lab.push_commit()
    assert [each.base for each in lab.runs() if (each.purpose, each.head) == ("push", head)] == [judged]
    assert (states(lab), health(lab).state) == ([("exp", "open", culprit)], "regressed")


@pytest.mark.parametrize("begun", [False, True])
def test_a_push_that_relied_on_one_that_is_cancelled_later_is_compared_from_further_back(lab, begun):
    culprit, head = lab.commit({EXP: 100}), lab.commit()
    first = lab.push(lab.first, culprit)["run"]
    lab.push(culprit, head)
    lab.settle(work=False)
    if begun:
        assert lab.client.claim("bench", wait=25).run == first
        lab.work(wait=25)
        assert health(lab).state == "unknown"
    lab.client.cancel(first)
    lab.settle(work=False)
    lab.settle()
    assert (states(lab), lab.forge.states(head)[-1]) == ([("exp", "open", culprit)], "failure")
    assert sum(run.purpose == "push" for run in lab.runs()) == 2 + begun


def test_the_first_push_of_a_branch_may_go_unjudged(lab):
    culprit = lab.commit({EXP: 100})
    lab.client.cancel(lab.push(ZERO, culprit)["run"])
    lab.push_commit()
    assert states(lab) == [("exp", "open", culprit)]


@pytest.mark.parametrize("how", ["redeliver", "retry", "submit"])
def test_an_unjudged_push_can_be_taken_up_again(lab, how):
    head, run = unjudged_push(lab)
    if how == "redeliver":
        assert lab.push(lab.first, head)["outcome"] == "run"
    elif how == "retry":
        lab.client.retry(run)
    else:
        lab.client.submit(lab.name, "main", lab.first, checks=["latency"])
        lab.settle()
        assert health(lab).state == "unknown"  # half the checks answer for no push
        lab.client.submit(lab.name, "main", lab.first)
    lab.settle()
    assert (health(lab).state, lab.forge.states(head)[-1]) == ("healthy", "success")
    assert lab.push(lab.first, head)["outcome"] == "duplicate"


def test_a_single_run_that_fails_and_an_error_both_end_health(lab):
    lab.push_commit()
    lab.alter = lambda report: report.model_copy(update={"verdict": "failed"})
    run = lab.client.submit(lab.name, "main")
    lab.settle()
    assert (health(lab).state, f"run {run.id}" in health(lab).detail) == ("regressed", True)
    lab.alter = lambda report: report.model_copy(update={"verdict": "error", "reason": "exp was not judged"})
    lab.commit()
    lab.client.submit(lab.name, "main", "main~")
    lab.settle()
    assert health(lab).state == "error"


def test_a_force_push_back_closes_what_it_drops_and_the_same_push_brings_it_back(lab):
    culprit = lab.push_commit({EXP: 100})
    rewind(lab, lab.first)
    lab.push(culprit, lab.first)
    lab.settle()
    assert (states(lab), health(lab).state) == ([("exp", "fixed", culprit)], "healthy")
    assert (health(lab).newest, lab.findings()[0].dropped) == (lab.first, True)
    rewind(lab, culprit)
    lab.push(lab.first, culprit)
    lab.settle()
    assert states(lab) == [("exp", "open", culprit)]


def test_a_force_push_that_drops_the_fix_opens_the_finding_again(lab):
    culprit, fix = lab.push_commit({EXP: 100}), lab.push_commit({EXP: 0.01})
    rewind(lab, culprit)
    lab.push(fix, culprit)
    lab.settle()
    assert states(lab) == [("exp", "open", culprit)]


@pytest.mark.parametrize("judged_first", [True, False])
def test_a_rebase_keeps_its_regression_and_gets_a_culprit_that_is_on_the_branch(lab, judged_first):
    old = lab.commit({EXP: 100})
    lab.push(lab.first, old)
    if judged_first:
        lab.settle()
        lab.client.accept(lab.findings()[0].id, "intended")
    rewind(lab, lab.first)
    _, culprit, head = (lab.commit(each) for each in (None, {EXP: 100}, None))
    lab.push(old, head)
    lab.settle()
    assert states(lab) == [("exp", "accepted" if judged_first else "open", culprit)]


def test_another_repository_starts_afresh_and_another_address_of_the_same_does_not(lab, tmp_path):
    culprit = lab.push_commit({EXP: 100})
    lab.client.change_project(lab.name, repository=f"{lab.repository.path}/.")
    assert health(lab).state == "unknown"
    lab.push_commit()
    assert (states(lab), health(lab).state) == ([("exp", "open", culprit)], "regressed")

    lab.repository, lab.levels[EXP] = Repository(tmp_path / "other"), 1
    lab.client.change_project(lab.name, repository=str(lab.repository.path))
    root, head = lab.commit(), lab.push_commit()
    assert (states(lab), health(lab).state, health(lab).commit.sha) == ([("exp", "fixed", culprit)], "healthy", head)
    assert [point.commit for point in lab.client.history(lab.name, EXP)[0].points] == [root, head]


def test_a_run_whose_findings_cannot_be_drawn_is_not_taken_for_a_pass(lab, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Review, "on_default_branch", lambda review: 1 / 0)
        culprit = lab.push_commit({EXP: 100})
    assert (health(lab).state, "Retry the run" in health(lab).problems[0]) == ("error", True)
    lab.client.retry(lab.runs()[0].id)
    lab.settle()
    assert (states(lab), health(lab).problems) == ([("exp", "open", culprit)], [])


def test_a_pass_on_a_like_worker_outvotes_no_wrong_output(lab):
    head = lab.push_commit({EXP: 100})
    lab.worker, lab.alter = "twin", lambda report: report.model_copy(update={"verdict": "passed", "findings": []})
    lab.client.retry(lab.runs()[0].id)
    lab.settle()
    assert (states(lab), lab.forge.states(head)[-1]) == ([("exp", "open", head)], "failure")
    (problem,) = health(lab).problems
    assert "regressed on bench" in problem and "passed on twin" in problem
