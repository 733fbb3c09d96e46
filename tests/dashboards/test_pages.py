"""What the pages say, read over HTTP on both databases."""

import html
import math
import re

import pytest

from dashboards.browsing import MARKUP, case_ids, figures, text_of
from opgauge.records import Accuracy, CaseResult, Finding, Latency, Metric, Report, Revision, Score, Timing
from opgauge_dashboards.case_lines import lines_of
from opgauge_dashboards.stored_report import stored_lines
from opgauge_service.store import reports
from service.lab import EXP, SOFTMAX, SUM
from service.samples import HARDWARE, ON_BOTH_DATABASES, claimed, finished_run, regressed_report

pytestmark = ON_BOTH_DATABASES

NAN, SLOW = "softmax/float32/256x67/large", "exp/float32/2000x256/timed"
OTHER = HARDWARE.model_copy(update={"fingerprint": "77aa", "accelerator": "Example NPU"})


def test_each_empty_page_tells_the_next_command(http, project):
    assert "opgauge worker --url" in http.get("/hardware").text
    commands = {"": "submit", "/runs": "submit", "/findings": "submit", "/matrix": "submit", "/history": "backfill"}
    for page, command in commands.items():
        text = text_of(http.get(f"/projects/{project}{page}").text)
        assert re.search(f"opgauge {command} .*--url {http.base_url} --project {project}", text)


def test_an_open_run_says_who_has_it_or_what_it_waits_for(client, http, project):
    assert "--label npu" in http.get(client.submit(project, "topic", hardware="npu").url).text
    run = client.submit(project, "topic")
    claimed(client, "lab-3")
    assert "lab-3 is measuring it" in text_of(http.get(run.url).text)
    assert re.search(f"Queue .* Run {run.id} .* on lab-3", text_of(http.get(f"/projects/{project}").text))
    assert f"Measuring Run {run.id}" in text_of(http.get("/hardware").text)


def test_a_list_of_runs_says_what_each_found(client, http, project):
    run = finished_run(client, project, regressed_report())
    for address in ("/", f"/?project={project}", f"/projects/{project}/runs?result=regressed"):
        text = text_of(http.get(address).text)
        assert (
            f"regressed Run {run.id}: Skip the maximum main → topic · submitted · softmax accuracy, exp latency"
            in text.replace(f"{project} · ", "")
        )
    assert "No run matches" in http.get(f"/projects/{project}/runs?result=passed").text


def test_a_run_leads_with_what_regressed_and_pages_through_the_rest(client, http, project):
    report = regressed_report(unchanged=120)
    page = http.get(finished_run(client, project, report).url).text
    places = [page.index(text) for text in ("head loosens", "412 outputs", 'id="cases"', "How it was measured")]
    assert places == sorted(places)
    seen = case_ids(page)
    assert (seen[:2], len(seen)) == ([NAN, SLOW], 50)
    assert "410 µs 460 µs 1.11× 1.09 to 1.13" in text_of(page)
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
        [1.11, 0.02, 0.02]
    )
    both = charts["Speed against error"]
    by_verdict = {trace["name"]: trace for trace in both["data"]}
    labels = dict(zip(*(both["layout"]["yaxis"][key] for key in ("tickvals", "ticktext")), strict=True))
    assert (by_verdict["slower"]["x"], by_verdict["slower"]["y"]) == ([1.11], [1])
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


def test_history_marks_findings_fixes_and_software_on_each_hardware(lab, http):
    lab.push_commit()
    culprit = lab.push_commit({EXP: 8, SUM: 2})
    lab.software = {"numpy": "2.3"}
    fix = lab.push_commit({EXP: 1 / 8})
    lab.hardware = OTHER
    lab.client.backfill(lab.name, [culprit, fix])
    lab.settle()
    inaccurate = next(finding for finding in lab.findings() if finding.kind == "accuracy")
    for parameters, title in (({"case": EXP}, "Error"), ({"op": "exp"}, "Error of the worst case")):
        page = http.get(f"/projects/{lab.name}/history", params=parameters).text
        chart = figures(page)[title]
        assert {trace["name"]: (trace["x"], trace["y"]) for trace in chart["data"]} == {
            "Example CPU": ([0, 1, 2, 3], [1, 1, 8, 1]),
            "Example NPU": ([2, 3], [8, 1]),
        }
        marks = {each["x"]: each["text"] for each in chart["layout"]["annotations"]}
        assert (marks[2], marks[3]) == (f"✕ finding {inaccurate.id}", "✓ fixed  ○ software")
        assert "numpy 2.2 → 2.3" in text_of(page)
    assert figures(http.get(f"/projects/{lab.name}/history?op=sum").text)[f"Time of {SUM}"]["data"][0]["y"] == [
        1,
        1,
        2,
        2,
    ]
    assert f"history?op={SOFTMAX.partition('/')[0]}" in http.get(f"/projects/{lab.name}/history").text
    assert "It fixed" in http.get(f"/projects/{lab.name}/commits/{fix}").text
    assert f"fixed by {fix[:8]}" in text_of(http.get(f"/projects/{lab.name}/findings?state=fixed").text)


