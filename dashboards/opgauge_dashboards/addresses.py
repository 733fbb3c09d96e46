"""Where the pages are."""

import re
from urllib.parse import quote, urlencode, urlsplit


def with_query(path: str, /, **parameters: object) -> str:
    given = {key: value for key, value in parameters.items() if value not in (None, "")}
    return f"{path}?{urlencode(given, safe='/,:')}" if given else path


def project(name: str, page: str = "", **parameters: object) -> str:
    return with_query(f"/projects/{quote(name, safe='')}{page and '/'}{page}", **parameters)


def run(run_id: int, **parameters: object) -> str:
    return with_query(f"/runs/{run_id}", **parameters)


def case(run_id: int, case_id: str, hardware: str | None = None) -> str:
    return with_query(f"/runs/{run_id}/case", id=case_id, hardware=hardware)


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
