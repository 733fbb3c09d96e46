"""Where the pages are. Every address that a page gives comes from here, since a proxy may serve them under a path."""

import re
from contextvars import ContextVar
from urllib.parse import quote, urlencode, urlsplit

# The path of the service's public address, such as /opgauge, while a request is being answered.
prefix: ContextVar[str] = ContextVar("prefix", default="")


def page(path: str, /, **parameters: object) -> str:
    return with_query(prefix.get() + path, **parameters)


def with_query(path: str, /, **parameters: object) -> str:
    given = {key: value for key, value in parameters.items() if value not in (None, "")}
    return f"{path}?{urlencode(given, safe='/,:')}" if given else path


def project(name: str, part: str = "", **parameters: object) -> str:
    return page(f"/projects/{quote(name, safe='')}{part and '/'}{part}", **parameters)


def run(run_id: int, **parameters: object) -> str:
    return page(f"/runs/{run_id}", **parameters)


def case(run_id: int, case_id: str, hardware: str | None = None) -> str:
    return page(f"/runs/{run_id}/case", id=case_id, hardware=hardware)


def model(run_id: int, name: str, hardware: str | None = None) -> str:
    return page(f"/runs/{run_id}/model", name=name, hardware=hardware)


def finding(finding_id: int) -> str:
    return page(f"/findings/{finding_id}")


def commit(project_name: str, sha: str) -> str:
    return project(project_name, f"commits/{quote(sha, safe='')}")


def commit_on_forge(repository: str, sha: str) -> str | None:
    """From a clone address, less its credentials. GitHub, GitLab and Gitea all answer at /commit/SHA."""
    if over_ssh := re.fullmatch(r"(?:ssh://)?git@([\w.-]+)(?::\d+/|[:/])(.+)", repository):
        repository = f"https://{over_ssh[1]}/{over_ssh[2]}"
    if not re.match(r"https?://[^\[\]]+$", repository):
        return None
    parts = urlsplit(repository)
    path = parts.path.rstrip("/").removesuffix(".git")
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{path}/commit/{quote(sha, safe='')}"
