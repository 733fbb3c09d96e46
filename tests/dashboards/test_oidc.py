"""Signing in with the team's accounts: in Chromium at a real Gitea, and at stand-ins for other providers."""

import asyncio
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from playwright.sync_api import expect

from dashboards.browsing import Tab, text_of
from dashboards.provider import Habits, Provider
from opgauge.errors import OpgaugeError
from opgauge_cli.serving import running_service
from opgauge_dashboards import oidc
from opgauge_service.settings import Settings, read_settings
from opgauge_service.store.accounts import AccessLists, Account
from service.forge import Forge
from service.gitea import PASSWORD, gitea
from service.lab import SUM, Lab
from service.samples import LOOPBACK, TOKEN

__all__ = ["gitea"]

ANA = {
    "sub": "7",
    "preferred_username": "Ana",
    "email": "ana@example.invalid",
    "email_verified": True,
    "groups": ["gpu"],
}


@pytest.mark.parametrize(
    ("entries", "claims", "admitted"),
    [
        *((entries, {}, True) for entries in ("bo, ana", "*@example.invalid", "group:gpu", "sub:7", "*")),
        *((entries, {}, False) for entries in ("", "an", "gpu", "group:g", "7", "*@example")),
        ("ana@example.invalid", {"email_verified": False}, False),
        ("bo@example.invalid", {"preferred_username": "bo@example.invalid"}, False),
        ("group:admins", {"preferred_username": "group:admins"}, False),
        ("group:g", {"groups": "gpu"}, False),
        ("group:kern:DEVS", {"groups": ["Kern", "Kern:devs"]}, True),
        ("group:kern", {"groups": ["\u212aern"]}, False),
        ("group:lab/gpu", {"groups": ["/lab/gpu"]}, True),
        ("group:gpu", {"groups": ["/lab/gpu"]}, False),
        ("ana@example.invalid", {"email_verified": "true"}, True),
        ("ana@example.invalid", {"email_verified": False, "xms_edov": True}, False),
        ("user:*@example.invalid", {}, False),
    ],
)
def test_a_list_holds_each_entry_to_its_own_claim(entries, claims, admitted):
    assert AccessLists("", {"read": entries}).scopes_of(Account.of(ANA | claims)) == ["read"] * admitted


def test_a_provider_that_is_half_set_up_stops_the_start(monkeypatch):
    monkeypatch.setenv("OPGAUGE_OIDC_ISSUER", "https://git.invalid")
    with pytest.raises(OpgaugeError, match="also set OPGAUGE_OIDC_CLIENT_ID"):
        read_settings()


STANDARD = "openid profile email"
ENTRA = Habits(STANDARD, {"preferred_username": "ana@corp.invalid", "groups": ["0B1C"], "roles": ["Writer"]}, {})
ENTRA_WITH_EMAIL = ENTRA._replace(signed={"email": "ana@corp.invalid", "xms_edov": True})
GITLAB = Habits(f"api {STANDARD}", {"groups_direct": ["acme/kernels"]}, {"groups": ["acme", "acme/kernels"]})
DEX = Habits(f"{STANDARD} groups", {"groups": ["gpu"]}, {})


@pytest.mark.parametrize(
    ("habits", "entry", "settings", "scopes"),
    [
        (ENTRA, "group:0b1c", {}, STANDARD),
        (ENTRA, "user:*@corp.invalid", {}, STANDARD),
        (ENTRA, "group:writer", {"oidc_groups_claim": "roles"}, STANDARD),
        (ENTRA_WITH_EMAIL, "*@corp.invalid", {}, STANDARD),
        (GITLAB, "group:acme", {}, STANDARD),
        (DEX, "group:gpu", {}, f"{STANDARD} groups"),
        (DEX, "sub:7", {}, STANDARD),
        (DEX, "group:gpu", {"oidc_scopes": "groups, email"}, "openid groups email"),
    ],
)
def test_each_provider_is_asked_for_what_it_offers_and_read_as_it_answers(habits, entry, settings, scopes):
    async def sign_in():
        kept = await team.begin("http://127.0.0.1/callback")
        assert httpx.URL(kept["url"]).params["scope"] == scopes
        back = httpx.URL(httpx.get(kept["url"], **LOOPBACK).headers["location"])
        return await team.account("http://127.0.0.1/callback", back.params["code"], kept)

    with Provider(habits) as provider, ThreadPoolExecutor(1) as thread:  # Playwright may hold this one's event loop
        application = {"oidc_issuer": provider.url, "oidc_client_id": "opgauge", "oidc_client_secret": "hush"}
        team = oidc.Provider(Settings(**application, oidc_readers=entry, **settings))
        assert team.access.scopes_of(thread.submit(asyncio.run, sign_in()).result()) == ["read"]


