"""A finding's life over many commits."""

from datetime import UTC, datetime, timedelta

import pytest

from opgauge.client import Refused
from opgauge.records import Metric, Speedup
from service.lab import EXP, SOFTMAX, SUM
from service.samples import eventually

OTHER_EXP = "exp/float32/9/large"


def states(lab):
    return [(each.op, each.state, each.culprit, each.fixed_by) for each in lab.findings()]


def run_schedule(lab, anchor):
    count = len(lab.runs())
    lab.client.automate(lab.name, schedule=None)
    lab.client.automate(lab.name, schedule={"anchor": anchor})
    eventually(lambda: len(lab.runs()) > count)
    lab.settle()


@pytest.mark.parametrize(("case", "worse", "helps"), [(SUM, 1.25, 0.9), (EXP, 1000, 0.1)])
def test_it_is_opened_once_and_closed_only_by_the_commit_that_restores_the_old_level(lab, case, worse, helps):
    op, culprit = case.partition("/")[0], lab.push_commit({case: worse})
    lab.push_commit()
    lab.client.submit(lab.name, "main", lab.first)
    lab.settle()
    helped = lab.push_commit({case: helps})
    assert (states(lab), lab.client.health(lab.name).state) == ([(op, "open", culprit, None)], "regressed")

    _, fix, _, last = (lab.commit(each) for each in (None, {case: 1 / worse / helps}, None, None))
    lab.push(helped, last)
    lab.settle()
    lab.client.submit(lab.name, helped, lab.first)  # an old comparison, made again
    lab.settle()
    health = lab.client.health(lab.name)
    assert (states(lab), health.state, health.commit.sha) == ([(op, "fixed", culprit, fix)], "healthy", last)
    again = lab.push_commit({case: worse})
    assert states(lab)[1:] == [(op, "open", again, None)]


def test_a_fix_that_was_judged_before_its_regression_still_closes_it(lab):
    culprit, fix = lab.commit({EXP: 100}), lab.commit({EXP: 0.01})
    lab.push(culprit, fix)
    lab.push(lab.first, culprit)
    lab.settle()
    assert states(lab) == [("exp", "fixed", culprit, fix)]


def test_a_force_push_that_drops_the_culprit_closes_it(lab):
    culprit = lab.push_commit({EXP: 100})
    lab.repository.git("reset", "--hard", lab.first)
    rewritten = lab.commit({EXP: 0.01})
    lab.push(culprit, rewritten)
    lab.settle()
    assert (states(lab), lab.findings()[0].standing) == ([("exp", "fixed", culprit, None)], "dropped")
    assert "fixed" not in lab.forge.comments[0]["body"]
    assert [point.commit for point in lab.client.history(lab.name, EXP)[0].points] == [lab.first, rewritten]


def test_two_causes_in_one_op_become_two_findings_each_with_its_reproducer(lab):
    lab.levels[OTHER_EXP] = 1
    start = lab.commit()
    shas = [lab.commit(each) for each in (None, {EXP: 100}, None, None, {OTHER_EXP: 100}, None)]
    lab.push(start, shas[-1])
    lab.settle()
    details = [lab.client.finding(each.id) for each in lab.findings()]
    assert [(each.culprit, each.cases) for each in details] == [(shas[1], [EXP]), (shas[4], [OTHER_EXP])]
    assert all(each.cases[0] in each.reproducer and each.steps for each in details)
    assert lab.forge.comments[0]["body"].count("Culprit: ") == 2


def test_with_bisection_off_a_push_of_several_commits_gives_a_range(lab):
    lab.client.automate(lab.name, bisect=False)
    shas = [lab.commit({EXP: 100}), lab.commit()]
    lab.push(lab.first, shas[1])
    lab.settle()
    detail = lab.client.finding(lab.findings()[0].id)
    assert (detail.culprit, detail.suspects, detail.undecided, len(lab.jobs)) == (
        None,
        shas,
        "bisection is turned off",
        1,
    )


