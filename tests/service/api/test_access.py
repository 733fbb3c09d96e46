"""Every route, with no token and with each scope."""

import re

import pytest

from opgauge.client import Client, Refused
from service.samples import assert_problem, finished_run, regressed_report

# What a token of the scope `submit` may do besides reading. All else that writes needs `admin`, or is a worker's.
SUBMITTING = r"/runs.*|/findings.*|.*/imports?|.*/backfill"
FOR_ADMINISTRATORS_TO_READ = r"/tokens.*|.*/automation"


def routes_of(browser):
    paths = browser.get("/openapi.json").json()["paths"]
    assert {path for path in paths if not path.startswith("/api/v1/")} == {"/healthz", "/metrics"}
    routes = [(method.upper(), path.removeprefix("/api/v1")) for path in paths for method in paths[path]]
    # A webhook is let in by its signature.
    return [(method, path) for method, path in routes if not path.startswith(("/hooks/", "/healthz", "/metrics"))]


def allowed_scopes(method, path):
    if path.startswith(("/workers", "/jobs")):
        return {"worker"}
    if method == "GET":
        return set() if re.fullmatch(FOR_ADMINISTRATORS_TO_READ, path) else {"read", "submit"}
    return {"submit"} if re.fullmatch(SUBMITTING, path) else set()


def test_every_route_needs_a_token_of_its_scope(client, browser):
    secrets = {scope: client.create_token(scope, [scope]).token for scope in ("read", "submit", "worker")}
    routes = routes_of(browser)
    assert len(routes) > 30
    wrong = []
    for method, path in routes:
        address = "/api/v1" + re.sub(r"\{\w+\}", "0", path)
        assert_problem(browser.request(method, address), 401, "Authorization: Bearer")
        assert_problem(browser.request(method, address, headers={"Authorization": "Bearer guess"}), 401, "unknown")
        for scope, secret in secrets.items():
            status = browser.request(method, address, headers={"Authorization": f"Bearer {secret}"}).status_code
            if (status == 403) == (scope in allowed_scopes(method, path)):
                wrong.append((method, path, scope, status))
    assert wrong == []


def test_only_a_public_project_is_read_with_no_token(client, browser, project):
    private = finished_run(client, project, regressed_report())
    public = finished_run(client, client.create_project("open", "/srv/open", public=True).name, regressed_report())
    with Client(client.url) as anyone:
        assert [each.name for each in anyone.projects()] == ["open"]
        assert [each.id for each in anyone.runs("open")] == [public.id]
        assert anyone.report(public.id) == regressed_report()
        for method, path in routes_of(browser):
            for name, run in ((project, private.id), ("absent", 999_999)):
                address = re.sub(r"\{(name|project)\}", name, path).replace("{run_id}", str(run))
                address = "/api/v1" + re.sub(r"\{\w+\}", "1", address)
                reply = browser.request(method, address, params={"project": name, "case": "exp"})
                assert reply.status_code == 401 or (method, path) == ("GET", "/projects"), (method, path)
        for refused in (
            lambda: list(anyone.runs()),
            lambda: anyone.submit("open", "a"),
            lambda: anyone.retry(public.id),
        ):
            with pytest.raises(Refused, match="HTTP 401"):
                refused()
        assert browser.get("/api/v1/results", params={"project": "open", "run": private.id}).status_code == 401
        client.change_project("open", public=False)
        with pytest.raises(Refused, match="HTTP 401"):
            anyone.report(public.id)