def test_accounts_sign_in_by_their_lists_and_triage_under_their_names(
    gitea, chromium, repository, tmp_path, monkeypatch, caplog
):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    callback = f"http://127.0.0.1:{port}/sign-in/oidc/callback"
    registration = {"name": "opgauge", "redirect_uris": [callback], "confidential_client": True}
    application = gitea.post("/user/applications/oauth2", json=registration).json()
    gitea.post("/orgs", json={"username": "Kernels"})
    settings = {"ISSUER": str(gitea.base_url.copy_with(path="/")), "NAME": "Gitea", "SUBMITTERS": "group:kernels"}
    settings |= {"CLIENT_ID": application["client_id"], "CLIENT_SECRET": application["client_secret"]}
    for name, value in settings.items():
        monkeypatch.setenv(f"OPGAUGE_OIDC_{name}", value)
    monkeypatch.setenv("OPGAUGE_PUBLIC_URL", f"http://127.0.0.1:{port}")

    def serving():
        return running_service(data=tmp_path / "data", port=port, token=TOKEN, local_worker=False)

    def admin_page():
        headers = {"Authorization": f"Bearer {TOKEN}"}
        return member.page.request.get(f"http://127.0.0.1:{port}/settings", headers=headers).text()

    def sign_in(user, address):
        tab = Tab(chromium.new_context().new_page())
        tab.page.goto(address)
        tab.follow("Sign in with Gitea")
        tab.page.locator("#user_name").fill(user)
        tab.page.locator("#password").fill(PASSWORD)
        tab.page.keyboard.press("Enter")
        tab.page.locator("#authorize-app").click()
        tab.page.wait_for_url(f"http://127.0.0.1:{port}/**")
        return tab

    with serving() as service, Forge("github") as forge:
        lab = Lab(service, repository, forge)
        lab.push_commit({SUM: 2})
        finding = f"{service.url}/findings/{lab.findings()[0].id}"
        member = sign_in("acme", finding.replace("127.0.0.1", "localhost"))
        assert member.page.url == finding
        expect(member.page.locator(".who")).to_have_text("Signed in as acme")
        member.page.locator("summary", has_text="Accept").click()
        member.page.get_by_label("Why is it acceptable?").fill("Needed")
        member.follow("Accept the finding", "button")
        expect(member.page.locator("#culprit")).to_contain_text("Needed by acme")
        assert lab.findings()[0].triaged_by == "acme"
        assert member.page.request.post(f"{service.url}/settings/tokens").status == 403
        member.follow("Admin")
        expect(member.page.locator("main")).to_contain_text("group:Kernels, group:Kernels:owners")
        assert "Sign out acme everywhere" in admin_page()
        lab.settle()

        stranger = sign_in("stranger", finding)
        expect(stranger.page.get_by_role("alert")).to_contain_text("stranger is on none of this service's lists")
        expect(stranger.page.get_by_role("alert")).to_contain_text("user:stranger, stranger@example.invalid, no ")
        assert "stranger is on no list; its claims: sub:2, user:stranger" in caplog.text
        assert stranger.page.request.get(finding).status == 401

        with httpx.Client(**LOOPBACK) as other:
            assert other.get(callback, params={"code": "x", "state": ""}).status_code == 422
            state = httpx.URL(other.get(f"{service.url}/sign-in/oidc").headers["location"]).params["state"]
            refused = other.get(callback, params={"code": "made-up", "state": state})
            assert (refused.status_code, "Signing in with Gitea failed" in text_of(refused.text)) == (502, True)
            assert other.post(f"{service.url}/sign-in", data={"token": TOKEN}).status_code == 303

    with serving():
        assert member.page.request.get(finding).status == 200
    monkeypatch.setenv("OPGAUGE_OIDC_SUBMITTERS", "somebody-else")
    with serving():
        assert member.page.request.get(finding).status == 401
        assert "acme" not in admin_page()
