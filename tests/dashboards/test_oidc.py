"""Signing in with the team's accounts: in Chromium, with a real Gitea as the provider."""

import socket

import httpx
import pytest
from playwright.sync_api import expect

from dashboards.browsing import Tab, text_of
from opgauge.errors import OpgaugeError
from opgauge_cli.serving import running_service
from opgauge_service.settings import read_settings
from opgauge_service.store.accounts import AccessLists
from service.forge import Forge
from service.gitea import PASSWORD, gitea
from service.lab import SUM, Lab
from service.samples import TOKEN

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
    ],
)
def test_a_list_holds_each_entry_to_its_own_claim(entries, claims, admitted):
    assert AccessLists("", {"read": entries}).scopes_of(ANA | claims) == ["read"] * admitted


def test_a_provider_that_is_half_set_up_stops_the_start(monkeypatch):
    monkeypatch.setenv("OPGAUGE_OIDC_ISSUER", "https://git.invalid")
    with pytest.raises(OpgaugeError, match="also set OPGAUGE_OIDC_CLIENT_ID"):
        read_settings()


def test_accounts_sign_in_by_their_lists_and_triage_under_their_names(
    gitea, chromium, repository, tmp_path, monkeypatch
):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    callback = f"http://127.0.0.1:{port}/sign-in/oidc/callback"
    registration = {"name": "opgauge", "redirect_uris": [callback], "confidential_client": True}
    application = gitea.post("/user/applications/oauth2", json=registration).json()
    gitea.post("/orgs", json={"username": "kernels"})
    settings = {"ISSUER": str(gitea.base_url.copy_with(path="/")), "NAME": "Gitea", "SUBMITTERS": "group:kernels"}
    settings |= {"CLIENT_ID": application["client_id"], "CLIENT_SECRET": application["client_secret"]}
    for name, value in settings.items():
        monkeypatch.setenv(f"OPGAUGE_OIDC_{name}", value)

    def serving():
        return running_service(data=tmp_path / "data", port=port, token=TOKEN, local_worker=False)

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
        member = sign_in("acme", finding)
        assert member.page.url == finding
        expect(member.page.locator(".who")).to_have_text("Signed in as acme")
        member.page.locator("summary", has_text="Accept").click()
        member.page.get_by_label("Why is it acceptable?").fill("Needed")
        member.follow("Accept the finding", "button")
        expect(member.page.locator("#culprit")).to_contain_text("Needed by acme")
        assert lab.findings()[0].triaged_by == "acme"
        assert member.page.request.post(f"{service.url}/settings/tokens").status == 403
        lab.settle()

        stranger = sign_in("stranger", finding)
        expect(stranger.page.get_by_role("alert")).to_contain_text("stranger is on none of this service's lists")
        assert stranger.page.request.get(finding).status == 401

        with httpx.Client(trust_env=False) as other:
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