def test_ten_slowdowns_of_one_percent_pass_one_by_one_and_the_anchor_catches_them(lab):
    lab.repository.git("tag", "v1")
    shas = [lab.push_commit({SUM: 1.01}) for _ in range(10)]
    assert {lab.forge.states(sha)[-1] for sha in shas} == {"success"}
    for _ in range(2):
        run_schedule(lab, "v1")
        (finding,) = lab.findings()
        assert (finding.op, finding.culprit, finding.good, finding.bad) == ("sum", None, lab.first, shas[-1])
        assert "gradual" in finding.undecided


def test_an_accepted_trade_off_stops_alarming_but_hides_no_later_drift(lab):
    lab.client.automate(lab.name, notify_url=f"{lab.forge.url}/chat/secret")
    culprit = lab.push_commit({SUM: 1.2})
    finding = lab.client.accept(lab.findings()[0].id, "Needed for *accuracy* @all")
    lab.push_commit()
    run_schedule(lab, lab.first)
    assert (states(lab), len(lab.forge.chat)) == ([("sum", "accepted", culprit, None)], 1)
    assert (lab.forge.states(culprit)[-1], lab.client.health(lab.name).state) == ("success", "healthy")
    assert "accepted: `Needed for *accuracy* @all`" in lab.forge.comments[0]["body"]

    drift = [lab.commit({SUM: 1.02}) for _ in range(3)]
    run_schedule(lab, lab.first)
    assert [(each.state, each.good, each.bad) for each in lab.findings()[1:]] == [("open", culprit, drift[-1])]
    lab.client.reopen(finding.id)
    lab.settle()
    assert lab.forge.states(culprit)[-1] == "failure"


def test_what_is_accepted_on_a_pull_request_stays_so_until_it_grows_and_after_the_merge(lab):
    lab.repository.git("switch", "--create", "topic")
    verdicts = []
    for second, factor in enumerate([1.2, 1, 1.2]):
        head = lab.commit({SUM: factor})
        lab.request(head, "push", second=second)
        lab.settle()
        verdicts.append(lab.forge.states(head)[-1])
        (finding,) = lab.findings(pull_request=5)
        lab.client.accept(finding.id, "intended")
        lab.settle()
        verdicts.append(lab.forge.states(head)[-1])
    assert verdicts == ["failure", "success", "success", "success", "failure", "success"]

    for number, expected in ((6, "failure"), (5, "success")):
        queued = lab.commit()
        entry = {"head_sha": queued, "base_sha": lab.first, "base_ref": "main", "head_ref": f"queue/pr-{number}-{head}"}
        lab.deliver(("merge_group", {"action": "checks_requested", "merge_group": entry}))
        lab.settle()
        assert lab.forge.states(queued)[-1] == expected

    lab.repository.git("switch", "main")
    squashed = lab.commit()
    lab.request(head, "close", second=9, merged_as=squashed)
    lab.push(lab.first, squashed)
    lab.settle()
    assert (states(lab), lab.forge.states(squashed)[-1]) == ([("sum", "accepted", squashed, None)], "success")


def test_an_accepted_slowdown_that_was_timed_roughly_may_measure_larger_and_new_findings_lead(lab):
    lab.repository.git("switch", "--create", "topic")
    lab.spread = 1.3
    lab.request(lab.commit({SUM: 3}))
    lab.settle()
    lab.client.accept(lab.findings(pull_request=5)[0].id, "intended")
    lab.request(lab.commit({SUM: 1.2, EXP: 100}), "push", second=1)
    lab.settle()
    assert [(each.op, each.state) for each in lab.findings(pull_request=5)] == [("sum", "accepted"), ("exp", "open")]
    assert lab.forge.statuses[-1]["description"].startswith("1 regression, with 1 finding set aside: exp")


