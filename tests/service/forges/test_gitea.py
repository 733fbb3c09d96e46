"""The whole path with a real Gitea on loopback: its webhooks, its repository over HTTP, its API."""

import re

import httpx

from opgauge.client import Client
from opgauge_cli.serving import running_service
from repositories import NAIVE_SOFTMAX, STABLE_SOFTMAX, suite_of
from service.gitea import PASSWORD, gitea
from service.samples import TOKEN, eventually

__all__ = ["gitea"]


def test_a_pull_request_gets_a_status_and_one_comment_and_a_merged_fault_its_culprit(gitea, repository, tmp_path):
    def push_to(owner, *refs):
        address = gitea.base_url.copy_with(path=f"/{owner}/kernels.git", username=owner, password=PASSWORD)
        repository.git("-c", "credential.helper=", "push", "--quiet", str(address), *refs)

    def states(sha):
        statuses = gitea.get(f"/repos/acme/kernels/statuses/{sha}").json()
        return [each["status"] for each in sorted(statuses, key=lambda each: each["id"])]

    def comments():
        return gitea.get("/repos/acme/kernels/issues/1/comments").json()

    clone_url = gitea.post("/user/repos", json={"name": "kernels", "default_branch": "main"}).json()["clone_url"]
    scopes = {"name": "opgauge", "scopes": ["write:repository", "write:issue"]}
    forge = {"kind": "gitea", "api_url": str(gitea.base_url), "repository": "acme/kernels"}
    forge["token"] = gitea.post("/users/acme/tokens", json=scopes).json()["sha1"]
    repository.commit(STABLE_SOFTMAX, suite_of("softmax"))
    repository.git("switch", "--create", "topic")
    naive = repository.commit(NAIVE_SOFTMAX)
    push_to("acme", "main", "topic")
    eventually(lambda: len(gitea.get("/repos/acme/kernels/branches").json() or ()) == 2)

    with running_service(data=tmp_path / "data", port=0, token=TOKEN) as service:
        api = httpx.Client(
            base_url=f"{service.url}/api/v1", headers={"Authorization": f"Bearer {TOKEN}"}, trust_env=False
        )
        project = {"name": "kernels", "repository": clone_url, "webhook_secret": "a secret", "forge": forge}
        api.post("/projects", json=project).raise_for_status()
        api.patch("/projects/kernels/automation", json={"branches": ["main"]}).raise_for_status()
        config = {"url": f"{service.url}/api/v1/hooks/gitea/kernels", "content_type": "form", "secret": "a secret"}
        hook = {"type": "gitea", "active": True, "events": ["push", "pull_request"], "config": config}
        gitea.post("/repos/acme/kernels/hooks", json=hook)

        gitea.post("/repos/acme/kernels/pulls", json={"title": "Skip the maximum", "head": "topic", "base": "main"})
        (first,) = eventually(comments)
        assert states(naive) == ["pending", "failure"]
        assert "softmax float32" in first["body"] and "from kernels import softmax" in first["body"]
        assert "<details><summary>Reproducer</summary>" in gitea.post("/markdown/raw", content=first["body"]).text

        mended = repository.commit(STABLE_SOFTMAX)
        push_to("acme", "topic")
        eventually(lambda: "opgauge: passed" in comments()[0]["body"])
        assert (states(mended), [each["id"] for each in comments()]) == (["pending", "success"], [first["id"]])

        culprit = repository.commit(NAIVE_SOFTMAX)
        last = repository.commit(files={"notes": "more"})
        push_to("acme", "topic")
        eventually(lambda: states(last)[-1:] == ["failure"])
        gitea.post("/repos/acme/kernels/pulls/1/merge", json={"Do": "merge"})
        eventually(lambda: f"Culprit: {culprit}" in comments()[-1]["body"])

        stranger = ("stranger", PASSWORD)
        gitea.post("/repos/acme/kernels/forks", json={}, auth=stranger)
        foreign = repository.commit(files={"notes": "from a fork"})
        push_to("stranger", "topic:idea")
        eventually(lambda: "idea" in gitea.get("/repos/stranger/kernels/branches").text)
        gitea.post(
            "/repos/acme/kernels/pulls", json={"title": "Idea", "head": "stranger:idea", "base": "main"}, auth=stranger
        )
        eventually(lambda: states(foreign) == ["pending"])
        assert [each["head"] for each in api.get("/approvals").json()["items"]] == [foreign]
        assert "rejected" not in {each["outcome"] for each in api.get("/deliveries").json()["items"]}


def test_gitea_draws_the_table_under_the_lines_that_never_ran(gitea, repository, tmp_path):
    clone_url = gitea.post("/user/repos", json={"name": "tables", "default_branch": "main"}).json()["clone_url"]
    token = gitea.post("/users/acme/tokens", json={"name": "tables", "scopes": ["write:repository", "write:issue"]})
    forge = {
        "kind": "gitea",
        "api_url": str(gitea.base_url),
        "repository": "acme/tables",
        "token": token.json()["sha1"],
    }
    suite = """
        framework: numpy
        dtypes: [float32]
        search: false
        kernels:
          scale: {call: "kernels:scale", baseline: "plain:scale", shapes: [[[rows, 64]]], sizes: {rows: [2, 32]}}
    """
    slow = "import time\n\ndef scale(x):\n    time.sleep(0.002)\n    return x * 0.1\n"
    repository.commit(slow, suite, {"plain.py": "def scale(x):\n    return x * 0.1\n"})
    repository.git("switch", "--create", "topic")
    repository.commit("def scale(x):\n    if x.ndim > 9:\n        return x\n    return x / 10\n")
    address = gitea.base_url.copy_with(path="/acme/tables.git", username="acme", password=PASSWORD)
    repository.git("-c", "credential.helper=", "push", "--quiet", str(address), "main", "topic")
    eventually(lambda: len(gitea.get("/repos/acme/tables/branches").json() or ()) == 2)

    with running_service(data=tmp_path / "data", port=0, token=TOKEN) as service:
        client = Client(service.url, TOKEN)
        client.create_project("tables", clone_url)
        client.change_project("tables", webhook_secret="a secret", forge=forge)
        config = {"url": f"{service.url}/api/v1/hooks/gitea/tables", "content_type": "json", "secret": "a secret"}
        hook = {"type": "gitea", "active": True, "events": ["pull_request"], "config": config}
        gitea.post("/repos/acme/tables/hooks", json=hook)
        gitea.post("/repos/acme/tables/pulls", json={"title": "Faster", "head": "topic", "base": "main"})
        eventually(lambda: gitea.get("/repos/acme/tables/issues/1/comments").json())
    page = gitea.get(gitea.base_url.copy_with(path="/acme/tables/pulls/1")).text
    table = re.search(r"(?s)<table.*?</table>", page[page.index("not run: kernels.py:2-3") :])[0]
    heading, *rows = (re.findall(r"(?s)<t[dh]\b.*?>(.*?)</t[dh]>", row) for row in table.split("</tr>")[:-1])
    assert heading[1:5] == ["before", "after", "speed-up", "vs baseline"]
    assert [re.sub("<.*?>", "", row[0]) for row in rows] == ["2", "32", "geomean"]
    assert all(re.match(r"<strong>[\d,.]+×", row[3]) for row in rows)
    assert (heading[-1], rows[1][-1][-1]) == ("bits changed", "%")
