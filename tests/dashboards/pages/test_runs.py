"""A run's pages, read over HTTP on both databases."""

import html
import math
import re

import pytest

from dashboards.browsing import case_ids, figures, link_to, text_of
from dashboards.samples import FINE, NAN, SLOW, scored
from opgauge.records import (
    Accuracy,
    CaseResult,
    Coverage,
    Gap,
    Latency,
    Metric,
    Report,
    Score,
    Speedup,
    Timing,
)
from opgauge_dashboards.case_lines import lines_of
from opgauge_dashboards.stored_report import stored_lines
from opgauge_service.store import reports
from service.samples import (
    ON_BOTH_DATABASES,
    claimed,
    finished_run,
    regressed_report,
)

pytestmark = ON_BOTH_DATABASES


def test_a_run_leads_with_what_regressed_and_pages_through_the_rest(client, http, project):
    report = regressed_report(unchanged=120)
    page = http.get(finished_run(client, project, report).url).text
    places = [page.index(text) for text in ("head loosens", "412 outputs", 'id="cases"', "How it was measured")]
    assert places == sorted(places)
    seen = case_ids(page)
    assert (seen[:2], len(seen)) == ([NAN, SLOW], 50)
    assert "410 µs 460 µs 1.11× slower 1.09 to 1.13" in text_of(page)
    while following := re.search(r'href="([^"]*)">Next', page):
        page = http.get(html.unescape(following[1])).text
        seen += case_ids(page)
    assert sorted(seen) == sorted(case.id for case in report.cases)


def test_cases_are_filtered_and_sorted_by_the_address(client, http, project):
    report = regressed_report(unchanged=30)
    run = finished_run(client, project, report)

    def shown(**parameters):
        return case_ids(http.get(run.url, params=parameters).text)

    assert shown(op="softmax") == shown(verdict="regressed") == shown(q="LARGE soft") == [NAN]
    assert shown(dtype="int8", check="latency") == ["pow/int8/9/timed"]
    assert shown(op="absent") == []
    assert shown(sort="case") == sorted(case.id for case in report.cases)
    assert shown(sort="change", order="descending", page=99)[:2] == [NAN, SLOW]
    sums = sorted((case for case in report.cases if case.op == "sum"), key=lambda case: case.accuracy.head.max_error)
    assert shown(op="sum", sort="head") == [case.id for case in sums]


def test_the_charts_of_a_run_hold_its_intervals_and_a_fault_with_no_size(client, http, project):
    run = finished_run(client, project, regressed_report())
    charts = figures(http.get(run.url).text)
    (slower,) = charts["Speed change"]["data"]
    assert slower["x"] + slower["error_x"]["arrayminus"] + slower["error_x"]["array"] == pytest.approx(
        [1 / 1.11, 1 / 1.11 - 1 / 1.13, 1 / 1.09 - 1 / 1.11]
    )
    both = charts["Speed against error"]
    by_verdict = {trace["name"]: trace for trace in both["data"]}
    labels = dict(zip(*(both["layout"]["yaxis"][key] for key in ("tickvals", "ticktext")), strict=True))
    assert (by_verdict["slower"]["x"], by_verdict["slower"]["y"]) == ([1 / 1.11], [1])
    assert labels[by_verdict["regressed"]["y"][0]] == "new fault"
    assert "412 outputs are NaN" in http.get(by_verdict["regressed"]["customdata"][0]).text


def test_a_stored_run_has_the_same_lines_as_its_file(client, served, project):
    wrong = Score(within_tolerance=False, max_error=90, fault="tolerance")
    hungry = Latency(verdict="same", head=Timing(seconds=1), peak_memory=Metric(verdict="regressed", base=1, head=9))
    known = Accuracy(verdict="same", base=wrong, head=wrong, known="the base has it too")
    report = regressed_report()
    report.cases.append(CaseResult(id="erf/float32/9", op="erf", dtype="float32", accuracy=known, latency=hungry))
    run = finished_run(client, project, report)
    with served._service.database.reading() as session:
        stored = stored_lines(session, reports.of_run(session, run.id)[0])
    assert stored == [line for case in report.cases for line in lines_of(case)]
    assert [(line.verdict, line.change) for line in stored[-3:]] == [
        ("regressed", math.inf),
        ("known", 1),
        ("costlier", None),
    ]


