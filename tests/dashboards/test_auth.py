import re

import pytest

from dashboards.browsing import text_of
from opgauge_dashboards.templating import templates
from opgauge_service.store import projects
from service.lab import SUM
from service.samples import TOKEN, finished_run, regressed_report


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
    as_bearer = {"Authorization": f"Bearer {next(iter(browser.cookies.values()))}"}
    assert browser.get("/api/v1/runs").status_code == browser.get("/api/v1/runs", headers=as_bearer).status_code == 401
    client.revoke_token(issued.id)
    assert browser.get("/").status_code == 401


def test_a_workers_token_opens_no_page(client, browser):
    secret = client.create_token("lab", ["worker"]).token
    assert browser.post("/sign-in", data={"token": secret}).status_code == 403
    assert browser.get("/", headers={"Authorization": f"Bearer {secret}"}).status_code == 403


def test_a_sign_in_link_opens_the_dashboard_until_signing_out(served, browser):
    link = served.sign_in_url()
    assert "Signed in as administrator" in text_of(browser.get(link, follow_redirects=True).text)
    again = browser.get(link)
    assert (again.headers["location"], "set-cookie" in again.headers) == ("/", False)
    ((name, cookie),) = browser.cookies.items()
    browser.post("/sign-out")
    assert browser.get("/", headers={"Cookie": f"{name}={cookie}"}).status_code == 401
    assert "has expired" in browser.get(link).text


def test_two_services_on_one_host_do_not_share_a_cookie(browser):
    for host in ("127.0.0.1:8000", "127.0.0.1:8001"):
        browser.post("/sign-in", data={"token": TOKEN}, headers={"Host": host})
    browser.post("/sign-out", headers={"Host": "127.0.0.1:8001"})
    assert [browser.get("/", headers={"Host": f"127.0.0.1:{port}"}).status_code for port in (8000, 8001)] == [200, 401]


@pytest.mark.parametrize(("then", "goes_to"), [("/runs/1", "/runs/1"), ("//a.example", "/"), ("/\\a.example", "/")])
def test_signing_in_leads_only_to_the_dashboard(browser, then, goes_to):
    assert browser.post("/sign-in", data={"token": TOKEN, "then": then}).headers["location"] == goes_to


def test_another_sites_form_cannot_sign_in(browser):
    assert browser.post("/sign-in", data={"token": TOKEN}, headers={"Sec-Fetch-Site": "cross-site"}).status_code == 403


@pytest.mark.parametrize(
    "headers", [{"Sec-Fetch-Site": "same-site"}, {"Origin": "http://127.0.0.1:1"}, {"Origin": "null"}]
)
def test_another_sites_form_does_nothing_with_the_cookie(client, browser, project, headers):
    browser.post("/sign-in", data={"token": TOKEN})
    address, form = f"/projects/{project}/compare", {"head": "main"}
    assert browser.post(address, data=form, headers=headers).status_code == 403
    assert list(client.runs(project)) == []
    assert browser.post(address, data=form, headers={"Origin": str(browser.base_url)}).status_code == 303


def test_every_form_comes_from_the_macro_that_makes_it_safe_to_send_twice():
    sources = {name: templates.loader.get_source(templates, name)[0] for name in templates.list_templates()}
    posting = {name: "once" in text for name, text in sources.items() if re.search(r'method="[^"]*post', text)}
    assert posting == {"parts.html": True, "compare.html": True}  # whose form can also be sent by GET


