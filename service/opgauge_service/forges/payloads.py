"""Each forge's payloads, read into events. Clone addresses and commit lists in them are never used."""

import json
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from opgauge.api.findings import ForgeKind
from opgauge_service.errors import Invalid
from opgauge_service.forges.events import CI_SOURCES, Change, Event, Ignored, Pipeline, Withdrawal

_EVENT_HEADERS: dict[ForgeKind, tuple[str, ...]] = {
    "github": ("X-GitHub-Event",),
    "gitlab": ("X-Gitlab-Event",),
    "gitea": ("X-Gitea-Event", "X-Forgejo-Event"),
    "generic": (),
}
_ID_HEADERS = ("X-Gitea-Delivery", "X-Forgejo-Delivery", "X-GitHub-Delivery", "Idempotency-Key", "X-Gitlab-Event-UUID")
_NEW_CODE = ("opened", "reopened", "ready_for_review", "synchronize", "synchronized")
_QUEUE_BRANCHES = "gh-readonly-queue/"


def event_name(forge: ForgeKind, headers: Mapping[str, str]) -> str:
    return "change" if forge == "generic" else _first(headers, _EVENT_HEADERS[forge]) or ""


def delivery_id(headers: Mapping[str, str]) -> str | None:
    return _first(headers, _ID_HEADERS)


def read_event(forge: ForgeKind, name: str, text: bytes) -> Event:
    try:
        payload = _Payload(json.loads(text))
    except (ValueError, RecursionError):
        raise Invalid("the payload is not JSON") from None
    if forge == "generic":
        return _generic(payload)
    if forge == "gitlab":
        return _gitlab(payload, name)
    if not name:
        raise Invalid(f"the delivery has no {_EVENT_HEADERS[forge][0]}")
    if name == "push":
        # For an annotated tag, `after` is the tag's own object.
        commit = payload.optional_sha("head_commit.id") if payload.name("ref").startswith("refs/tags/") else None
        return _push(payload, commit, payload.optional_name("repository.default_branch"))
    if name == "pull_request":
        return _pull_request(payload)
    if name == "merge_group":
        return _merge_group(payload)
    if name == "delete" and payload.get("ref_type") == "branch":
        return Withdrawal("the branch was deleted", branch=payload.name("ref").removeprefix("refs/heads/"))
    return Ignored("a ping; the webhook works" if name == "ping" else f"{name} events start no run")


class _Payload:
    """Fields by dotted path, each checked as it is taken, since forges add and drop the others at will."""

    def __init__(self, content: Any) -> None:
        if not isinstance(content, dict):
            raise Invalid("the payload is not a JSON object")
        self._content = content

    def get(self, path: str) -> Any:
        value: Any = self._content
        for key in path.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        return value

    def optional_sha(self, path: str) -> str | None:
        """None also for all zeros, which stands for no commit."""
        value = self.get(path)
        if value is None or (isinstance(value, str) and not value.strip("0")):
            return None
        return self.sha(path)

    def sha(self, path: str) -> str:
        return self._matching(path, r"[0-9a-fA-F]{40}|[0-9a-fA-F]{64}", "a commit's full SHA").lower()

    def name(self, path: str) -> str:
        return self._matching(path, r"[^\s\x00-\x1f\x7f\ud800-\udfff~^:?*\[\\]{1,500}", "the name of a ref")

    def optional_name(self, path: str) -> str | None:
        return self.name(path) if self.get(path) else None

    def number(self, path: str, *, below: int = 2**31) -> int:
        value = self.get(path)
        if type(value) is not int or not 0 < value < below:
            raise Invalid(f"the payload's {path} must be a positive number")
        return value

    def text(self, path: str) -> str:
        return _printable(value) if isinstance(value := self.get(path), str) else ""

    def time(self, path: str) -> datetime | None:
        try:
            return datetime.fromisoformat(self.text(path).replace(" UTC", "Z")).astimezone(UTC)
        except (ValueError, OverflowError):
            return None

    def _matching(self, path: str, pattern: str, what: str) -> str:
        if not (isinstance(value := self.get(path), str) and re.fullmatch(pattern, value)):
            raise Invalid(f"the payload's {path} must be {what}")
        return value


def _push(payload: _Payload, tagged: str | None, default_branch: str | None) -> Event:
    ref, before, after = payload.name("ref"), payload.optional_sha("before"), payload.optional_sha("after")
    if payload.get("after") is None:
        raise Invalid("the payload has no after")
    if before == after:
        return Ignored("a test delivery, or a push that moved nothing; the webhook works")
    if ref.startswith("refs/tags/"):
        tag = ref.removeprefix("refs/tags/")
        return Change("tag", tagged or after, None, tag, default_branch) if after else Ignored("a tag was deleted")
    branch = ref.removeprefix("refs/heads/")
    if branch.startswith("refs/"):
        return Ignored("the ref is neither a branch nor a tag")
    if branch.startswith(_QUEUE_BRANCHES):
        return Ignored("a merge queue's branch is judged by its merge_group event")
    if after is None:
        return Withdrawal("the branch was deleted", branch=branch)
    return Change("push", after, before, branch, default_branch, source_branch=branch)