def test_a_failed_run_shows_why_and_its_log(client, http, project):
    run = client.submit(project, "topic")
    job = claimed(client)
    client.heartbeat(job, log="first line\n" + "\x1b[31mcompiling\x1b[0m\n" * 4000)
    client.deliver(job, Report(verdict="error", reason="the build failed\nundefined symbol: erf"), {})
    page = http.get(client.wait(run.id).url).text
    assert ("undefined symbol: erf" in page, "\ncompiling\n" in page, "first line" in page) == (True, True, False)
    assert http.get(f"{run.url}/log").text == "first line\n" + "compiling\n" * 4000


@pytest.mark.parametrize(
    "evidence",
    [
        {"head": {"worst": [1.5], "map": {"shape": [2], "rows": [0], "columns": [0, 1], "errors": [[1]]}}},
        {"seconds": {"head": [[]]}, "base": 3},
    ],
)
def test_evidence_that_cannot_be_read_leaves_the_rest_of_the_page(client, http, project, evidence):
    run = finished_run(client, project, regressed_report(), {NAN: evidence, SLOW: evidence})
    for case, text in ((NAN, "412 outputs are NaN"), (SLOW, "460 µs")):
        page = http.get(f"{run.url}/case", params={"id": case}).text
        assert (text in page, figures(page)) == (True, {})


def test_a_findings_count_opens_its_cases_and_a_nan_sorts_above_every_error(client, http, project):
    report = regressed_report(unchanged=9)
    report.cases.append(scored("softmax/float32/3/normal", FINE.model_copy(update={"max_error": 1e9})))
    run = finished_run(client, project, report)
    assert case_ids(http.get(link_to(http.get(run.url).text, "1 case")).text) == [NAN]
    by_head = http.get(run.url, params={"check": "accuracy", "sort": "head", "order": "descending"}).text
    assert case_ids(by_head)[:2] == [NAN, "softmax/float32/3/normal"]


def test_the_page_and_the_file_show_gaps_speedups_and_how_to_see_a_slowdown_again(client, http, project):
    report, speedup = regressed_report(), Speedup(ratio=2.5, low=2.4, high=2.7)
    slow = report.cases[-2]
    report.cases[-2] = slow.model_copy(update={"latency": slow.latency.model_copy(update={"speedup": speedup})})
    lost = CaseResult(id="erf/float32/9", op="erf", dtype="float32", accuracy=Accuracy(verdict="unjudged"))
    gap = Gap(part="unjudged", reason="its reference raises", cases=1)
    coverage = [Coverage(op="exp", forward=1, timed=1), Coverage(op="erf", unjudged=1, gaps=[gap], missing=True)]
    run = finished_run(
        client, project, report.model_copy(update={"cases": [*report.cases, lost], "coverage": coverage})
    )
    page, file = http.get(run.url).text, http.get(f"{run.url}/report.html").text
    for text in map(text_of, (page, file)):
        assert "erf: 1 case unjudged (its reference raises)" in text
        assert "erf ! nothing judged 1 case unjudged (its reference raises). 0 0 0 0 1" in text
        assert "1.11× slower 1.09 to 1.13 2.50× 2.40 to 2.70" in text
    assert figures(page)["Speed-up over the baseline"]["data"][0]["x"] == [2.5]
    assert case_ids(http.get(link_to(page, "1 unjudged")).text) == [lost.id]
    assert "<title>Regressed: main (aaaaaaaa) → topic (bbbbbbbb) · opgauge</title>" in file
    for text in map(text_of, (http.get(f"{run.url}/case", params={"id": SLOW}).text, file)):
        assert "Speed-up 2.50× 2.40 to 2.70" in text
        assert f"opgauge compare {'a' * 12} {'b' * 12} -k {SLOW}" in text