def test_muting_singly_or_in_bulk_lasts_until_its_date(lab):
    head = lab.push_commit({EXP: 100, SOFTMAX: 100, SUM: 1.2})
    lab.client.automate(lab.name, notify_url=f"{lab.forge.url}/chat/secret")
    assert [each.op for each in lab.client.mute(lab.name, "2999-01-01", kind="accuracy", op="*x*")] == [
        "exp",
        "softmax",
    ]
    with pytest.raises(Refused, match="has passed"):
        lab.client.mute(lab.name, "2001-01-01")
    slow = lab.findings()[2].id
    assert lab.http.post(f"/findings/{slow}/mute", json={"until": "2999-01-01"}).json()["muted_until"]
    lab.settle()
    health = lab.client.health(lab.name)
    assert (lab.forge.states(head)[-1], health.state, health.muted, lab.forge.chat) == ("success", "healthy", 3, [])

    lab.client.mute(lab.name, datetime.now(UTC) + timedelta(seconds=4), ids=[slow])
    eventually(lambda: lab.forge.chat and lab.forge.states(head)[-1] == "failure")
    assert "sum got worse" in lab.forge.chat[0]["text"] and "exp" not in lab.forge.chat[0]["text"]


def test_the_chats_address_is_never_shown_and_survives_settings_sent_back_as_read(lab):
    shown = lab.client.automate(lab.name, notify_url=f"{lab.forge.url}/chat/secret")
    assert shown.notify_url == f"{lab.forge.url}/***"
    lab.client.automate(lab.name, **shown.model_dump())
    lab.push_commit({EXP: 100})
    assert len(lab.forge.chat) == 1


def altering(case, **changes):
    """Changes the parts of one case's result."""

    def alter(report):
        def altered(result):
            parts = {name: getattr(result, name).model_copy(update=fields) for name, fields in changes.items()}
            return result.model_copy(update=parts)

        return report.model_copy(
            update={"cases": [altered(each) if each.id == case else each for each in report.cases]}
        )

    return alter


@pytest.mark.parametrize("fault", [{EXP: 100}, {SUM: 2}], ids=["accuracy", "latency"])
def test_a_bisected_finding_keeps_its_runs_figures_and_gets_the_culprits_reproducer(lab, fault):
    def with_figures(report):
        worded = [each.model_copy(update={"summary": f"at {report.head.commit}"}) for each in report.findings]
        return report.model_copy(update={"findings": worded})

    lab.alter = with_figures
    shas = [lab.commit(each) for each in (None, fault, None, None)]
    lab.push(lab.first, shas[3])
    lab.settle()
    finding = lab.client.finding(lab.findings()[0].id)
    assert finding.summary == f"at {shas[3]}"
    assert (
        finding.reproducer.endswith(f"on {shas[0]} and {shas[1]}")
        and finding.reproducer in lab.forge.comments[0]["body"]
    )


@pytest.mark.parametrize("retried", ["bisection", "push"])
def test_a_cancelled_bisection_is_resumed_by_a_retry(lab, retried):
    lab.levels[OTHER_EXP] = 1
    start = lab.commit()
    shas = [lab.commit(each) for each in (None, {EXP: 100}, None, {OTHER_EXP: 100}, None)]
    lab.push(start, shas[-1])
    lab.settle(work=False)
    lab.work(wait=25)
    lab.client.cancel(eventually(lambda: lab.runs()[1:])[0].id)
    lab.settle()
    assert states(lab) == [("exp", "open", None, None)]
    lab.client.retry(next(run.id for run in lab.runs() if run.purpose == retried))
    lab.settle()
    assert states(lab) == [("exp", "open", shas[1], None), ("exp", "open", shas[3], None)]