def test_each_form_needs_its_scope(lab, browser):
    lab.push_commit({SUM: 2})
    run, finding = lab.runs()[0].id, lab.findings()[0].id
    of_submitters = [f"/runs/{run}/cancel", f"/runs/{run}/retry", f"/projects/{lab.name}/compare"]
    of_submitters += [f"/findings/{finding}/{action}" for action in ("accept", "reopen", "mute", "unmute")]
    of_administrators = ["/settings/projects", "/settings/tokens", "/settings/tokens/1/revoke", "/hardware/bench/drain"]
    of_administrators += [
        "/approvals/1/approve",
        *(f"/projects/{lab.name}/settings/{part}" for part in ("secret", "name", "remove")),
    ]
    lab.client.change_project(lab.name, public=True)
    assert {browser.post(path).status_code for path in of_submitters + of_administrators} == {401}
    lab.client.change_project(lab.name, public=False)
    for scope, paths in (("read", of_submitters + of_administrators), ("submit", of_administrators)):
        browser.post("/sign-in", data={"token": lab.client.create_token(scope, [scope]).token})
        assert {browser.post(path).status_code for path in paths} == {403}
    assert "Make a token" not in browser.get("/settings").text


def test_a_stranger_sees_public_projects_and_cannot_tell_a_private_one_from_none(client, browser, lab, project):
    private = finished_run(client, project, regressed_report()).id
    head = lab.push_commit({SUM: 2})
    run, finding = lab.runs()[0].id, lab.findings()[0].id
    own = ["", "/runs", "/findings", "/history", "/history?op=sum", "/matrix", "/compare", f"/commits/{head}"]
    of_run = ["", "/log", "/report.json", "/report.html", f"/case?id={SUM}"]
    pages = [f"/projects/{lab.name}{page}" for page in own] + [f"/runs/{run}{page}" for page in of_run]
    pages += [f"/findings/{finding}", "/", "/matrix"]
    assert {browser.get(page).status_code for page in pages} == {401}
    assert "private" in browser.get(f"/projects/{lab.name}/badge.svg").text

    lab.client.change_project(lab.name, public=True)
    replies = [browser.get(page) for page in pages]
    closed = [f"/projects/{project}", f"/runs/{private}", "/projects/absent", "/runs/99999", "/findings/99999"]
    closed += ["/hardware", "/settings", f"/projects/{lab.name}/settings"]
    refusals = {browser.get(page).status_code for page in closed}
    badges = [browser.get(f"/projects/{name}/badge.svg") for name in (lab.name, project, "absent")]
    lab.client.change_project(lab.name, public=False)
    assert ({reply.status_code for reply in replies}, refusals) == ({200}, {401})
    assert not any(project in reply.text or 'method="post"' in reply.text for reply in replies)
    assert (badges[0].headers["content-type"], text_of(badges[0].text).split()[-2:]) == (
        "image/svg+xml",
        ["1", "regression"],
    )
    assert badges[1].text == badges[2].text


def test_saving_settings_shows_no_secret_and_loses_none(client, http, served, project):
    forge = {"kind": "github", "api_url": f"{served.url}/forge", "repository": "org/kernels", "token": "forge-secret"}
    repository = "https://bot:clone-secret@git.invalid/kernels.git"
    client.change_project(project, repository=repository, webhook_secret="hook-secret", forge=forge)
    address = f"/projects/{project}/settings"
    page = http.get(address).text
    assert not re.search("(forge|clone|hook)-secret", page + http.get("/settings").text)

    shown = re.search(r'name="repository" value="(.*?)"', page)[1]
    suite = "framework: numpy\r\nops: [exp]\r\n"
    assert http.post(f"{address}/source", data={"repository": shown, "suite": suite}).status_code == 303
    form = {f"forge_{key}": value for key, value in forge.items()} | {"forge_token": "", "forge_repository": "org/new"}
    assert http.post(f"{address}/forge", data=form).status_code == 303
    moved = http.post(f"{address}/forge", data=form | {"forge_api_url": f"{served.url}/other"})
    assert (moved.status_code, "Give the forge's token" in text_of(moved.text)) == (422, True)
    with served._service.database.reading() as session:
        stored = projects.named(session, project)
        assert (stored.repository, stored.suite_text) == (repository, "framework: numpy\nops: [exp]")
        assert stored.forge == forge | {"repository": "org/new"}
