"""What people do, in Chromium and on PostgreSQL. `tab` fails a test at a console error or a request elsewhere."""

import json
import re

import pytest
from playwright.sync_api import expect

from dashboards.browsing import MARKUP
from opgauge.api.protocol import JobProgress
from opgauge.records import Latency
from opgauge_runner.job import Job, measure
from opgauge_runner.progress import silent
from opgauge_runner.worker.artifacts import artifacts_for
from repositories import NAIVE_SOFTMAX, STABLE_SOFTMAX, opgauge, suite_of
from service.lab import EXP, SUM
from service.samples import TOKEN, claimed, eventually, finished_run, registration, regressed_report

on_postgresql = pytest.mark.parametrize("served", ["postgresql"], indirect=True)

LARGE = "softmax/float32/256x67/large"


@on_postgresql
def test_a_newcomer_signs_in_adds_a_project_and_watches_its_first_run(tab, served, client):
    page = tab.page
    page.goto(f"{served.url}/settings")
    tab.expect_status(401)
    tab.check_accessibility()
    page.keyboard.type(TOKEN)
    page.keyboard.press("Enter")
    page.get_by_label("Name").fill("first")
    page.get_by_label("Repository").fill("/srv/first")
    tab.double_click("Add the project")
    page.get_by_role("button", name="Copy the command").click()
    assert page.evaluate("navigator.clipboard.readText()").startswith(
        f"opgauge submit --url {served.url} --project first"
    )

    tab.follow("choose two in a form")
    page.get_by_label("Base").fill("main")
    page.get_by_label(re.compile("^Head")).fill("topic")
    tab.double_click("Start the run")
    expect(page.get_by_text("opgauge worker --url")).to_be_visible()
    page.get_by_role("button", name="Copy the command").click()  # which must not hold the page back
    job = claimed(client)
    client.heartbeat(job, JobProgress(stage="Timing", done=3, total=8), log=f"building {MARKUP}\n")
    expect(page.get_by_text("Timing: 3 of 8")).to_be_visible()
    expect(page.locator("#log")).to_have_text(f"building {MARKUP}")
    tab.check_accessibility()
    client.deliver(job, regressed_report(), {})
    expect(page.get_by_role("heading", name="Findings")).to_be_visible()

    tab.double_click("Run again")
    tab.follow("Cancel run", "button")
    assert [run.status for run in client.runs("first")] == ["cancelled", "finished"]


@on_postgresql
def test_from_the_project_to_a_real_regression_its_evidence_and_its_acceptance(tab, served, client, repository):
    base = repository.commit(STABLE_SOFTMAX, suite_of("softmax"))
    culprit = repository.commit(NAIVE_SOFTMAX)
    client.create_project("real", str(repository.path))
    client.submit("real", culprit, base)
    assignment, job = claimed(client), Job(culprit, base, str(repository.path), pattern="256x67")
    measured = measure(job, silent)
    artifacts = artifacts_for(job, assignment.options, measured.report, silent)
    client.deliver(assignment, measured.report, measured.evidence, artifacts)
    eventually(lambda: [finding for finding in client.findings("real") if finding.culprit])

    page = tab.page
    page.goto(served.sign_in_url("/projects/real"))
    expect(page.get_by_role("heading", level=1)).to_contain_text("has 1 open regression")
    tab.follow("softmax float32: NaN on large inputs")
    expect(page.locator("#culprit")).to_contain_text(f"Culprit {culprit[:8]} Change the kernels")
    expect(tab.chart("Error against input magnitude")).to_contain_text("head: NaN or infinity amiss")
    expect(tab.chart("Error histogram").locator(".bars")).to_have_count(2)
    expect(tab.chart("Where the errors lie").locator("image")).to_have_count(2)
    worst = measured.evidence[LARGE]["head"]["worst"][0]
    expect(page.locator(".elements tbody tr").first).to_contain_text(f"{worst['inputs'][0]} {worst['expected']} nan")
    page.get_by_role("button", name="Copy the reproducer").click()
    assert page.evaluate("navigator.clipboard.readText()").strip() == artifacts.reproducers[LARGE].strip()
    tab.check_accessibility()

    page.get_by_text("Mute", exact=True).click()
    tab.double_click("Mute the finding")
    assert client.health("real").muted == 1
    tab.follow("Unmute", "button")
    page.locator("summary", has_text="Accept").focus()
    for key in ("Enter", "Tab", "k", "Tab"):
        page.keyboard.press(key)
    with page.expect_navigation():
        page.keyboard.press("Enter")
    assert [(each.state, each.note, each.muted_until) for each in client.findings("real")] == [("accepted", "k", None)]
    tab.follow("Overview")
    expect(page.get_by_role("heading", level=1)).to_contain_text("is healthy")