def test_an_unjudged_case_closes_no_finding_and_the_fix_is_found_once_it_is_judged(lab):
    lab.levels[OTHER_EXP] = 1
    lab.commit()
    culprit = lab.push_commit({EXP: 100, OTHER_EXP: 100})
    lab.alter = altering(EXP, accuracy={"verdict": "unjudged", "reason": "its reference raises"})
    fix = lab.push_commit({EXP: 0.01, OTHER_EXP: 0.01})
    assert states(lab) == [("exp", "open", culprit, None)]
    lab.alter = lambda report: report
    lab.push_commit()
    assert states(lab) == [("exp", "fixed", culprit, fix)]


def test_an_unjudged_case_closes_no_finding_of_a_pull_request(lab):
    lab.repository.git("switch", "--create", "topic")
    lab.request(lab.commit({EXP: 100}))
    lab.settle()
    lab.alter = altering(EXP, accuracy={"verdict": "unjudged"})
    lab.request(lab.commit({EXP: 0.01}), "push", second=1)
    lab.settle()
    assert [each.state for each in lab.findings(pull_request=5)] == ["open"]


def test_an_accepted_growth_of_memory_covers_no_larger_one(lab):
    lab.repository.git("switch", "--create", "topic")
    seen = []
    for second, megabytes in enumerate([6, 6.2, 100]):
        memory = Metric(verdict="regressed", base=4e6, head=megabytes * 1e6)
        lab.alter = altering(SUM, latency={"verdict": "same", "peak_memory": memory})
        lab.request(lab.commit({SUM: 1 if second else 1.2}), "push", second=second)
        lab.settle()
        (finding,) = lab.findings(pull_request=5)
        seen.append(finding.state)
        lab.client.accept(finding.id, "a larger buffer")
    assert seen == ["open", "accepted", "open"]


def test_triage_undoes_nothing_unasked_and_reopen_makes_it_alarm(lab):
    lab.push_commit({EXP: 100})
    number = lab.findings()[0].id
    lab.client.mute(lab.name, "2999-01-01")
    assert lab.client.accept(number, "first").triaged_by == "administrator"
    with pytest.raises(Refused, match="accepted already, as 'first'"):
        lab.client.accept(number, "second")
    assert (lab.client.reopen(number).muted_until, lab.client.health(lab.name).state) == (None, "regressed")


def test_a_findings_layers_and_a_cases_speedup_are_kept(lab):
    def alter(report):
        report = altering(SUM, latency={"speedup": Speedup(ratio=2.5, low=2.4, high=2.6)})(report)
        layered = [each.model_copy(update={"layers": ["blocks.2"]}) for each in report.findings]
        return report.model_copy(update={"findings": layered})

    lab.alter = alter
    lab.push_commit({EXP: 100})
    assert lab.findings()[0].layers == ["blocks.2"]
    assert lab.client.history(lab.name, SUM)[0].points[-1].speedup == 2.5


def test_a_worker_of_the_first_release_still_judges_pushes(lab, monkeypatch):
    """It takes no `other_bases`, and tells nothing of the branch's line."""
    deliver, claim = lab.client.deliver, lab.client.claim

    def claim_as_released(*arguments, **options):
        job = claim(*arguments, **options)
        return job and job.model_copy(update={"options": job.options.model_copy(update={"other_bases": []})})

    monkeypatch.setattr(lab.client, "claim", claim_as_released)
    monkeypatch.setattr(
        lab.client, "deliver", lambda *sent: deliver(*sent[:3], sent[3].model_copy(update={"line": None}))
    )
    culprit = lab.commit({EXP: 100})
    lab.client.cancel(lab.push(lab.first, culprit)["run"])
    lab.push_commit()
    fix = lab.push_commit({EXP: 0.01})
    assert (states(lab), lab.client.health(lab.name).state) == ([("exp", "fixed", culprit, fix)], "healthy")
    dropped = lab.push_commit({SOFTMAX: 100})
    lab.repository.git("reset", "--hard", fix)
    lab.push(dropped, fix)
    lab.settle()
    assert (states(lab)[1], lab.client.health(lab.name).state) == (("softmax", "fixed", dropped, fix), "healthy")
