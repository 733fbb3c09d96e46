"""Forms, read over HTTP on both databases."""

import re

from dashboards.browsing import form_of, text_of
from opgauge_service.store import projects
from service.lab import EXP, SUM
from service.samples import ON_BOTH_DATABASES, eventually

pytestmark = ON_BOTH_DATABASES


def test_a_form_sent_twice_starts_one_run_and_a_mistake_keeps_what_was_typed(client, http, project):
    address, form = f"/projects/{project}/compare", {"base": " main ", "head": "topic", "key": "k", "checks": "latency"}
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


def test_an_edited_address_keeps_its_password_for_the_same_host_only(client, http, served, project):
    client.change_project(project, repository="https://bot:secret@git.invalid/old.git")
    action, form = form_of(http.get(f"/projects/{project}/settings").text, "/source")
    moved = http.post(action, data=form | {"repository": "https://***@other.invalid/old.git"})
    assert (moved.status_code, "credentials of another host" in moved.text) == (422, True)
    assert http.post(action, data=form | {"repository": form["repository"].replace("old", "new")}).status_code == 303
    with served._service.database.reading() as session:
        assert projects.named(session, project).repository == "https://bot:secret@git.invalid/new.git"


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


def test_a_secret_is_shown_once_after_a_redirect(client, http, project):
    secret = form_of(http.get(f"/projects/{project}/settings").text, "/secret")
    for action, form in (secret, ("/settings/tokens", {"holder": project, "scope": "read"})):
        address = http.post(action, data=form).headers["location"]
        assert ['class="notice good"' in http.get(address).text for _ in range(2)] == [True, False]
    assert [token.name for token in client.tokens()].count(project) == 1
    assert http.post(secret[0], data=secret[1]).status_code == 409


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
    http.post(form_of(http.get(f"/findings/{finding.id}").text, "/retry")[0])
    lab.settle()
    assert lab.findings()[0].culprit == culprit

    lab.request(lab.commit(), fork=True)
    settings = f"/projects/{lab.name}/settings"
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
