"""A model's page, served and as part of a report's file."""

import pytest

from dashboards.browsing import MARKUP, figures, link_to, text_of
from opgauge.layer_names import LayerCase
from opgauge.records import Accuracy, CaseResult, Cause, Finding, Latency, Score, Timing
from opgauge.reporting.text import report_lines
from opgauge_dashboards.report_file import report_html
from service.samples import finished_run, regressed_report

pytestmark = pytest.mark.parametrize("served", ["sqlite"], indirect=True)

# In order of execution, which is not that of the alphabet.
LAYERS = ["", "wte", "h.0", "h.0.norm", "h.0.act", "h.1", "h.1.norm", "h.1.act", MARKUP]


def model_report():
    def case(layer, gradient):
        error = 4000 if (layer, gradient) == ("h.1.act", False) else 2
        base, head = (Score(within_tolerance=each < 9, max_error=each, outputs=512) for each in (1.5, error))
        accuracy = Accuracy(verdict="same" if error < 9 else "regressed", reason="its output", base=base, head=head)
        return CaseResult(
            id=LayerCase("net", "float32", layer, gradient).id, op="net", dtype="float32", accuracy=accuracy
        )

    times = [
        Cause(
            name=name, base_seconds=1e-3, head_seconds=4e-3 if name == "h.0.norm" else 1e-3, base_calls=1, head_calls=1
        )
        for name in LAYERS
    ]
    sides = {"base": Timing(seconds=9e-3), "head": Timing(seconds=12e-3)}
    latency = Latency(verdict="slower", ratio=1.33, low=1.3, high=1.4, layers=times, causes=[times[3]], **sides)
    cases = [case(layer, gradient) for gradient in (False, True) for layer in LAYERS]
    cases.append(CaseResult(id="net/float32/timed", op="net", dtype="float32", latency=latency))
    finding = Finding(
        op="net", kind="accuracy", summary="net", rank="ordinary", cases=[cases[7].id], layers=["h.1.act"]
    )
    return regressed_report().model_copy(
        update={"cases": cases, "findings": [finding], "notes": ["net: h.* is fused."]}
    )


def test_errors_and_times_are_drawn_in_order_of_execution_with_the_culprits_marked(client, http, project):
    run = finished_run(client, project, model_report())
    served_page = http.get(link_to(http.get(run.url).text.partition("layer by layer")[2], "net")).text
    assert "h.* is fused" in served_page
    for page in (served_page, report_html(model_report(), {}, {})):
        charts = figures(page)
        traces = {title: {each.get("name"): each for each in chart["data"]} for title, chart in charts.items()}
        forward = traces["Error by layer"]
        assert (forward["at fault"]["x"], forward["at fault"]["y"]) == ([7], [4000])
        assert (forward["base"]["y"], len(forward["head"]["x"])) == ([1.5] * 9, 8)
        assert "at fault" not in traces["Error of the gradients by layer"]
        assert (traces["Time by layer"]["grew"]["x"], traces["Time by layer"]["grew"]["y"]) == ([3], [4])
        assert "h.*.norm takes 42%" in text_of(page)
        assert "4 ms, 33.3%" in text_of(page).replace("4.00 ms", "4 ms")
        assert MARKUP not in page
    assert http.get(f"/runs/{run.id}/model?name=exp").status_code == 404
    assert any("h.*.norm 42%, h.* 17%" in line.text for line in report_lines(model_report()))


def test_in_a_browser_a_faulty_layer_leads_to_its_case(tab, served, client, project):
    run = finished_run(client, project, model_report())
    tab.page.goto(served.sign_in_url(f"/runs/{run.id}"))
    tab.page.get_by_role("navigation", name="Models").get_by_role("link").click()
    tab.chart("Time by layer")
    tab.check_accessibility()
    tab.click_point(tab.chart("Error by layer").locator(".scatterlayer .trace").last.locator(".point"))
    assert "layer:h.1.act" in tab.page.locator("h1").text_content()
    tab.follow("All layers")
    tab.page.set_viewport_size({"width": 390, "height": 800})
    tab.chart("Share of the time")
    tab.check_width()
