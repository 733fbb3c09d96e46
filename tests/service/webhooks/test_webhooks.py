"""From a delivery to the status and comment on the forge."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from opgauge.records import Report
from service.forge import ZERO, push
from service.lab import EXP, SOFTMAX, SUM
from service.samples import eventually

every_forge = pytest.mark.parametrize("lab", ["github", "gitlab", "gitea"], indirect=True)


def failure(lab):
    return "failed" if lab.forge.kind == "gitlab" else "failure"


def topic_commit(lab, factors=None):
    if lab.repository.git("branch", "--show-current") != "topic":
        lab.repository.git("switch", "--create", "topic")
    return lab.commit(factors)


@pytest.mark.parametrize("lab", ["github", "gitlab"], indirect=True)
def test_one_push_of_64_commits_ends_with_both_culprits_on_the_forge_and_in_the_chat(lab):
    lab.client.automate(lab.name, notify_url=f"{lab.forge.url}/chat/secret")
    faults = {19: {SOFTMAX: 1000}, 45: {SUM: 1.2}}
    shas = [lab.first, *(lab.commit(faults.get(number), builds=number != 32) for number in range(1, 65))]
    delivery = lab.push(shas[0], shas[64])
    lab.settle(work=False)
    lab.settle()

    found = [(each.op, each.kind, each.state, each.culprit) for each in lab.findings()]
    assert found == [("softmax", "accuracy", "open", shas[19]), ("sum", "latency", "open", shas[45])]
    built = {sha for job in lab.jobs for sha in (job.base, job.head)}
    assert shas[32] in built
    assert len(built) == lab.client.finding(lab.findings()[0].id).builds <= 18
    assert not any(EXP in job.case_ids for job in lab.jobs[1:])
    last = lab.forge.statuses[-1]
    assert (lab.forge.states(shas[64])[0], last["state"]) == ("pending", failure(lab))
    assert last["target_url"] == f"{lab.served.url}/runs/{delivery['run']}"
    assert shas[19][:8] in last["description"] and shas[45][:8] in last["description"]
    (comment,) = lab.forge.comments
    assert all(text in comment["body"] for text in (f"Culprit: {shas[19]}", f"Culprit: {shas[45]}", "reproduce("))
    (message,) = lab.forge.chat
    assert all(text in message["text"] for text in (shas[19][:12], shas[45][:12], "&lt;!channel&gt;"))


@every_forge
def test_a_delivery_that_comes_again_even_at_once_and_under_a_new_id_makes_one_run(lab):
    event = push(lab.forge.kind, lab.first, lab.commit())
    with ThreadPoolExecutor(4) as pool:
        replies = list(
            pool.map(lambda number: lab.deliver(event, form=number % 2 and lab.forge.kind != "gitlab"), range(4))
        )
    assert [reply.status_code for reply in replies] == [200] * 4
    (run,) = lab.runs()
    listed = sorted((each.outcome, each.run) for each in lab.client.deliveries(lab.name))
    assert listed == [("duplicate", run.id)] * 3 + [("run", run.id)]


def test_bad_deliveries_start_nothing_and_only_the_latest_few_are_kept(lab):
    event = push("github", lab.first, lab.commit())
    assert {lab.deliver(event, secret="wrong").status_code for _ in range(22)} == {401}
    assert "after must be" in lab.deliver(push("github", lab.first, "--upload-pack=x")).json()["detail"]
    assert lab.deliver(("ping", {"zen": "hello"})).json()["outcome"] == "ignored"
    lab.client.change_project(lab.name, webhook_secret=None)
    assert lab.deliver(event, secret="").status_code == 403
    assert [each.outcome for each in lab.client.deliveries(lab.name)].count("rejected") == 20
    assert lab.runs() == []


@every_forge
def test_a_pull_request_is_held_to_its_merge_base_and_keeps_one_comment(lab):
    faulty = topic_commit(lab, {SOFTMAX: 1000})
    lab.repository.git("switch", "main")
    lab.levels[SOFTMAX] = 1
    lab.commit({SUM: 0.5})
    lab.request(faulty)
    lab.settle()
    assert (lab.runs()[0].base, lab.forge.states(faulty)[-1]) == (lab.first, failure(lab))
    body = lab.forge.comments[0]["body"]
    assert body.index("softmax got worse") < body.index("reproduce(") and "sum got worse" not in body
    assert lab.findings() == []

    lab.repository.git("switch", "topic")
    lab.levels[SUM] = 1
    mended = lab.commit()
    lab.request(mended, "push", second=1)
    lab.settle()
    assert lab.forge.states(mended)[-1] == "success"
    assert ["opgauge: passed" in each["body"] for each in lab.forge.comments] == [True]


@every_forge
def test_a_newer_push_cancels_the_older_run_and_a_late_delivery_cancels_nothing(lab):
    first, second, third = (topic_commit(lab) for _ in range(3))
    lab.request(first)
    lab.request(third, "push", second=2)
    assert lab.request(second, "push", second=1)["outcome"] == "ignored"
    assert lab.request(third, "reopen", second=3)["outcome"] == "duplicate"
    assert [(run.head, run.status) for run in lab.runs()] == [(first, "cancelled"), (third, "queued")]
    assert lab.request(third, "close", second=4)["outcome"] == "cancelled"
    assert lab.request(third, "reopen", second=5)["outcome"] == "run"
    lab.settle()
    assert lab.forge.states(first)[-1] in ("error", "canceled")
    assert lab.forge.states(third)[-1] == "success"


@every_forge
def test_a_fork_waits_for_approval_at_every_commit(lab):
    first, second = topic_commit(lab), topic_commit(lab)
    old = lab.request(first, fork=True)["approval"]
    lab.settle()
    assert (lab.runs(), lab.forge.states(first)) == ([], ["pending"])
    assert lab.forge.kind != "gitlab" or lab.forge.statuses[0]["project"] == "8"
    new = lab.request(second, "push", fork=True, second=1)["approval"]
    assert [each.id for each in lab.client.approvals(lab.name)] == [new]
    assert lab.http.post(f"/approvals/{old}/approve").status_code == 409
    assert lab.client.approve(new).run == lab.client.approve(new).run
    lab.settle()
    assert ([job.untrusted for job in lab.jobs], lab.forge.states(second)[-1]) == ([True], "success")
    third = lab.request(topic_commit(lab), "push", fork=True, second=2)
    assert lab.client.decline(third["approval"]).state == "declined"
    assert len(lab.runs()) == 1


def test_branches_tags_force_pushes_and_queues_get_the_right_base(lab):
    tip = lab.commit()
    one, two = topic_commit(lab), topic_commit(lab, {EXP: 100})
    lab.client.automate(lab.name, branches=["*", "!wip/*"], tags=["v*"])
    assert (
        lab.push(ZERO, two, "refs/heads/wip/x")["outcome"] == lab.push(ZERO, two, "refs/tags/x")["outcome"] == "ignored"
    )
    lab.push(ZERO, two, "refs/heads/topic")
    lab.push("f" * 40, one, "refs/heads/topic")  # from a commit that is gone
    lab.push(ZERO, tip)
    lab.push(ZERO, tip, "refs/tags/v1")
    entry = {"head_sha": one, "base_sha": lab.first, "base_ref": "refs/heads/main"}
    lab.deliver(("merge_group", {"action": "checks_requested", "merge_group": entry}))
    lab.deliver(("", {"ref": "refs/heads/topic", "before": one, "after": two}), "generic")
    lab.settle()
    expected = [(tip, two), (tip, one), (lab.first, tip), (None, tip), (lab.first, one), (one, two)]
    assert [(run.base, run.head) for run in lab.runs()] == expected
    assert {each["context"] for each in lab.forge.statuses if each["sha"] == one} == {
        f"opgauge/{lab.name}",
        f"opgauge/{lab.name} (push)",
    }
    assert lab.findings() == []

    lab.push(two, lab.commit(), "refs/heads/topic")
    assert lab.push(two, ZERO, "refs/heads/topic")["outcome"] == "cancelled"
    assert lab.runs()[-1].status == "cancelled"


def test_a_regression_in_a_push_that_does_not_build_is_caught_by_the_next(lab):
    culprit = lab.commit({EXP: 100})
    lab.commit()
    broken = lab.commit(builds=False)
    lab.push(lab.first, broken)
    lab.settle()
    assert (lab.forge.states(broken)[-1], lab.client.health(lab.name).state) == ("error", "error")
    mended = lab.push_commit()
    assert (lab.forge.states(mended)[-1], [each.culprit for each in lab.findings()]) == ("failure", [culprit])


def test_a_retried_run_answers_in_place_of_the_cancelled_one(lab):
    head = topic_commit(lab)
    run = lab.request(head)["run"]
    lab.client.cancel(run)
    lab.settle()
    again = lab.client.retry(run)
    lab.settle()
    assert (lab.forge.states(head)[-2:], lab.forge.statuses[-1]["target_url"]) == (["error", "success"], again.url)


def test_a_rate_limit_is_waited_out_and_a_refused_token_is_shown_and_tried_again(lab):
    lab.forge.failures.append((403, {"Retry-After": 2}))
    head = topic_commit(lab)
    lab.request(head)
    lab.settle()
    eventually(lambda: lab.forge.states(head)[-1:] == ["success"])
    assert lab.forge.requests[1][0] - lab.forge.requests[0][0] >= 2

    lab.forge.token = "renewed"
    head = topic_commit(lab, {EXP: 100})
    lab.request(head, "push", second=1)
    lab.settle()
    assert "HTTP 401" in next(lab.client.deliveries(lab.name)).answer_problem
    assert "HTTP 401" in lab.client.health(lab.name).problems[0]
    lab.client.change_project(lab.name, forge=lab.forge.settings | {"token": "renewed"})
    eventually(lambda: lab.forge.states(head) == ["failure"] and "exp got worse" in str(lab.forge.comments))
    eventually(lambda: next(lab.client.deliveries(lab.name)).answer_problem is None)


def test_an_answer_on_which_the_forge_fails_holds_up_no_other(lab):
    first, second = topic_commit(lab), topic_commit(lab)
    lab.forge.gone.add(first)
    lab.request(first)
    lab.request(second, number=6)
    lab.settle()
    assert (lab.forge.states(first), lab.forge.states(second)[-1:]) == ([], ["success"])
    lab.forge.gone.clear()
    eventually(lambda: lab.forge.states(first) == ["success"])


@every_forge
def test_a_merged_pull_request_hears_of_the_culprit(lab):
    head = lab.commit({EXP: 100})
    lab.forge.merged[head] = 5
    lab.push(lab.first, head)
    lab.settle()
    (comment,) = lab.forge.comments
    assert ("/5/" in comment["thread"], f"Culprit: {head}" in comment["body"]) == (True, True)


def test_a_declined_fork_can_still_be_approved_until_it_is_closed(lab):
    def states():
        return [each.state for each in lab.client.deliveries(lab.name) if each.state]

    first, second = (lab.request(topic_commit(lab), fork=True, number=number)["approval"] for number in (5, 6))
    for approval in (first, second):
        lab.client.decline(approval)
    assert (states(), list(lab.client.approvals(lab.name))) == (["declined"] * 2, [])
    lab.request(lab.first, "close", number=6, second=1)
    assert [each.id for each in lab.client.approvals(lab.name, declined=True)] == [first]
    lab.client.approve(first)
    lab.settle()
    assert states() == ["superseded", "superseded", "judged"]


def test_a_new_forge_token_is_tried_at_once(lab):
    lab.forge.failures.append((429, {"Retry-After": 3600}))
    head = lab.push_commit()
    assert lab.forge.states(head) == []
    lab.client.change_project(lab.name, forge=lab.forge.settings)
    lab.settle()
    assert lab.forge.states(head) == ["success"]


def test_a_rename_leaves_no_status_pending_under_the_old_name(lab):
    old = lab.name
    lab.request(topic_commit(lab))
    lab.settle(work=False)
    lab.name = lab.client.rename_project(old, f"{old}-new").name
    lab.settle()
    states = {each["context"]: each["state"] for each in lab.forge.statuses}
    assert states == {f"opgauge/{old}": "success", f"opgauge/{lab.name}": "success"}


def test_a_failed_clone_is_summed_up_by_its_cause(lab):
    reason = "git clone failed: Cloning into '/tmp/x'...\nfatal: Authentication failed\nPlease try again"
    lab.alter = lambda report: Report(verdict="error", reason=reason)
    lab.push_commit()
    assert lab.forge.statuses[-1]["description"] == "Could not judge: git clone failed: fatal: Authentication failed"
