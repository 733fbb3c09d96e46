"""Signatures, payloads and the forges' APIs, with no service."""

import base64
import hmac
import json
import time
import tracemalloc
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from opgauge_service.errors import Invalid, Unauthenticated
from opgauge_service.forges.apis import APIS, Origin, Status
from opgauge_service.forges.calls import CallFailed, Unavailable
from opgauge_service.forges.events import Change, Ignored, Withdrawal
from opgauge_service.forges.payloads import read_event
from opgauge_service.forges.signatures import verified_payload
from service.forge import SECRET, TOKEN, ZERO, Forge, pull_request, push, signed

FORGES = ["github", "gitlab", "gitea"]
A, B, C = "a" * 40, "b" * 40, "c" * 40
NOW = datetime(2026, 1, 1, tzinfo=UTC)


def verified(kind, content, headers, secret=SECRET, now=NOW):
    return verified_payload(kind, httpx.Headers(headers), content, secret, now=now)


def event(kind, name, payload):
    return read_event(kind, name, json.dumps(payload).encode())


def test_githubs_published_signature_passes():
    headers = {"X-Hub-Signature-256": "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"}
    assert verified("github", b"Hello, World!", headers, "It's a Secret to Everybody") == b"Hello, World!"


@pytest.mark.parametrize("kind", ["github", "gitea", "generic"])
@pytest.mark.parametrize("form", [False, True])
def test_a_signature_covers_every_byte_of_json_or_a_form(kind, form):
    payload = {"message": "a+b & c=d 100% é"}
    request = signed(kind, "push", payload, form=form)
    assert json.loads(verified(kind, **request)) == payload
    with pytest.raises(Unauthenticated, match="does not match"):
        verified(kind, request["content"].replace(b"100", b"101"), request["headers"])


@pytest.mark.parametrize("kind", [*FORGES, "generic"])
def test_a_wrong_or_missing_secret_is_refused(kind):
    for request in (signed(kind, "push", {}, secret="another"), {"content": b"{}", "headers": {}}):
        with pytest.raises(Unauthenticated):
            verified(kind, **request)


def test_gitlabs_signing_token_is_checked_with_its_time():
    key = bytes(range(32))
    secret, sent_at = "whsec_" + base64.b64encode(key).decode(), int(NOW.timestamp())
    signature = base64.b64encode(hmac.digest(key, f"id1.{sent_at}.{{}}".encode(), "sha256")).decode()
    headers = {"webhook-id": "id1", "webhook-timestamp": str(sent_at), "webhook-signature": f"v1,b2xk v1,{signature}"}
    assert verified("gitlab", b"{}", headers, secret) == b"{}"
    for content, now in ((b"[]", NOW), (b"{}", NOW + timedelta(hours=1))):
        with pytest.raises(Unauthenticated):
            verified("gitlab", content, headers, secret, now)


@pytest.mark.parametrize("kind", FORGES)
def test_pushes_of_every_sort_are_told_apart(kind):
    moved, created = (event(kind, *push(kind, before, B, "refs/heads/fix/é")) for before in (A, ZERO))
    assert (moved.base, moved.head, moved.branch, moved.default_branch) == (A, B, "fix/é", "main")
    assert (created.base, created.head) == (None, B)
    assert event(kind, *push(kind, A, ZERO)) == Withdrawal("the branch was deleted", branch="main")
    annotated = event(kind, *push(kind, ZERO, B, "refs/tags/v1", checkout_sha=C, head_commit={"id": C}))
    assert annotated == Change("tag", C, None, "v1", "main")
    idle = [
        (A, A),
        (ZERO, ZERO),
        (A, ZERO, "refs/tags/v1"),
        (A, B, "refs/notes/x"),
        (A, B, "refs/heads/gh-readonly-queue/x"),
    ]
    assert all(isinstance(event(kind, *push(kind, *each)), Ignored) for each in idle)


@pytest.mark.parametrize("kind", FORGES)
def test_pull_requests_run_only_for_new_code(kind):
    for action in ("open", "reopen", "push"):
        change = event(kind, *pull_request(kind, B, A, action, second=7))
        assert (change.pull_request, change.head, change.branch, change.fork) == (5, B, "main", False)
        assert change.updated_at == datetime(2026, 1, 1, 10, 0, 7, tzinfo=UTC)
    assert event(kind, *pull_request(kind, B, A, fork=True)).fork
    name, edited = pull_request(kind, B, A, "edit")
    assert isinstance(event(kind, name, edited), Ignored)
    retargeted = {"changes": {{"github": "base", "gitea": "ref", "gitlab": "target_branch"}[kind]: {"from": "old"}}}
    assert isinstance(event(kind, name, edited | retargeted), Change)
    assert event(kind, *pull_request(kind, B, A, "close", merged_as=C)).merged_as == C


def test_a_deleted_fork_is_still_a_fork():
    name, payload = pull_request("github", B, A)
    payload["pull_request"]["head"]["repo"] = None
    assert event("github", name, payload).fork


def paths(value, prefix=()):
    for key, inner in value.items():
        yield (*prefix, key)
        yield from paths(inner, (*prefix, key)) if isinstance(inner, dict) else ()