@on_postgresql
def test_a_reviewer_narrows_a_run_and_a_chart_leads_to_a_case(tab, served, client, project):
    report = regressed_report(unchanged=120)
    marked = Latency(verdict="same", ratio=1.0, low=0.99, high=1.01)
    report.cases.append(report.cases[-2].model_copy(update={"id": MARKUP, "op": "marked", "latency": marked}))
    slow = report.findings[1].cases[0]
    samples = {"seconds": {"base": [[4.1e-4, 4.2e-4]] * 3, "head": [[4.6e-4, 4.7e-4]] * 3}}
    run = finished_run(client, project, report, {slow: samples})
    page = tab.page
    page.goto(served.sign_in_url(f"/runs/{run.id}"))
    expect(tab.chart("Speed change").locator(".annotation-text")).to_have_text([slow, MARKUP])
    expect(page.locator(".plot a")).to_have_count(0)

    page.get_by_role("combobox", name="Op").select_option("exp")
    tab.follow("Filter", "button")
    assert page.url == f"{run.url}?op=exp#cases"
    tab.follow(re.compile("^Case"))
    assert (len(tab.cases()), tab.cases() == sorted(tab.cases())) == (41, True)
    tab.click_point(tab.chart("Speed change").locator(".point"))
    expect(page.get_by_role("heading", level=1)).to_contain_text(slow)
    expect(tab.chart("Timing samples").locator(".scatterlayer .point")).to_have_count(12)


@on_postgresql
def test_an_administrator_approves_a_fork_and_makes_and_revokes_a_token(tab, served, lab):
    lab.repository.git("switch", "--create", "topic")
    lab.request(lab.commit(), fork=True)
    page = tab.page
    page.goto(served.sign_in_url(f"/projects/{lab.name}"))
    tab.follow("Waiting for approval")
    expect(page.get_by_text(f"{served.url}/api/v1/hooks/github/{lab.name}")).to_be_visible()
    expect(page.get_by_text("Pull request 5 comes from a fork")).to_be_visible()
    tab.follow("Approve pull request 5", "button")
    assert page.url == lab.runs()[0].url

    tab.follow("Settings")
    page.get_by_text("Replace", exact=True).click()
    tab.double_click("Replace the secret")
    secret = page.locator(".notice pre").inner_text()
    assert lab.deliver(("ping", {}), secret=secret).status_code == 200
    page.reload()
    expect(page.get_by_role("status")).to_contain_text("was shown once")
    page.get_by_label("New name").fill(name := f"{lab.name}-new")
    tab.double_click("Rename the project")
    expect(page.get_by_role("status")).to_contain_text(f"opgauge/{name}; change the forge's required checks")
    lab.name = name

    tab.follow("Admin")
    page.get_by_label("Who it is for").fill("nightly")
    tab.double_click("Make a token")
    headers = {"Authorization": f"Bearer {page.locator('.notice pre').inner_text()}"}
    assert lab.http.get("/runs", headers=headers).status_code == 200
    page.set_viewport_size({"width": 375, "height": 740})
    page.get_by_label("Revoke nightly").click()
    box = page.locator(".menu[open] form").bounding_box()
    assert 0 <= box["x"] < box["x"] + box["width"] <= 375
    tab.follow("Revoke for good", "button")
    assert lab.http.get("/runs", headers=headers).status_code == 401