def test_history_marks_a_change_point(lab, http):
    commits = [lab.commit({SUM: 1.5 if number == 5 else 1}) for number in range(10)]
    lab.client.backfill(lab.name, commits)
    lab.settle()
    page = http.get(f"/projects/{lab.name}/history", params={"case": SUM}).text
    assert [(each["x"], each["text"]) for each in figures(page)["Time"]["layout"]["annotations"]] == [(5, "◆ 1.50×")]
    assert f"Change point at {commits[5][:8]}: 1 s → 1.5 s" in text_of(page)


def test_a_form_sent_twice_starts_one_run_and_a_mistake_keeps_what_was_typed(client, http, project):
    address, form = f"/projects/{project}/compare", {"base": " main ", "head": "topic", "key": "k", "checks": "latency"}
    assert len({http.post(address, data=form).headers["location"] for _ in range(2)}) == 1
    (run,) = client.runs(project)
    assert (run.base, run.head, run.checks) == ("main", "topic", ["latency"])
    assert f"Run {run.id}" in http.get(address, params={"head": "topic", "base": "main"}).text
    assert "No run has measured" in http.get(address, params={"head": "topic", "base": "other"}).text
    refused = http.post(address, data=form | {"head": "."})
    assert (refused.status_code, "is a working tree" in refused.text, 'value="main"' in refused.text) == (
        422,
        True,
        True,
    )


def test_a_repositorys_text_stays_text(client, http, project):
    score = Score(within_tolerance=False, fault="crash", symptom=MARKUP, detail=MARKUP, fallback=MARKUP)
    report = Report(
        verdict="regressed",
        reason=MARKUP,
        notes=[MARKUP],
        findings=[Finding(op=MARKUP, kind="accuracy", summary=MARKUP, rank="ordinary", cases=[MARKUP])],
        head=Revision(name=MARKUP, subject=MARKUP, software={MARKUP: MARKUP}),
        hardware=HARDWARE.model_copy(update={"cpu": MARKUP, "fingerprint": "marked"}),
        cases=[
            CaseResult(
                id=MARKUP, op=MARKUP, dtype=MARKUP, accuracy=Accuracy(verdict="regressed", reason=MARKUP, head=score)
            )
        ],
    )
    run = finished_run(client, project, report)
    own = [f"/projects/{project}{page}" for page in ("", "/runs", "/history", "/matrix", "/compare")]
    for address in (run.url, f"{run.url}/case", "/hardware", *own):
        page = http.get(address, params=dict.fromkeys(("op", "id", "head", "purpose"), MARKUP))
        assert (MARKUP in html.unescape(page.text), "<img src=x" in page.text) == (True, False), address
        assert "default-src 'none'; script-src 'self';" in page.headers["content-security-policy"]


def test_a_wrong_address_gets_a_page_that_says_why(client, http, project):
    run = finished_run(client, project, regressed_report())
    for path, status, saying in [
        ("/runs/99999999999999", 404, "no run"),
        ("/findings/99999", 404, "no finding"),
        ("/?project=absent", 404, "no project"),
        (f"{run.url}/case?id=absent", 404, "no case"),
        (f"{run.url}?hardware=absent", 404, "no report"),
        (f"{run.url}?sort=colour", 422, "Sort: "),
        (f"/projects/{project}/commits/absent", 404, "no commit"),
        (f"/projects/{project}/runs?cursor=x", 422, "Cursor: "),
        (f"/projects/{project}/history?op=%00", 422, "NUL"),
    ]:
        page = http.get(path)
        assert (page.status_code, saying in page.text, page.headers["content-type"][:9]) == (
            status,
            True,
            "text/html",
        ), path
