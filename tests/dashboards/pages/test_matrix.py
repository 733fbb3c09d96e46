"""The matrix, read over HTTP on both databases."""

import re

from dashboards.browsing import case_ids, link_to, text_of
from dashboards.samples import ALL_NAN, FINE, OTHER, SLOW, rerun, scored
from opgauge.records import Accuracy, CaseResult, Timing
from service.lab import EXP, SOFTMAX
from service.samples import ON_BOTH_DATABASES, claimed, regressed_report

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
