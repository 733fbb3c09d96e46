"""A stand-in for GitHub, GitLab or Gitea that keeps to their documented limits, and deliveries as they send them."""

import hmac
import itertools
import json
import re
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

SECRET = "the webhook's secret"
TOKEN = "the-forge-token"
ZERO = "0" * 40
ROOTS = {"github": "/repos/acme/kernels", "gitea": "/api/v1/repos/acme/kernels", "gitlab": "/api/v4/projects/"}
STATES = {
    "github": {"pending", "success", "failure", "error"},
    "gitea": {"pending", "success", "failure", "error", "warning"},
    "gitlab": {"pending", "running", "success", "failed", "canceled", "skipped"},
}
COMMENT_LIMITS = {"github": 65_536, "gitea": 10**9, "gitlab": 1_000_000}


class Forge:
    def __init__(self, kind):
        self.kind = kind
        self.statuses, self.comments, self.chat, self.requests = [], [], [], []
        self.merged = {}  # pull request by commit
        self.pipelines, self.parents = [], {}  # GitLab's, newest first; and of their commits
        self.is_open, self._head_pipeline = True, None  # of GitLab's merge request 5, from the branch `topic`
        self.failures = []  # (status, headers) for the next requests; None lets one through
        self.down = False
        self.gone = set()  # commits, on which it fails
        self.lose_replies = 0  # to requests that make a comment
        self.token = TOKEN
        self._ids = itertools.count(1000)
        forge = self

        class Handler(BaseHTTPRequestHandler):
            def answer(self):
                body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
                status, content, headers = forge._answer(self.command, self.path, self.headers, body)
                forge.requests.append((time.monotonic(), self.command, self.path, status))
                if status:
                    text = json.dumps(content).encode()
                    self.send_response(status)
                    for name, value in {**headers, "Content-Length": len(text)}.items():
                        self.send_header(name, str(value))
                    self.end_headers()
                    self.wfile.write(text)

            do_GET = do_POST = do_PATCH = do_PUT = answer

            def log_message(self, *arguments):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._server.shutdown()
        self._server.server_close()

    @property
    def settings(self):
        api_url = self.url + {"github": "", "gitea": "/api/v1", "gitlab": "/api/v4"}[self.kind]
        return {"kind": self.kind, "api_url": api_url, "repository": "acme/kernels", "token": TOKEN}

    def states(self, sha):
        return [status["state"] for status in self.statuses if status["sha"] == sha]

    def run_ci(self, sha, ref, *, passes=True):
        """GitLab makes a pipeline. Returns its event."""
        of_request = ref.startswith("refs/merge-requests/")
        pipeline = self._add_pipeline(sha, ref, "merge_request_event" if of_request else "push", passes)
        if of_request or ref == "topic":
            self._head_pipeline = pipeline
        payload = {"object_attributes": pipeline, "merge_request": {"iid": 5} if of_request else None}
        return "Pipeline Hook", {"object_kind": "pipeline"} | payload

    def may_merge(self):
        """Under GitLab's "Pipelines must succeed", which asks the head pipeline alone."""
        head = self._head_pipeline
        states = {each["name"]: each["state"] for each in self.statuses if each["pipeline"] == head["id"]}
        return head["passes"] and set(states.values()) <= {"success"}

    def add_comment(self, thread, body, author="someone"):
        self.comments.append({"id": next(self._ids), "thread": thread, "body": body, "author": author})
        return self.comments[-1]

    def own_comments(self):
        return [comment for comment in self.comments if comment["author"] == "opgauge"]

    def _answer(self, method, address, headers, body):
        if self.down:
            return 503, {"message": "down"}, {}
        if self.failures and (failure := self.failures.pop(0)):
            return failure[0], {"message": "refused"}, failure[1]
        if address == "/chat/secret":
            self.chat.append(body)
            return 200, "ok", {}
        scheme = "token" if self.kind == "gitea" else "Bearer"
        if headers.get("Authorization") != f"{scheme} {self.token}":
            return 401, {"message": "Bad credentials"}, {}
        parts = urlsplit(address)
        project = r"(acme%2Fkernels|\d+)" if self.kind == "gitlab" else "()"
        if not (found := re.fullmatch(f"{ROOTS[self.kind]}{project}/(.*)", parts.path)):
            return 404, {"message": "Not Found"}, {}
        if method == "POST" and found[2].startswith("statuses/"):
            return self._status(found[2].removeprefix("statuses/"), found[1], body)
        if method == "GET" and (asked := re.fullmatch(r".*commits/(\w+)/(pulls?|merge_requests)", found[2])):
            number = self.merged.get(asked[1])
            merged = {"number": number, "iid": number, "merged": True, "merged_at": "2026-01-01", "state": "merged"}
            return (200 if number else 404, merged, {}) if self.kind == "gitea" else (200, [merged] * bool(number), {})
        query = dict(parse_qsl(parts.query))
        if method == "GET" and re.fullmatch(r"(merge_requests/\d+/)?pipelines", found[2]):
            return 200, [each for each in self.pipelines if query.get("sha") in (None, each["sha"])], {}
        if method == "GET" and found[2] == "merge_requests":
            return 200, [{"iid": 5}] * (self.is_open and query == {"state": "opened", "source_branch": "topic"}), {}
        if method == "GET" and (asked := re.fullmatch(r"repository/commits/(\w+)", found[2])):
            return 200, {"parent_ids": self.parents.get(asked[1], [])}, {}
        if body and len(body["body"]) > COMMENT_LIMITS[self.kind]:
            return 422, {"message": "Body is too long"}, {}
        return self._comments(method, found[2], parts, body)

    def _status(self, sha, project, body):
        description = body.get("description", "")
        if sha in self.gone:
            return 500, {"message": "object does not exist"}, {}
        if body["state"] not in STATES[self.kind]:
            return 422, {"message": "invalid state"}, {}
        if self.kind == "github" and (len(description) > 140 or any(ord(each) > 0xFFFF for each in description)):
            return 422, {"message": "invalid description"}, {}
        if self.kind == "gitlab":
            if any(len(body.get(field, "")) > 255 for field in ("description", "target_url", "ref")):
                return 400, {"message": "too long"}, {}
            body["pipeline"] = self._pipeline_for(sha, body)["id"]
            before = [
                each for each in self.statuses if (each["pipeline"], each["name"]) == (body["pipeline"], body["name"])
            ]
            if body["state"] == "pending" and before and before[-1]["state"] == "pending":
                return 400, {"message": "Cannot transition status via :enqueue from :pending"}, {}
        self.statuses.append({"sha": sha, "project": project, **body})
        return 201, body, {}

    def _pipeline_for(self, sha, body):
        """As GitLab's Ci::CreateCommitStatusService: it is made if need be, and takes over its branch's requests."""
        asked = {"sha": sha, "ref": body.get("ref"), "id": body.get("pipeline_id")}
        fitting = (each for each in self.pipelines if all(value in (None, each[key]) for key, value in asked.items()))
        pipeline = next(fitting, None) or self._add_pipeline(sha, body.get("ref", "topic"), "external")
        if pipeline["ref"] == "topic":
            self._head_pipeline = pipeline
        return pipeline

    def _add_pipeline(self, sha, ref, source, passes=True):
        made = {"id": next(self._ids), "project_id": 7, "sha": sha, "ref": ref, "source": source, "passes": passes}
        self.pipelines.insert(0, made)
        return self.pipelines[0]

    def _comments(self, method, path, parts, body):
        threads, edits = {
            "github": (r"issues/\d+/comments|commits/\w+/comments", r"(?:issues/)?comments/(\d+)"),
            "gitea": (r"issues/\d+/comments", r"issues/comments/(\d+)"),
            "gitlab": (r"merge_requests/\d+/notes|repository/commits/\w+/discussions", r".*(?:\d|/d\d+)/notes/(\d+)"),
        }[self.kind]

        def shown(comment):
            return {"id": f"d{comment['id']}", "notes": [comment]} if path.endswith("discussions") else comment

        if method == ("PUT" if self.kind == "gitlab" else "PATCH") and (edit := re.fullmatch(edits, path)):
            for comment in (each for each in self.comments if each["id"] == int(edit[1])):
                comment["body"] = body["body"]
                return 200, comment, {}
        elif method == "POST" and re.fullmatch(threads, path):
            comment, lost = self.add_comment(path, body["body"], "opgauge"), self.lose_replies > 0
            self.lose_replies -= lost
            return None if lost else 201, shown(comment), {}
        elif method == "GET" and re.fullmatch(threads, path):
            listed = [shown(each) for each in self.comments if each["thread"] == path]
            if self.kind == "gitea":
                return 200, listed, {}
            query = dict(parse_qsl(parts.query))
            size, page = min(int(query.get("per_page", 20)), 100), int(query.get("page", 1))
            more = {}
            if page * size < len(listed):
                link = f'<{self.url}{parts.path}?{urlencode(query | {"page": page + 1})}>; rel="next"'
                more = {"Link": link} if self.kind == "github" else {"X-Next-Page": page + 1}
            return 200, (listed[::-1] if self.kind == "gitlab" else listed)[(page - 1) * size : page * size], more
        return 404, {"message": "Not Found"}, {}


