"""On GitLab a status lives in a pipeline, and one pipeline decides whether a merge request can be merged."""

import pytest

from service.forge import ZERO
from service.lab import EXP
from service.samples import eventually

pytestmark = pytest.mark.parametrize("lab", ["gitlab"], indirect=True)
REQUEST = "refs/merge-requests/5"


@pytest.fixture(autouse=True)
def _on_a_branch(lab):
    lab.client.automate(lab.name, branches=["*"])
    lab.repository.git("switch", "--create", "topic")


@pytest.mark.parametrize("branch_has_ci", [False, True])
def test_a_branchs_pass_does_not_hide_its_merge_requests_failed_ci(lab, branch_has_ci):
    head = lab.commit()
    if branch_has_ci:
        lab.forge.run_ci(head, "topic")
    lab.forge.run_ci(head, f"{REQUEST}/head", passes=False)
    lab.request(head)
    lab.push(ZERO, head, "refs/heads/topic")
    lab.settle()
    assert (lab.forge.states(head)[-1], lab.forge.may_merge()) == ("success", False)


def test_a_branch_with_no_merge_request_gets_its_verdict_in_its_own_pipeline(lab):
    lab.forge.is_open, head = False, lab.commit({EXP: 100})
    _, event = lab.forge.run_ci(head, "topic")
    lab.push(ZERO, head, "refs/heads/topic")
    lab.settle()
    posted = {(each["state"], each["pipeline"]) for each in lab.forge.statuses}
    assert posted == {("failed", event["object_attributes"]["id"])}


def test_a_delivery_that_beats_its_pipeline_leaves_no_other_pipeline_behind(lab):
    lab.forge.run_ci(lab.first, "main")
    lab.request(head := lab.commit())
    lab.settle()
    assert lab.forge.statuses == []
    lab.deliver(lab.forge.run_ci(head, f"{REQUEST}/head"))
    eventually(lambda: lab.forge.states(head) == ["success"])
    assert (len(lab.forge.pipelines), lab.forge.may_merge()) == (2, True)


def test_a_rerun_pipeline_and_a_merge_train_get_the_failure_too(lab):
    head, merged, squashed = lab.commit({EXP: 100}), "c" * 40, "d" * 40
    lab.forge.parents = {merged: [lab.first, head], squashed: [lab.first]}
    lab.forge.run_ci(head, f"{REQUEST}/head")
    lab.request(head)
    lab.settle()
    for sha, kind in ((head, "head"), (merged, "train"), (squashed, "train")):
        event = lab.forge.run_ci(sha, f"{REQUEST}/{kind}")
        assert lab.forge.may_merge()
        lab.deliver(event)
        lab.settle()
        assert not lab.forge.may_merge()
    assert (lab.deliver(event).json()["outcome"], len(lab.runs())) == ("ignored", 1)
