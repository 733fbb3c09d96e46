"""Commit statuses and comments, as each forge takes them."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Literal, NamedTuple
from urllib.parse import quote

import httpx

from opgauge.api.connection import given
from opgauge_service.forges.calls import CallFailed, call, open_client
from opgauge_service.forges.events import CI_SOURCES

State = Literal["pending", "success", "failure", "error", "cancelled"]
_MOST_PAGES = 100
_PIPELINES_SEARCHED = 5


class Status(NamedTuple):
    state: State
    context: str
    description: str
    url: str


class Origin(NamedTuple):
    """Where a commit comes from, which decides where GitLab shows its status."""

    project: int | None = None  # of a fork
    ref: str | None = None
    pull_request: int | None = None
    aside: bool = False  # a push to another branch than the default
    pipeline: int | None = None  # the newest that GitLab has told of
    fresh: bool = False  # so GitLab may still be making its pipeline


class TooEarly(Exception):
    """The place for a status is not there yet."""


class Thread(NamedTuple):
    """Where comments are listed and made, as a path below the repository's."""

    path: str
    edit_path: str  # before a comment's id


class ForgeApi:
    """GitHub's API, which the others are told by their differences from."""

    most_comment_bytes = 65_000
    _description_length = 140
    _authorization = "Bearer"
    _root = ""
    _edit_method = "PATCH"
    _states: ClassVar[Mapping[State, str]] = {"cancelled": "error"}

    def __init__(self, api_url: str, repository: str, token: str) -> None:
        address = api_url.rstrip("/")
        self._api = address if re.search(r"/api/v\d+$", address) else address + self._root
        self._repository = self._repository_url(repository)
        if not token.isascii():
            raise CallFailed("the forge's token is not ASCII")
        self._client = open_client(self._api, {"Authorization": f"{self._authorization} {token.strip()}"})

    def close(self) -> None:
        self._client.close()

    def post_status(self, sha: str, status: Status, origin: Origin | None = None) -> bool:
        """False where it has no place on the forge."""
        self._call("POST", f"statuses/{sha}", json=self._status_body(status))
        return True

    def pull_request_thread(self, number: int) -> Thread:
        return Thread(f"issues/{number}/comments", "issues/comments")

    def commit_thread(self, sha: str) -> Thread | None:
        return Thread(f"commits/{sha}/comments", "comments")

    def merged_by(self, sha: str) -> int | None:
        """The pull request that brought the commit to its branch."""
        return next(
            (each.get("number") for each in self._asked_of(f"commits/{sha}/pulls") if each.get("merged_at")), None
        )

    def put_comment(self, thread: Thread, marker: str, text: str, known: str | None) -> str:
        """Edits the comment that starts with the marker, or makes it. Returns its path, next time's `known`."""
        body = {"body": f"{marker}\n{text}"}
        if known and self._edit(known, body):
            return known
        # A comment may have been made by a request whose reply was lost. The oldest is ours; others quote it.
        ours = [path for path, content in self._comments(thread) if content.startswith(marker)]
        oldest = min(ours, key=lambda path: int(path.rpartition("/")[2]), default=None)
        if oldest and self._edit(oldest, body):
            return oldest
        made = [self._comment_of(thread, each) for each in _objects(self._call("POST", thread.path, json=body))]
        return made[0][0] if made else ""

    def _repository_url(self, repository: str) -> str:
        return f"{self._api}/repos/{quote(repository.strip('/'))}"

    def _status_body(self, status: Status) -> dict[str, str]:
        # GitHub refuses characters beyond the basic plane.
        text = "".join(each if each.isprintable() and ord(each) < 0x10000 else "?" for each in status.description)
        return {
            "state": self._states.get(status.state, status.state),
            "context": status.context,
            "description": text
            if len(text) <= self._description_length
            else text[: self._description_length - 1] + "…",
            "target_url": status.url,
        }

    def _edit(self, path: str, body: dict[str, str]) -> bool:
        try:
            self._call(self._edit_method, path, json=body)
        except CallFailed as failure:
            if failure.status != 404:
                raise
            return False
        return True

    def _comments(self, thread: Thread) -> Iterator[tuple[str, str]]:
        """Gitea names no next page on this route, and would give the same comments for any."""
        page: Mapping[str, Any] = {"per_page": 100}
        for _ in range(_MOST_PAGES):
            response = self._call("GET", thread.path, params=page)
            yield from (self._comment_of(thread, each) for each in _objects(response))
            # Only the link's query is followed, so that the token goes to no other address.
            if link := response.links.get("next", {}).get("url"):
                page = httpx.URL(link).params
            elif number := response.headers.get("X-Next-Page"):
                page = {"per_page": 100, "page": number}
            else:
                return

    def _comment_of(self, thread: Thread, comment: dict[str, Any]) -> tuple[str, str]:
        if not isinstance(comment.get("id"), int):
            raise CallFailed("the forge sent a comment with no id; check its api_url")
        return f"{thread.edit_path}/{comment['id']}", str(comment.get("body"))

    def _asked_of(self, path: str, **parameters: str | None) -> list[dict[str, Any]]:
        try:
            return _objects(self._call("GET", path, params=given(parameters)))
        except CallFailed as failure:
            if failure.status not in (404, 405, 422, 501):
                raise
            return []

    def _call(self, method: str, path: str, **options: Any) -> httpx.Response:
        return call(self._client, method, f"{self._repository}/{path}", **options)