def push(kind, before, after, ref="refs/heads/main", **more):
    """The event's name and its payload."""
    payload = {"ref": ref, "before": before, "after": after, "commits": [], **more}
    if kind == "gitlab":
        tag = ref.startswith("refs/tags/")
        project = {"id": 7, "default_branch": "main", "git_http_url": "https://forge.invalid/other.git"}
        fields = {"object_kind": "tag_push" if tag else "push", "project": project, "checkout_sha": after}
        return "Tag Push Hook" if tag else "Push Hook", fields | payload
    repository = {"id": 7, "default_branch": "main", "clone_url": "https://forge.invalid/other.git"}
    return "push", {"repository": repository, "head_commit": {"id": after} if after != ZERO else None} | payload


def pull_request(kind, head, base, action="open", *, number=5, fork=False, second=0, merged_as=None):
    source = 8 if fork else 7
    if kind == "gitlab":
        attributes = {
            "id": 9000 + number,
            "iid": number,
            "action": {"push": "update", "edit": "update", "close": "merge" if merged_as else "close"}.get(
                action, action
            ),
            "last_commit": {"id": head},
            "source_branch": "topic",
            "target_branch": "main",
            "source_project_id": source,
            "target_project_id": 7,
            "merge_commit_sha": merged_as,
            "updated_at": f"2026-01-01 10:00:{second:02} UTC",
        } | ({"oldrev": "1" * 40} if action == "push" else {})
        payload = {"object_kind": "merge_request", "project": {"default_branch": "main"}}
        return "Merge Request Hook", payload | {"object_attributes": attributes}

    def side(sha, ref, repository):
        return {"sha": sha, "ref": ref} | ({"repo_id": repository} if kind == "gitea" else {"repo": {"id": repository}})

    names = {"open": "opened", "edit": "edited", "close": "closed", "reopen": "reopened"}
    request = {
        "head": side(head, "topic", source),
        "base": side(base, "main", 7),
        "merged": bool(merged_as),
        "merge_commit_sha": merged_as,
        "updated_at": f"2026-01-01T11:00:{second:02}+01:00",
    }
    action = names.get(action, "synchronized" if kind == "gitea" else "synchronize")
    payload = {"action": action, "number": number, "pull_request": request, "repository": {"default_branch": "main"}}
    return "pull_request", payload


def signed(kind, event, payload, *, form=False, secret=SECRET):
    """The arguments of the POST."""
    text = json.dumps(payload, indent=1).encode()
    body = urlencode({"payload": text}).encode() if form else text
    digest = hmac.digest(secret.encode(), text if kind == "gitea" else body, "sha256").hex()
    delivery = str(uuid.uuid4())
    headers = {
        "github": {"X-GitHub-Event": event, "X-GitHub-Delivery": delivery, "X-Hub-Signature-256": f"sha256={digest}"},
        "gitea": {"X-Gitea-Event": event, "X-Gitea-Delivery": delivery, "X-Gitea-Signature": digest},
        "gitlab": {"X-Gitlab-Event": event, "Idempotency-Key": delivery, "X-Gitlab-Token": secret},
        "generic": {"X-Opgauge-Signature": f"sha256={digest}"},
    }[kind]
    content_type = "application/x-www-form-urlencoded" if form else "application/json"
    return {"content": body, "headers": headers | {"Content-Type": content_type}}