def _pull_request(payload: _Payload) -> Event:
    action, updated_at = payload.text("action"), payload.time("pull_request.updated_at")
    number = payload.number("number" if payload.get("number") else "pull_request.number")
    if action == "closed":
        merged_as = (
            payload.optional_sha("pull_request.merge_commit_sha") if payload.get("pull_request.merged") else None
        )
        return Withdrawal("the pull request was closed", number, merged_as=merged_as, updated_at=updated_at)
    retargeted = action == "edited" and (payload.get("changes.base") or payload.get("changes.ref"))
    if not (action in _NEW_CODE or retargeted) or payload.get("pull_request.state") == "closed":
        return Ignored(f"the action {action} brings no code to judge")
    head, base = (
        payload.get(f"pull_request.{side}.repo_id") or payload.get(f"pull_request.{side}.repo.id")
        for side in ("head", "base")
    )
    return Change(
        "pull_request",
        payload.sha("pull_request.head.sha"),
        payload.sha("pull_request.base.sha"),
        payload.name("pull_request.base.ref"),
        payload.optional_name("repository.default_branch"),
        pull_request=number,
        # A deleted fork has no id. With Gitea's AGit flow anyone who can read opens one without a fork.
        fork=head is None or head != base or payload.text("pull_request.head.ref").startswith("refs/pull/"),
        author=payload.text("pull_request.user.login"),
        title=payload.text("pull_request.title"),
        updated_at=updated_at,
    )


def _merge_group(payload: _Payload) -> Event:
    action, head = payload.text("action"), payload.sha("merge_group.head_sha")
    if action == "destroyed":
        return Withdrawal("the entry left the merge queue", queued_head=head)
    if action != "checks_requested":
        return Ignored(f"the action {action} brings no code to judge")
    branch = payload.name("merge_group.base_ref").removeprefix("refs/heads/")
    default_branch = payload.optional_name("repository.default_branch")
    base, source = payload.sha("merge_group.base_sha"), payload.optional_name("merge_group.head_ref")
    return Change("merge_queue", head, base, branch, default_branch, source_branch=source)


def _gitlab(payload: _Payload, name: str) -> Event:
    kind, default_branch = payload.text("object_kind"), payload.optional_name("project.default_branch")
    if kind in ("push", "tag_push") or name in ("Push Hook", "Tag Push Hook"):
        return _push(payload, payload.optional_sha("checkout_sha"), default_branch)
    if kind == "pipeline":
        return _pipeline(payload)
    if kind != "merge_request" and name != "Merge Request Hook":
        return Ignored(f"{name or kind} events start no run")
    request = _Payload(payload.get("object_attributes"))
    action, number, updated_at = request.text("action"), request.number("iid"), request.time("updated_at")
    if action in ("close", "merge"):
        merged_as = request.optional_sha("merge_commit_sha") or request.optional_sha("squash_commit_sha")
        return Withdrawal("the merge request was closed", number, merged_as=merged_as, updated_at=updated_at)
    changed = action == "update" and (request.get("oldrev") or payload.get("changes.target_branch"))
    if not (action in ("open", "reopen") or changed) or request.get("state") in ("closed", "merged"):
        return Ignored(f"the action {action} brings no code to judge")
    target, source = request.name("target_branch"), request.get("source_project_id")
    fork = source is None or source != request.get("target_project_id")
    return Change(
        "pull_request",
        request.sha("last_commit.id"),
        f"refs/heads/{target}",  # the payload has no SHA for it
        target,
        default_branch,
        pull_request=number,
        fork=fork,
        source_project=request.number("source_project_id") if fork and source else None,
        source_branch=request.optional_name("source_branch"),
        author=payload.text("user.username"),
        title=request.text("title"),
        updated_at=updated_at,
    )


def _pipeline(payload: _Payload) -> Event:
    pipeline = _Payload(payload.get("object_attributes"))
    if pipeline.get("source") not in CI_SOURCES:
        return Ignored("a pipeline that decides no merge")
    request = payload.number("merge_request.iid") if payload.get("merge_request") else None
    return Pipeline(pipeline.number("id", below=2**63), pipeline.sha("sha"), request)


def _generic(payload: _Payload) -> Event:
    default_branch = payload.optional_name("default_branch")
    if payload.get("pull_request") is None:
        return _push(payload, None, default_branch)
    number, branch = payload.number("pull_request"), payload.name("ref").removeprefix("refs/heads/")
    if payload.get("closed"):
        return Withdrawal("the pull request was closed", number, merged_as=payload.optional_sha("after"))
    base = payload.optional_sha("before") or f"refs/heads/{branch}"
    return Change("pull_request", payload.sha("after"), base, branch, default_branch, number, bool(payload.get("fork")))


def _first(headers: Mapping[str, str], names: tuple[str, ...]) -> str | None:
    return next((_printable(value) for name in names if (value := headers.get(name))), None)


def _printable(text: str) -> str:
    return "".join(each if each.isprintable() else " " for each in text[:200])