class Gitea(ForgeApi):
    _description_length = 255
    _authorization = "token"
    _root = "/api/v1"

    def commit_thread(self, sha: str) -> Thread | None:
        return None

    def merged_by(self, sha: str) -> int | None:
        return next((each.get("number") for each in self._asked_of(f"commits/{sha}/pull") if each.get("merged")), None)


class GitLab(ForgeApi):
    most_comment_bytes = 250_000  # it takes a million characters, which nobody reads
    _description_length = 255
    _root = "/api/v4"
    _edit_method = "PUT"
    _states: ClassVar[Mapping[State, str]] = {"failure": "failed", "error": "failed", "cancelled": "canceled"}

    def __init__(self, api_url: str, repository: str, token: str) -> None:
        super().__init__(api_url, repository, token)
        self._client.headers["PRIVATE-TOKEN"] = token.strip()

    def post_status(self, sha: str, status: Status, origin: Origin | None = None) -> bool:
        body = self._status_body(status) | {"name": status.context}
        for place in (places := self._places(sha, status, origin or Origin())):
            try:
                self._post_to(*place, {key: value for key, value in body.items() if 0 < len(value) <= 255})
                break
            except CallFailed as failure:
                if "Cannot transition status" in str(failure) and status.state == "pending":
                    break  # it is pending already
                # Else the fork is closed to the token, or the branch is gone.
                if failure.status not in (403, 404) or place is places[-1]:
                    raise
        return bool(places)

    def _places(self, sha: str, status: Status, origin: Origin) -> list[tuple[int | None, str, dict[str, Any]]]:
        """Projects, commits and pipelines to try.

        A status goes into a pipeline, which GitLab makes if need be. If that is a branch's, it becomes the one that
        decides whether the branch's merge requests can be merged. A pass there would hide their own failed pipelines.
        """
        project, ref = origin.project, origin.ref
        # So a branch gets no pending status either, which might have to be ended after a request was opened.
        if origin.aside and (
            status.state == "pending" or self._asked_of("merge_requests", state="opened", source_branch=ref)
        ):
            return []
        if pipeline := self._pipeline_of(sha, origin):
            joined = {"ref": pipeline.get("ref"), "pipeline_id": pipeline.get("id")}
            return [(pipeline.get("project_id"), str(pipeline["sha"]), joined), *([(None, sha, {})] if project else [])]
        if origin.fresh and any(map(_is_of_ci, self._asked_of("pipelines"))):
            raise TooEarly
        return [] if origin.aside else [(project, sha, {"ref": ref}), *([(None, sha, {})] if project or ref else [])]

    def _post_to(self, project: int | None, sha: str, place: Mapping[str, Any], body: Mapping[str, str]) -> None:
        url = f"{self._repository_url(str(project)) if project else self._repository}/statuses/{quote(sha, safe='')}"
        call(
            self._client,
            "POST",
            url,
            json={**body, **{key: value for key, value in place.items() if value and len(str(value)) <= 255}},
        )

    def _pipeline_of(self, sha: str, origin: Origin) -> dict[str, Any] | None:
        """The newest that GitLab's CI has for the commit. That of a merged result runs on a child of it."""
        if origin.pull_request:
            listed = self._asked_of(f"merge_requests/{origin.pull_request}/pipelines")
        else:  # GitLab also lists those of the branch's merge requests
            listed = self._asked_of("pipelines", sha=sha, ref=origin.ref)
            listed = [each for each in listed if each.get("ref") == origin.ref]
        for pipeline in list(filter(_is_of_ci, listed))[:_PIPELINES_SEARCHED]:
            ref = str(pipeline.get("ref"))
            # A train that squashes runs on no child of the commit, so only its event tells whose it is.
            if pipeline.get("sha") == sha or (ref.endswith("/train") and pipeline.get("id") == origin.pipeline):
                return pipeline
            if ref.endswith(("/merge", "/train")):
                commits = self._asked_of(f"repository/commits/{quote(str(pipeline.get('sha')), safe='')}")
                if any(sha in (commit.get("parent_ids") or ()) for commit in commits):
                    return pipeline
        return None

    def pull_request_thread(self, number: int) -> Thread:
        return Thread(f"merge_requests/{number}/notes", f"merge_requests/{number}/notes")

    def commit_thread(self, sha: str) -> Thread | None:
        # Its plain commit comments cannot be edited.
        return Thread(f"repository/commits/{sha}/discussions", f"repository/commits/{sha}/discussions")

    def merged_by(self, sha: str) -> int | None:
        requests = self._asked_of(f"repository/commits/{sha}/merge_requests")
        return next((each.get("iid") for each in requests if each.get("state") == "merged"), None)

    def _repository_url(self, repository: str) -> str:
        return f"{self._api}/projects/{quote(repository.strip('/'), safe='')}"

    def _comment_of(self, thread: Thread, comment: dict[str, Any]) -> tuple[str, str]:
        if notes := comment.get("notes"):
            thread = thread._replace(edit_path=f"{thread.edit_path}/{quote(str(comment.get('id')), safe='')}/notes")
        return super()._comment_of(thread, notes[0] if notes else comment)


APIS: dict[str, type[ForgeApi]] = {"github": ForgeApi, "gitlab": GitLab, "gitea": Gitea}


def _is_of_ci(pipeline: Mapping[str, Any]) -> bool:
    return pipeline.get("source") in CI_SOURCES


def _objects(response: httpx.Response) -> list[dict[str, Any]]:
    try:
        content = response.json()
    except ValueError:
        raise CallFailed("the forge's reply is not JSON; check its api_url") from None
    return [each for each in (content if isinstance(content, list) else [content]) if isinstance(each, dict)]
