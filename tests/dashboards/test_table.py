"""The table, its plots and the changed lines, in Chromium."""

from typing import get_args

from playwright.sync_api import expect

from dashboards.browsing import MARKUP, text_of
from opgauge.records import ChangedFile, Coverage, Gap, Part
from service.lab import SUM
from service.samples import finished_run
from table_samples import table_report, timed


def test_the_page_and_the_file_show_the_table_its_plot_the_diff_and_each_gap(
    tab, served, client, http, project, tmp_path
):
    text = {7: "def norm(x):", 8: "    if x.ndim > 2:", 9: f"        return {MARKUP!r}", 40: "    return y"}
    changes = [
        ChangedFile(file="kernels.py", run=[8], not_run=[9], unknown=[40], text=text),
        ChangedFile(file="long.py", not_run=[*range(1, 500)]),
    ]
    gaps = [Gap(part=part, reason=f"why of {part}", cases=2 * part.startswith("un")) for part in get_args(Part)]
    report = table_report(changes=changes, coverage=[Coverage(op="norm", timed=3, gaps=gaps)])
    report.cases.append(timed(8, 2, op=MARKUP))
    run, page = finished_run(client, project, report), tab.page
    (file := tmp_path / "report.html").write_text(http.get(f"{run.url}/report.html").text)
    for address in (file.as_uri(), served.sign_in_url(f"/runs/{run.id}")):
        page.goto(address)
        table = page.get_by_role("region", name="The table of norm")
        expect(table.get_by_role("row", name="128 256 µs 128 µs 2.00× ±2% 3.00× ±4% 0.50× ±2%")).to_be_visible()
        expect(table.get_by_role("row", name="Geometric mean 2.00× ±2%")).to_be_visible()
        plot = tab.chart("norm, float32")
        expect(plot.locator(".legendtext")).to_have_text(["before", "after", "baseline", "compiled"])
        expect(plot.locator(".scatterlayer .point")).to_have_count(12)
        expect(page.locator(".diff .not_run td")).to_have_text(
            ["!", f"return {MARKUP!r}", "never ran, or one way only"]
        )
        expect(page.get_by_text("Never ran: 1-499.")).to_be_visible()
        page.get_by_text("Each op", exact=True).click()
        for words in ("2 cases unsure (why of unsure).", "Timing not checked (why of timing).", "Why of search."):
            expect(page.locator(".coverage td").get_by_text(words, exact=True)).to_be_visible()
        expect(page.locator("main img")).to_have_count(0)
    tab.check_accessibility()
    page.set_viewport_size({"width": 375, "height": 700})
    page.reload()
    tab.check_width()
    tab.follow("4096")
    expect(page.get_by_role("heading", level=1)).to_contain_text("norm/float32/4096x1024/timed")

    frame = client.table_frame(run.id)
    assert frame[frame.kernel == "norm"].speedup.tolist() == [1, 2, 4]
    assert http.get(f"{run.url}/table.csv").text.splitlines()[0].split(",") == list(frame.columns)


def test_what_changed_since_a_tag_is_measured_in_pairs_and_shown_as_the_table(tab, served, lab, http):
    address = f"/projects/{lab.name}/since"
    assert "No tags yet" in text_of(http.get(address).text)
    lab.repository.git("tag", "v1.0")
    lab.commit({SUM: 0.5})
    lab.push_commit({SUM: 0.5})
    page = tab.page
    page.goto(served.sign_in_url(f"/projects/{lab.name}"))
    tab.follow("Since a tag")
    expect(page.get_by_role("heading", level=1)).to_have_text("What got faster or slower since v1.0")
    tab.follow("Measure up to", "button")
    assert "Being measured" in text_of(http.get(address).text)
    lab.settle()
    tab.follow("Since a tag")
    expect(page.get_by_role("heading", name="1 faster and 0 slower")).to_be_visible()
    expect(page.get_by_role("region", name="The table of sum")).to_contain_text("4.00× ±1%")
    expect(page.get_by_role("button", name="Measure up to")).to_have_count(0)
    tab.check_accessibility()
    lab.push_commit()
    assert "The branch has gone on by 1 commit." in text_of(http.get(address).text)
    assert http.get(address, params={"tag": "v9"}).status_code == 404
