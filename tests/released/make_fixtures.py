"""Makes the fixtures. Run it in tests/, with the Python of the release: `python -m released.make_fixtures`."""

import hmac
import json
import lzma
import os
import re
import sqlite3
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx

from opgauge.client import Client
from opgauge_cli.serving import running_service
from released import library, surface
from released.library import FIXTURES, STORED_FINGERPRINT, STORED_PATH, TOKEN
from repositories import planned_cases
from service.postgres import Postgres, programs

SECRET = "the-webhooks-secret"
OPGAUGE = [sys.executable, "-P", "-m", "opgauge_cli"]


def keep(name, text, replacements=()):
    for actual, stored in dict(replacements).items():
        text = text.replace(actual, stored)
    (FIXTURES / f"{name}.xz").write_bytes(lzma.compress(text.encode()))


def make_report(repository, shas):
    suite = repository.with_name("timed.yaml")
    suite.write_text(
        (repository / "opgauge.yaml").read_text().replace("checks: [accuracy]", "latency: {shapes: [[99]]}")
    )
    command = ["compare", shas[1], shas[5], "--repo", repository, "--suite", suite, "--json"]
    text = subprocess.run([*OPGAUGE, *command], capture_output=True, text=True).stdout
    hardware = json.loads(text)["hardware"]
    replacements = {
        str(repository): STORED_PATH,
        str(repository.parent): "/srv",
        hardware["fingerprint"]: STORED_FINGERPRINT,
        hardware["cpu"]: "Example CPU",
    }
    keep("report.json", text, replacements)
    return replacements


def fill(data, repository, shas):
    """Leaves a fixed and an accepted finding, one that is being bisected, and a queued run. Returns what is read."""
    with running_service(data=data, token=TOKEN, local_worker=False) as service, Client(service.url, TOKEN) as client:
        headers = {"Authorization": f"Bearer {TOKEN}"}
        http = httpx.Client(base_url=f"{service.url}/api/v1", headers=headers, trust_env=False)

        def work():
            command = [*OPGAUGE, "worker", "--url", service.url, "--name", "bench", "--once"]
            subprocess.run(command, env=os.environ | {"OPGAUGE_TOKEN": TOKEN}, check=True)
            time.sleep(2)

        def push(before, after):
            body = json.dumps({"ref": "refs/heads/main", "before": shas[before], "after": shas[after]}).encode()
            signature = {"X-Opgauge-Signature": "sha256=" + hmac.digest(SECRET.encode(), body, "sha256").hex()}
            http.post("/hooks/generic/kernels", content=body, headers=signature).raise_for_status()
            work()

        client.create_project("kernels", str(repository))
        client.change_project("kernels", webhook_secret=SECRET)
        client.create_token("reader", ["read"])
        push(0, 1)
        push(1, 2)
        work()  # confirms the fix
        push(2, 3)
        client.accept(next(client.findings("kernels", state="open")).id, "Traded for speed")
        push(3, 7)
        work()  # the bisection's first step
        client.submit("kernels", shas[8], shas[7])
        time.sleep(2)

        case = next(client.findings("kernels")).cases[0]
        paths = ["/projects/kernels", "/projects/kernels/automation", "/projects/kernels/cases", "/deliveries"]
        paths += [f"/projects/kernels/history?case={case}", "/tokens"]
        paths += [f"/findings/{each.id}" for each in client.findings("kernels")]
        for run in client.runs("kernels"):
            paths += [f"/runs/{run.id}", *(f"/runs/{run.id}/{part}" for part in ("report", "log") if run.finished_at)]
        paths.append(f"/runs/5/evidence?case={case}")
        replies = json.dumps({path: http.get(path).raise_for_status().json() for path in paths})
        openapi = httpx.get(f"{service.url}/openapi.json", trust_env=False).json()
        keep("routes.txt", "\n".join(sorted(set(surface.routes(openapi)))))
        return replies, {service.url: "http://127.0.0.1:8000", (data / "replica").read_text(): "0badcafe"}


def main(folder):
    repository = folder / "kernels"
    shas = library.build(repository)
    os.environ["OPGAUGE_CACHE_DIR"] = str(folder / "cache")
    replacements = make_report(repository, shas)

    replies, more = fill(folder / "sqlite", repository, shas)
    keep("sqlite-replies.json", replies, replacements | more)
    for file in (folder / "sqlite").glob("*.sqlite3"):
        keep(f"{file.name}.sql", "\n".join(sqlite3.connect(file).iterdump()), replacements | more)

    with Postgres() as server:
        os.environ["OPGAUGE_DATABASE_URL"] = server.url
        replies, more = fill(folder / "postgresql", repository, shas)
        keep("postgresql-replies.json", replies, replacements | more)
        dump = subprocess.check_output([programs() / "pg_dump", "--inserts", "--no-owner", server.url], text=True)
        # Less psql's own commands, and settings that older servers lack.
        dump = re.sub(r"(?m)^(\\(un)?restrict |SET transaction_timeout).*", "", dump)
        keep("postgresql.sql", dump, replacements | more)

    keep("names.txt", "\n".join(sorted(set(surface.names()))))
    keep("flags.txt", "\n".join(sorted(set(surface.flags()))))
    for name, suite in (("suite", (FIXTURES / "opgauge.yaml").read_text()), ("catalogue", "framework: torch")):
        (repository / "opgauge.yaml").write_text(suite)
        keep(f"{name}-cases.txt", "\n".join(sorted(planned_cases(repository))))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
