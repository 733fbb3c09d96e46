"""History's pages, read over HTTP on both databases."""

import re
from collections import Counter

from dashboards.browsing import figures, text_of
from dashboards.samples import ALL_NAN, FINE, OTHER, RAISES, rerun, scored
from opgauge.records import CaseResult, Latency, Metric, Speedup, Timing
from service.lab import EXP, SOFTMAX, SUM
from service.samples import HARDWARE, ON_BOTH_DATABASES

pytestmark = ON_BOTH_DATABASES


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


def test_history_knows_every_op_however_its_reports_were_stored(lab, http):
    lab.levels["erf/float32/9/normal"] = 1
    commits = [lab.commit()]
    del lab.levels["erf/float32/9/normal"]
    commits += [lab.commit() for _ in range(7)]
    lab.levels["cos/float32/9/normal"] = 1
    lab.client.backfill(lab.name, [*commits, lab.commit()])
    lab.settle()
    assert re.findall(r"history\?op=(\w+)", http.get(f"/projects/{lab.name}/history").text) == [
        "cos",
        "erf",
        "exp",
        "softmax",
        "sum",
    ]
    for op in ("cos", "erf"):
        assert "Error of the worst case" in figures(http.get(f"/projects/{lab.name}/history?op={op}").text)


def test_history_knows_every_imported_benchmark(http, project):
    names = [f"BM_{number}" for number in range(7)]
    for number, name in enumerate(names):
        rows = [{"name": name, "run_type": "iteration", "real_time": 5, "time_unit": "ns"}]
        document = {"context": {"host_name": "bench"}, "benchmarks": rows}
        parameters = {"commit": str(number) * 40}
        http.post(f"/api/v1/projects/{project}/imports", json=document, params=parameters).raise_for_status()
    assert re.findall(r"history\?op=(\w+)", http.get(f"/projects/{project}/history").text) == names
    assert figures(http.get(f"/projects/{project}/history?op=BM_0").text)


def test_a_raise_and_a_nan_are_drawn_above_every_error_and_a_later_pass_hides_neither(lab, http):
    lab.push_commit()
    for score in (RAISES, ALL_NAN, FINE):
        if score is not FINE:
            lab.push_commit()
        rerun(lab, [scored(EXP, score)])
    for parameters, title in (({"case": EXP}, "Error"), ({"op": "exp"}, "Error of the worst case")):
        page = http.get(f"/projects/{lab.name}/history", params=parameters).text
        chart = figures(page)[title]
        line, faults = chart["data"]
        top = dict(zip(*(chart["layout"]["yaxis"][key] for key in ("ticktext", "tickvals")), strict=True))["fault"]
        assert (line["y"], faults["x"], top > 1) == ([1, 1, top, top], [2, 3], True)
        assert "raises ValueError" in text_of(page) and "0 ULP" not in text_of(page)
    assert [point.fault for point in lab.client.history(lab.name, EXP)[0].points] == [
        None,
        None,
        "raises ValueError",
        "NaN",
    ]


def test_history_draws_speedups_with_their_intervals_and_costs_that_changed(lab, http):
    cases = [f"sum/float32/{size}/timed" for size in range(13)]
    for ratio, memory in ((3, 4e6), (2, 9e6)):
        lab.push_commit()
        latency = Latency(
            verdict="measured",
            head=Timing(seconds=1),
            first_call=Metric(verdict="measured", head=2),
            peak_memory=Metric(verdict="measured", head=memory),
            speedup=Speedup(ratio=ratio, low=ratio - 0.25, high=ratio + 0.5),
        )
        rerun(lab, [CaseResult(id=case, op="sum", dtype="float32", latency=latency) for case in cases])
    page = http.get(f"/projects/{lab.name}/history", params={"case": cases[0]}).text
    assert list(figures(page)) == ["Time", "First call", "Peak memory", "Speed-up"]
    (line,) = figures(page)["Speed-up"]["data"]
    assert (line["y"], line["error_y"]["arrayminus"], line["error_y"]["array"]) == ([3, 2], [0.25] * 2, [0.5] * 2)
    assert "1 s 2 s 9 MB 2.00× (1.75 to 2.50)" in text_of(page)
    page = http.get(f"/projects/{lab.name}/history?op=sum").text
    drawn = Counter(title.partition(" of ")[0] for title in figures(page))
    assert (drawn["Time"], drawn["First call"], drawn["Speed-up"] > 10, drawn["Peak memory"] > 10) == (
        12,
        0,
        True,
        True,
    )
    assert "1 more timed case of this op is not drawn" in text_of(page)


def test_tags_are_marked_and_offered_and_like_machines_are_named_by_what_differs(lab, http):
    tagged = lab.commit()
    lab.repository.git("tag", "--annotate", "--message", "Release", "v1.0")
    for cores in (2, 64):
        lab.hardware = HARDWARE.model_copy(update={"fingerprint": f"{cores:08}", "cores": cores})
        lab.client.backfill(lab.name, [tagged if cores == 2 else lab.commit()])
        lab.settle()
    chart = figures(http.get(f"/projects/{lab.name}/history", params={"case": EXP}).text)["Error"]
    assert [each["name"] for each in chart["data"]] == ["Example CPU (2 cores)", "Example CPU (64 cores)"]
    assert [(each["x"], each["text"]) for each in chart["layout"]["annotations"]] == [(0, "▸ v1.0")]
    assert '<option value="v1.0">' in http.get(f"/projects/{lab.name}/compare").text
    assert "No runs yet" not in http.get(f"/projects/{lab.name}").text