@given(st.data(), st.sampled_from([None, [], {}, -1, 2**70, True, "", "--upload-pack=x", "\0", "\ud800", "0001-01-01"]))
def test_any_wrong_field_is_refused_or_harmless(data, wrong):
    kind = data.draw(st.sampled_from(FORGES))
    name, payload = data.draw(st.sampled_from([push, pull_request]))(kind, B, A)
    *parents, key = data.draw(st.sampled_from(list(paths(payload))))
    holder = payload
    for parent in parents:
        holder = holder[parent]
    holder[key] = wrong
    with suppress(Invalid):
        found = event(kind, name, payload)
        assert not isinstance(found, Change) or (found.head in (A, B) and (found.base or "a")[0] in "abr")
        assert "\\x00" not in repr(found) and "\\ud800" not in repr(found)


@pytest.fixture(params=FORGES)
def forge(request):
    with Forge(request.param) as forge, closing(APIS[forge.kind](forge.url, "acme/kernels", TOKEN)) as forge.api:
        yield forge


def test_every_state_and_any_description_fits_the_forge(forge):
    for state in ("pending", "pending", "success", "failure", "error", "cancelled"):
        forge.api.post_status(A, Status(state, "opgauge/p", "🔥\n" + "é" * 300, "http://localhost/runs/1"))
    assert forge.states(A)[-4:] == (
        ["success", "failed", "failed", "canceled"]
        if forge.kind == "gitlab"
        else ["success", "failure", "error", "error"]
    )


def test_the_comment_is_found_on_any_page_after_a_lost_reply_and_made_again_once_deleted(forge):
    thread = forge.api.pull_request_thread(5)
    for number in range(130):
        forge.add_comment(thread.path, f"earlier {number}")
    forge.lose_replies = 1
    with pytest.raises(Unavailable):
        forge.api.put_comment(thread, "<!-- mark -->", "first", None)
    for number in range(130):
        forge.add_comment(thread.path, f"<!-- mark -->\ncopied {number}")
    path = forge.api.put_comment(thread, "<!-- mark -->", "second", None)
    assert [each["body"] for each in forge.own_comments()] == ["<!-- mark -->\nsecond"]
    forge.requests.clear()
    forge.api.put_comment(thread, "<!-- mark -->", "third", path)
    assert len(forge.requests) == 1
    forge.comments.clear()
    assert forge.api.put_comment(thread, "<!-- mark -->", "fourth", path) != path
    assert [each["body"] for each in forge.own_comments()] == ["<!-- mark -->\nfourth"]


@pytest.mark.parametrize("forge", ["github", "gitlab"], indirect=True)
def test_a_commits_comment_is_edited_in_place(forge):
    thread = forge.api.commit_thread(A)
    path = forge.api.put_comment(thread, "<!-- mark -->", "first", None)
    assert [forge.api.put_comment(thread, "<!-- mark -->", "second", known) for known in (path, None)] == [path, path]
    assert [each["body"] for each in forge.comments] == ["<!-- mark -->\nsecond"]


@pytest.mark.parametrize("forge", ["github"], indirect=True)
def test_limits_are_waited_out_as_the_forge_asks_and_other_refusals_are_not(forge):
    def outcome(status, headers):
        forge.failures.append((status, headers))
        with pytest.raises(CallFailed) as raised:
            forge.api.post_status(A, Status("success", "c", "d", "u"))
        return getattr(raised.value, "wait", None)

    assert outcome(403, {"Retry-After": 7}) == outcome(429, {"Retry-After": 7}) == 7
    assert 800 < outcome(403, {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": int(time.time()) + 900}) <= 900
    assert 800 < outcome(429, {"RateLimit-Remaining": 0, "RateLimit-Reset": int(time.time()) + 900}) <= 900
    assert outcome(429, {}) == outcome(429, {"Retry-After": "soon"}) == 60
    assert outcome(502, {}) == outcome(409, {}) == 0
    assert outcome(403, {"X-RateLimit-Remaining": 9}) is outcome(301, {"Location": f"{forge.url}/moved"}) is None


def test_a_large_form_is_decoded_whole_in_little_memory():
    payload = {"text": "é%+ " * 100_000}
    request = signed("gitea", "push", payload, form=True)
    tracemalloc.start()
    try:
        text = verified_payload("gitea", request["headers"], request["content"], SECRET, now=datetime.now(UTC))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert json.loads(text) == payload
    assert peak < 8 * len(request["content"])


@pytest.mark.parametrize(
    ("pipeline", "expected"),
    [
        ({"sha": A, "ref": "refs/merge-requests/5/head"}, (A, "refs/merge-requests/5/head", 31)),
        ({"sha": "c" * 40, "ref": "refs/merge-requests/5/merge"}, ("c" * 40, "refs/merge-requests/5/merge", 31)),
        ({"sha": "d" * 40, "ref": "refs/merge-requests/5/merge"}, (A, "topic", None)),  # of an earlier commit
    ],
)
def test_a_gitlab_status_joins_the_merge_requests_own_pipeline(pipeline, expected):
    with Forge("gitlab") as forge, closing(APIS["gitlab"](forge.settings["api_url"], "acme/kernels", TOKEN)) as api:
        own = {"id": 31, "project_id": 7, "source": "merge_request_event", **pipeline}
        forge.pipelines = [{"id": 32, "project_id": 7, "source": "external", "sha": A, "ref": "topic"}, own]
        forge.parents = {"c" * 40: ["e" * 40, A]}
        api.post_status(A, Status("success", "c", "d", "u"), Origin(ref="topic", pull_request=5))
    assert [(each["sha"], each["ref"], each.get("pipeline_id")) for each in forge.statuses] == [expected]
