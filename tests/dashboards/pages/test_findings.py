"""A finding says the same, and no more than is known, on every page."""

import re

from dashboards.browsing import figures, text_of
from dashboards.samples import ALL_NAN, rerun, scored
from opgauge.records import Finding
from service.lab import EXP, SUM

OTHER_EXP = "exp/float32/9/large"


def test_with_no_culprit_every_page_gives_the_range(lab, http):
    lab.client.automate(lab.name, bisect=False)
    first, last = lab.commit({EXP: 8}), lab.commit()
    lab.push(lab.first, last)
    lab.settle()
    project = f"/projects/{lab.name}"
    history = http.get(f"{project}/history", params={"case": EXP}).text
    assert f"came after {lab.first[:8]} and no later than {last[:8]}" in history and "came with" not in history
    assert [(each["type"], each["x0"], each["x1"]) for each in figures(history)["Error"]["layout"]["shapes"]] == [
        ("rect", 0, 1)
    ]
    strip = re.findall(r'commits/(\w{40})" title="[^"]*: ([^"]*)', http.get(project).text)
    assert strip == [(sha, "may have brought an open finding") for sha in (first, last)]
    assert all("It may have brought" in http.get(f"{project}/commits/{sha}").text for sha in (first, last))


def test_each_step_is_judged_by_the_findings_own_cases(lab, http):
    shas = [lab.commit(each) for each in ({EXP: 8}, None, None, {SUM: 2})]
    lab.push(lab.first, shas[-1])
    lab.settle()
    steps = text_of(http.get(f"/findings/{lab.findings()[1].id}").text).partition("Bisection")[2]
    verdicts = {head: verdict for verdict, head in re.findall(r"(passed|regressed) \w{8} → (\w{8})", steps)}
    assert (verdicts[shas[1][:8]], verdicts[shas[2][:8]]) == ("passed", "passed")
    assert lab.runs()[1].verdict == "regressed" and SUM in lab.jobs[1].case_ids


def test_heading_figures_and_reproducer_are_of_one_case_and_one_run(lab, http, monkeypatch):
    def with_evidence_of_the_second_case(job, report, evidence, artifacts):
        deliver(job, report, {OTHER_EXP: {"worst": []}}, artifacts)

    deliver = lab.client.deliver
    monkeypatch.setattr(lab.client, "deliver", with_evidence_of_the_second_case)
    lab.levels[OTHER_EXP] = 2
    lab.commit()
    lab.push_commit({EXP: 8, OTHER_EXP: 8})
    (finding,), (run,) = lab.findings(), lab.runs()
    lab.worker = "other"
    lab.client.retry(run.id)
    lab.settle()
    page = text_of(http.get(f"/findings/{finding.id}").text)
    assert re.search(f"on bench, .* on other found it again.* Case shown {EXP} in run {run.id} ", page)
    assert re.search(f"reproduce.'{EXP}.* Another of its cases {OTHER_EXP}", page)


def test_each_part_of_a_split_finding_has_one_run_which_shows_it(lab, http):
    lab.levels[OTHER_EXP] = 1
    start = lab.commit()
    shas = [lab.commit(each) for each in ({EXP: 8}, None, {OTHER_EXP: 9})]
    lab.push(start, shas[-1])
    lab.settle()
    for finding, case, culprit in zip(lab.findings(), (EXP, OTHER_EXP), shas[::2], strict=True):
        report = lab.client.report(finding.run)
        assert (report.head.commit, [each.cases[0] for each in report.findings]) == (culprit, [case])
        assert set(re.findall(r"run (\d+)", text_of(http.get(f"/findings/{finding.id}").text))) == {str(finding.run)}


def test_an_accepted_failure_leaves_the_badge_green_after_a_run_of_the_head_alone(lab):
    def out_of_tolerance(report):
        result = next(each for each in report.cases if each.id == EXP)
        accuracy = result.accuracy.model_copy(update={"head": ALL_NAN})
        return report.model_copy(update={"cases": [result.model_copy(update={"accuracy": accuracy})]})

    def state_after_failing(*cases):
        found = [Finding(op="exp", kind="accuracy", summary="NaN", rank="ordinary", cases=cases)]
        rerun(lab, [scored(case, ALL_NAN) for case in cases], findings=found)
        return lab.client.health(lab.name).state

    lab.alter = out_of_tolerance
    lab.push_commit({EXP: 8})
    lab.client.accept(lab.findings()[0].id, "intended")
    assert [state_after_failing(EXP), state_after_failing(EXP, OTHER_EXP)] == ["healthy", "regressed"]


def test_a_commits_parent_is_a_link_only_if_it_has_a_page(lab, http):
    lab.commit()
    parent, head = lab.commit(), lab.commit()
    lab.push(parent, head)
    lab.settle()
    for sha in (head, parent):
        links = set(re.findall(r'href="([^"]*/commits/\w+)"', http.get(f"/projects/{lab.name}/commits/{sha}").text))
        assert all(http.get(link).status_code == 200 for link in links)
        assert sha == parent or any(parent in link for link in links)
