"""The matrix, read over HTTP on both databases."""

import re

from dashboards.browsing import case_ids, link_to, text_of
from dashboards.samples import ALL_NAN, FINE, OTHER, SLOW, rerun, scored
from opgauge.records import Accuracy, CaseResult, Finding, Report, Revision, Timing
from service.lab import EXP, SOFTMAX
from service.samples import HARDWARE, ON_BOTH_DATABASES, claimed, regressed_report

pytestmark = ON_BOTH_DATABASES


def test_each_kind_of_hardware_has_its_part_of_the_run_and_of_the_matrix(client, http, project):
    first = regressed_report()
    slow = first.cases[-2].latency.model_copy(update={"verdict": "same", "head": Timing(seconds=0.00092)})
    cases = [first.cases[-2].model_copy(update={"latency": slow})]
    second = first.model_copy(update={"verdict": "passed", "findings": [], "cases": cases, "hardware": OTHER})
    run = client.submit(project, "topic", "main", hardware=["one", "two"])
    for worker, report in (("one", first), ("two", second)):
        client.deliver(claimed(client, worker, hardware=report.hardware), report, {})
    client.wait(run.id)
    assert case_ids(http.get(run.url).text).count(SLOW) == 2
    assert case_ids(http.get(run.url, params={"hardware": "two"}).text) == [SLOW]
    assert "920 µs" in http.get(f"{run.url}/case", params={"id": SLOW, "hardware": "two"}).text

    matrix = text_of(http.get(f"/projects/{project}/matrix").text)
    assert re.search(r"exp 1 CPU ✓ [\d.]+ ULP 460 µs 2 NPU ✓ runs 920 µs · 2.00×", matrix)
    assert "softmax 1 CPU ✕ 1 of 1 fail" in matrix
    assert "pow 1 CPU unsupported" in matrix
    assert "460 µs · 0.50×" in text_of(http.get(f"/projects/{project}/matrix?against=Example NPU").text)
    assert "✓" not in text_of(http.get(f"/projects/{project}/matrix?show=failing").text).partition("Filter")[2]
    assert re.search("two .* Fingerprint 77aa .* Noise 11.0% typically", text_of(http.get("/hardware").text))


def test_a_like_workers_pass_hides_no_failure_and_a_count_opens_its_rows(lab, http):
    lab.push_commit()
    failing = [scored(EXP, ALL_NAN), scored(f"{EXP}/compiled", ALL_NAN), scored("exp/float32/3/normal", FINE)]
    first, second = (rerun(lab, failing, worker=worker).id for worker in ("flaky", "worn"))
    third = rerun(lab, [scored(each.id, FINE) for each in failing], worker="sound")
    page = http.get(f"/projects/{lab.name}/matrix").text
    named = f"in run {first} on flaky in run {second} on worn .*passes in run {third.id} on sound"
    assert re.search(f"✕ 1 of 2 fail {named}", text_of(page))
    assert case_ids(http.get(link_to(page, "1 of 2 fail")).text) == [EXP]
    assert case_ids(http.get(link_to(page, "1 of 1 fail")).text) == [f"{EXP}/compiled"]


def test_the_newest_commit_is_shown_whichever_checks_it_had(lab, http):
    lab.push_commit()
    newest = lab.commit()
    unjudged = CaseResult(id=SOFTMAX, op="softmax", dtype="float32", accuracy=Accuracy(verdict="unjudged", head=FINE))
    rerun(lab, [scored(EXP, ALL_NAN), unjudged], checks=["accuracy"], verdict="error")
    text = text_of(http.get(f"/projects/{lab.name}/matrix").text)
    assert (newest[:8] in text, "exp ✕ 1 of 1 fail softmax ! 1 unjudged" in text, "✓" in text) == (True, True, False)


def test_a_split_runs_failure_stands_on_the_worker_that_measured_it(client, http, project):
    run = client.submit(project, "topic", shards=2)
    client.split(claimed(client, "sound"), 2)
    for worker, case, score in (("sound", SOFTMAX, FINE), ("worn", EXP, ALL_NAN)):
        found = [Finding(op="exp", kind="accuracy", summary="NaN", rank="ordinary", cases=[EXP])] * (case == EXP)
        verdict = "failed" if found else "passed"
        report = Report(
            verdict=verdict, head=Revision(name="topic"), findings=found, hardware=HARDWARE, cases=[scored(case, score)]
        )
        client.deliver(claimed(client, worker), report, {})
    assert client.wait(run.id).reports[0].workers == ["sound", "worn"]
    assert f"✕ 1 of 1 fail in run {run.id} on worn" in text_of(http.get(f"/projects/{project}/matrix").text)
    assert re.search("Accuracy on worn .* Workers sound softmax worn exp", text_of(http.get(run.url).text))
    assert "on worn, " in text_of(http.get(f"{run.url}/case", params={"id": EXP}).text)


def test_a_workers_failure_outlasts_a_like_workers_commit_and_a_broken_main_is_told(lab, http):
    def matrix():
        return text_of(http.get(f"/projects/{lab.name}/matrix").text)

    failed = lab.commit()
    rerun(lab, [scored(EXP, ALL_NAN)], worker="worn")
    lab.push_commit()
    broken = lab.push_commit(builds=False)
    assert f"✕ failed on worn at {failed[:8]}, not run there since" in matrix()
    assert f"The default branch is at {broken[:8]}, which has no results here" in matrix()
    lab.worker = "worn"
    lab.push_commit()
    assert "✕" not in matrix().partition("Filter")[2] and "default branch is at" not in matrix()
