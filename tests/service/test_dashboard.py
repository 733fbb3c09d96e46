import html
import re

import pytest

from opgauge.records import Accuracy, CaseResult, Finding, Report, Revision
from service.samples import TOKEN, claimed, finished_run, regressed_report


def case_ids(page):
    return re.findall(r'<td class="wide">\s*<code>(.*?)</code>', page)


def test_an_empty_page_tells_the_next_command(http, project):
    assert f"opgauge submit --url {http.base_url} --project {project}" in http.get(f"/?project={project}").text


def test_a_run_that_no_worker_can_take_says_so(client, http, project):
    run = client.submit(project, "topic", hardware="npu")
    assert "--label npu" in http.get(run.url).text


def test_a_running_run_names_its_worker(client, http, project):
    run = client.submit(project, "topic")
    claimed(client, "lab-3")
    assert "lab-3 is measuring it" in http.get(run.url).text


def test_the_runs_page_says_what_each_run_found(client, http, project):
    run = finished_run(client, project, regressed_report())
    page = http.get("/").text
    for text in (f'href="/runs/{run.id}"', "regressed", "Skip the maximum", "softmax accuracy, exp latency"):
        assert text in page


def test_a_run_page_leads_with_what_regressed_and_pages_through_the_rest(client, http, project):
    report = regressed_report(unchanged=120)
    run = finished_run(client, project, report)
    page = http.get(run.url).text
    places = [page.index(text) for text in ("head loosens", "412 outputs", "Changed or unsure", "Other cases")]
    assert places == sorted(places)
    assert case_ids(page)[:2] == ["softmax/float32/256x67/large", "exp/float32/2000x256/timed"]
    seen = set(case_ids(page))
    assert len(seen) < len(report.cases)
    while following := re.search(r'href="([^"]*)">Next', page):
        page = http.get(html.unescape(following[1])).text
        seen |= set(case_ids(page))
    assert seen == {case.id for case in report.cases}
    assert case_ids(http.get(run.url, params={"op": "softmax"}).text) == ["softmax/float32/256x67/large"]


def test_a_failed_run_shows_its_log(client, http, project):
    run = finished_run(client, project, Report(verdict="error", reason="the build failed\nundefined symbol: erf"))
    assert "undefined symbol: erf" in http.get(run.url).text


def test_a_repositorys_text_stays_text(client, http, project):
    text = '"><script>alert(1)</script>'
    report = Report(
        verdict="regressed",
        reason=text,
        notes=[text],
        findings=[Finding(op=text, kind="accuracy", summary=text, rank="ordinary", cases=[text])],
        head=Revision(name=text, subject=text, software={text: text}),
        cases=[CaseResult(id=text, op=text, dtype=text, accuracy=Accuracy(verdict="regressed", reason=text))],
    )
    run = finished_run(client, project, report)
    for page in (http.get("/"), http.get(run.url, params={"op": text})):
        assert "&lt;script&gt;" in page.text
        assert "<script" not in page.text
        assert "default-src 'none'" in page.headers["content-security-policy"]


@pytest.mark.parametrize(("path", "status"), [("/runs/99999", 404), ("/?project=absent", 404), ("/?limit=0", 422)])
def test_a_wrong_address_gets_a_page(http, path, status):
    page = http.get(path)
    assert (page.status_code, page.headers["content-type"]) == (status, "text/html; charset=utf-8")


def test_a_stranger_gets_the_sign_in_form_and_its_style(browser):
    page = browser.get("/runs/1?page=2")
    assert page.status_code == 401
    assert 'name="then" value="/runs/1?page=2"' in page.text
    assert browser.get("/static/style.css").status_code == 200
    assert "unknown or was revoked" in browser.post("/sign-in", data={"token": "wrong"}).text


def test_the_cookie_opens_pages_but_not_the_api_and_ends_with_its_token(client, browser):
    issued = client.create_token("viewer", ["read"])
    reply = browser.post("/sign-in", data={"token": issued.token})
    assert "HttpOnly" in reply.headers["set-cookie"]
    assert "SameSite=lax" in reply.headers["set-cookie"]
    assert browser.get("/").status_code == 200
    as_bearer = {"Authorization": f"Bearer {browser.cookies['opgauge_pass']}"}
    assert browser.get("/api/v1/runs").status_code == browser.get("/api/v1/runs", headers=as_bearer).status_code == 401
    client.revoke_token(issued.id)
    assert browser.get("/").status_code == 401


def test_a_workers_token_opens_no_page(client, browser):
    secret = client.create_token("lab", ["worker"]).token
    assert browser.post("/sign-in", data={"token": secret}).status_code == 403
    assert browser.get("/", headers={"Authorization": f"Bearer {secret}"}).status_code == 403


def test_a_sign_in_link_opens_the_dashboard_until_signing_out(served, browser):
    assert browser.get(served.sign_in_url(), follow_redirects=True).status_code == 200
    cookie = browser.cookies["opgauge_pass"]
    browser.post("/sign-out")
    assert browser.get("/", headers={"Cookie": f"opgauge_pass={cookie}"}).status_code == 401
    assert "has expired" in browser.get("/sign-in/unknown").text


@pytest.mark.parametrize(("then", "goes_to"), [("/runs/1", "/runs/1"), ("//a.example", "/"), ("/\\a.example", "/")])
def test_signing_in_leads_only_to_the_dashboard(browser, then, goes_to):
    assert browser.post("/sign-in", data={"token": TOKEN, "then": then}).headers["location"] == goes_to


def test_another_sites_form_cannot_sign_in(browser):
    assert browser.post("/sign-in", data={"token": TOKEN}, headers={"Sec-Fetch-Site": "cross-site"}).status_code == 403
