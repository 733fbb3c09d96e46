"""Forms, read over HTTP on both databases."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa

from dashboards.browsing import form_of, text_of
from opgauge.client import Refused
from opgauge_service.store import projects
from opgauge_service.store.models import FormAnswerRow
from service.lab import EXP, SUM
from service.samples import ON_BOTH_DATABASES, eventually

pytestmark = ON_BOTH_DATABASES


def test_a_form_sent_twice_starts_one_run_and_a_mistake_keeps_what_was_typed(client, http, project):
    address, form = (
        f"/projects/{project}/compare",
        {"base": " main ", "head": "topic", "once": project, "checks": "latency"},
    )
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


def test_a_refusal_is_in_plain_words_and_its_address_leads_back_to_the_page(http, project):
    refused = http.post(f"/projects/{project}/compare", data={"head": "two words"})
    assert "is not a revision: give a commit, a branch or a tag." in text_of(refused.text)
    settings = f"/projects/{project}/settings"
    forms = {
        f"{settings}/name": settings,
        "/findings/3/accept": "/findings/3",
        "/settings/tokens/2/revoke": "/settings",
    }
    assert {form: http.get(form).headers["location"] for form in forms} == forms


def test_every_form_that_is_sent_twice_at_once_is_dealt_with_once(lab, served, browser):
    def send_twice(page, ending, **typed):
        """The page that both lead to."""
        action, form = form_of(browser.get(page).text, ending)
        with ThreadPoolExecutor(2) as pool:
            first, second = pool.map(lambda _: browser.post(action, data=form | typed), range(2))
        assert first.status_code == second.status_code == 303, ending
        assert all(first.headers.get(name) == second.headers.get(name) for name in ("location", "set-cookie")), ending
        return first.headers["location"]

    lab.push_commit({SUM: 2})
    browser.get(served.sign_in_url())
    finding, settings = f"/findings/{lab.findings()[0].id}", f"/projects/{lab.name}/settings"
    assert "Value error" not in browser.post(f"{finding}/mute", data={"until": "9999-01-01"}).text
    for ending in ("/mute", "/unmute", "/accept", "/reopen"):
        send_twice(finding, ending, note="Needed")
    send_twice(send_twice(lab.runs()[0].url, "/retry"), "/cancel")
    assert len(lab.runs()) == 2
    send_twice(settings, "/source", packages="jax")
    for page, ending in ((settings, "/secret"), ("/settings", "/tokens")):
        shown = browser.get(send_twice(page, ending, holder=lab.name, scope="read")).text
        secret = re.search(r'(?s)class="notice good".*?<pre.*?>(.*?)<', shown)[1]
    assert [token.name for token in lab.client.tokens()].count(lab.name) == 1
    with served._service.database.reading() as session:
        assert not any(secret.encode() in each for each in session.scalars(sa.select(FormAnswerRow.answer)))
    added = send_twice("/settings", "/projects", name=f"{lab.name}-draft", repository="/srv/kernels")
    send_twice(
        send_twice(f"{added}/settings", "/name", name=f"{lab.name}-final"), "/remove", confirm=f"{lab.name}-final"
    )


@pytest.mark.parametrize("scheme", ["https", "ssh"])
def test_an_edited_address_keeps_its_password_for_the_same_host_only(client, http, served, project, scheme):
    assert (
        "secret"
        not in client.change_project(project, repository=f"{scheme}://bot:secret@git.invalid/old.git").repository
    )
    action, form = form_of(http.get(f"/projects/{project}/settings").text, "/source")
    moved = http.post(action, data=form | {"repository": f"{scheme}://***@other.invalid/old.git"})
    assert (moved.status_code, "credentials of another host" in moved.text) == (422, True)
    assert http.post(action, data=form | {"repository": form["repository"].replace("old", "new")}).status_code == 303
    with served._service.database.reading() as session:
        assert projects.named(session, project).repository == f"{scheme}://bot:secret@git.invalid/new.git"


def test_a_stale_tab_gets_a_conflict_that_keeps_both_changes(client, http, project):
    client.change_project(project, public=True)
    action, form = form_of(http.get(f"/projects/{project}/settings").text, "/source")
    client.change_project(project, public=False)
    refused = http.post(action, data=form | {"packages": "jax"})
    assert (refused.status_code, "its visibility changed" in refused.text) == (409, True)
    assert http.post(action, data=form_of(refused.text, "/source")[1]).status_code == 303
    saved = http.get(f"/api/v1/projects/{project}").json()
    assert (saved["public"], saved["packages"]) == (False, ["jax"])
    refused = http.post(action, data={"repository": "/srv/kernels", "packages": "numpy>=2"})
    assert "Packages: give a name, of letters, digits" in refused.text


def test_a_secret_is_shown_once_whatever_the_projects_name(client, http):
    client.create_project("a+b@c:d=e", "/srv/kernels")
    page = "/projects/a+b@c:d=e/settings"
    (action, form), (_, other_tab) = (form_of(http.get(page).text, "/secret") for _ in range(2))
    address = http.post(action, data=form).headers["location"]
    assert ['class="notice good"' in http.get(address).text for _ in range(2)] == [True, False]
    assert http.post(action, data=other_tab).status_code == 409


def test_an_old_tab_changes_nothing_of_a_namesake(client, http, project):
    page = http.get(f"/projects/{project}/settings").text
    client.rename_project(project, f"{project}-old")
    namesake = client.create_project(project, "/srv/kernels", packages=["numpy"])
    for ending in ("/name", "/remove", "/source", "/secret"):
        action, form = form_of(page, ending)
        refused = http.post(action, data=form | {"name": "other", "confirm": project, "packages": ""})
        assert (refused.status_code, "an earlier project" in refused.text) == (409, True)
    assert namesake in client.projects()


def test_a_forge_that_gets_no_status_needs_no_token(client, http, project):
    action, form = form_of(http.get(f"/projects/{project}/settings").text, "/forge")
    assert http.post(action, data=form | {"forge_kind": "generic"}).status_code == 303
    with pytest.raises(Refused, match="forge: give its repository and token"):
        client.change_project(project, forge={"kind": "gitea", "api_url": "https://git.invalid"})


def test_triage_from_a_stale_tab_is_refused_and_its_note_is_not_lost(lab, http):
    lab.push_commit({SUM: 2})
    address = f"/findings/{lab.findings()[0].id}"
    action, form = form_of(http.get(address).text, "/accept")
    assert http.post(action, data=form | {"note": "first"}).status_code == 303
    refused = http.post(action, data=form | {"note": "second"})
    assert refused.status_code == 409
    assert re.search("not saved: second .* Accepted first by administrator", text_of(refused.text))


def test_a_cancelled_bisection_is_resumed_and_a_declined_fork_approved(lab, http):
    culprit, last = lab.commit({EXP: 8}), lab.commit()
    lab.push(lab.first, last)
    lab.settle(work=False)
    eventually(lambda: lab.work() or lab.jobs)
    lab.client.cancel(eventually(lambda: lab.runs()[1:])[0].id)
    lab.settle()
    (finding,) = lab.findings()
    assert finding.culprit is None
    page = http.post(form_of(http.get(f"/findings/{finding.id}").text, "/resume")[0], follow_redirects=True).text
    assert ("bisecting" in text_of(page), "Resume" in page) == (True, False)
    lab.settle()
    assert lab.findings()[0].culprit == culprit

    settings, first = f"/projects/{lab.name}/settings", lab.commit()
    lab.request(first, fork=True)
    stale, _ = form_of(http.get(settings).text, "/approve")
    lab.request(lab.commit(), "push", fork=True, second=1)
    assert f"Pull request 5 has moved on from {first[:8]}" in http.post(stale).text
    http.post(form_of(http.get(settings).text, "/decline")[0])
    page = http.get(settings).text
    assert "Deliveries declined" in text_of(page)
    assert http.post(form_of(page, "/approve")[0]).headers["location"] == f"/runs/{lab.runs()[-1].id}"


def test_a_project_is_renamed_and_removed_only_by_its_name(client, http):
    client.create_project("draft", "/srv/kernels")
    address = http.post("/projects/draft/settings/name", data={"name": "final"}).headers["location"]
    action, _ = form_of(http.get(address).text, "/remove")
    assert http.post(action, data={"confirm": "draft"}).status_code == 422
    assert "final" in [each.name for each in client.projects()]
    assert "was removed" in http.post(action, data={"confirm": "final"}, follow_redirects=True).text
    assert not {"draft", "final"} & {each.name for each in client.projects()}