@on_postgresql
def test_a_live_page_keeps_a_section_open_on_its_own_card_and_says_when_it_is_stale(tab, served, client):
    page = tab.page
    page.clock.install()
    client.register(registration("b-second"))
    page.goto(served.sign_in_url("/hardware"))
    page.locator("#worker-b-second summary").click()
    client.register(registration("a-first"))
    client.change_worker("a-first", "drain")
    client.leave("a-first")
    client.register(registration("a-zero"))
    page.clock.fast_forward(2000)
    expect(page.get_by_label("Resume a-first")).to_be_visible()
    expect(page.locator("section:has(details[open]) h3")).to_contain_text(["b-second"])

    page.route("**/hardware", lambda route: route.fulfill(status=502))
    page.clock.fast_forward(2000)
    expect(page.get_by_role("alert")).to_contain_text("The service does not answer")
    page.unroute("**/hardware")
    page.clock.fast_forward(2000)
    expect(page.get_by_role("alert")).to_have_count(0)
    tab.expect_status(502)


@on_postgresql
def test_every_page_is_accessible_and_fits_a_phone_and_history_leads_to_runs(tab, served, lab):
    culprit = lab.commit({EXP: 8, SUM: 2})
    lab.push(lab.first, lab.commit())
    lab.settle()
    own = ["", "/findings", "/runs", "/history", "/matrix", "/compare", "/settings", f"/commits/{culprit}"]
    pages = [f"/projects/{lab.name}{page}" for page in (*own, f"/history?case={SUM}")]
    pages += ["/", "/hardware", "/settings", f"/runs/{lab.runs()[0].id}/case?id={EXP}"]
    in_both_themes = [f"/runs/{lab.runs()[0].id}", f"/findings/{lab.findings()[0].id}"]
    page = tab.page
    page.goto(served.sign_in_url())
    for address in pages + in_both_themes:
        page.set_viewport_size({"width": 360, "height": 740})
        page.emulate_media(color_scheme="light")
        page.goto(served.url + address)
        tab.check_width()
        tab.check_accessibility()
        if address in in_both_themes:
            page.set_viewport_size({"width": 1280, "height": 800})
            page.emulate_media(color_scheme="dark")
            tab.check_accessibility()
    expect(page.locator("#bisection")).to_contain_text(f"{lab.first[:8]} → {culprit[:8]}")
    expect(tab.chart("History").locator(".main-svg").first).to_have_css("background-color", "rgb(23, 27, 34)")
    tab.click_point(tab.chart("History").locator(".scatterlayer .point").last)
    assert page.url.startswith(f"{lab.runs()[0].url}?")


def test_compare_writes_a_page_that_needs_no_server(tab, repository, tmp_path):
    repository.commit(STABLE_SOFTMAX, suite_of("softmax"))
    repository.write(NAIVE_SOFTMAX)
    repository.git("commit", "--all", "--message", MARKUP)
    file = tmp_path / "report.html"
    done = opgauge("compare", "main~1", "main", "--json", "--html", file, cwd=repository.path)
    verdicts = {case["id"]: case["accuracy"]["verdict"] for case in json.loads(done.stdout)["cases"]}
    assert done.returncode == 1
    page, requests = tab.page, []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(file.as_uri())
    expect(page.get_by_role("heading", level=1)).to_contain_text(MARKUP)
    expect(tab.chart("Where the errors lie").locator("image")).to_have_count(2)
    expect(page.locator(".reproducer")).to_contain_text("softmax")
    tab.check_accessibility()
    assert [url for url in requests if not url.startswith("data:")] == [file.as_uri()]

    page.get_by_role("combobox", name="Verdict").select_option("regressed")
    page.get_by_role("button", name="Case", exact=True).click()
    assert tab.cases() == sorted(case for case, verdict in verdicts.items() if verdict == "regressed")
