"""One signed push of 64 commits, among them an accuracy fault, a 20% slowdown and one that does not build.

Shows that both culprits are named, in how many builds, and what the forge was told.
"""

import argparse
import os
import random
import sys
import tempfile
import time
from pathlib import Path

import httpx

from opgauge_cli.serving import running_service
from support import HERE, commit, git

sys.path.append(str(HERE.parent / "tests"))
from history.forge import SECRET, Forge, push, signed

COMMITS, MOST_BUILDS = 64, 18
KERNELS = """\
import numpy as np


def softmax(x, axis=-1):
    e = np.exp({shifted})
    return e / e.sum(axis, keepdims=True)


def tanh(x):
    for _ in range({passes}):
        y = np.tanh(x)
    return y


def exp(x):
    return np.exp(x)
"""
SUITE = """\
framework: numpy
dtypes: [float32]
build: git rev-parse HEAD >> {log}; python -m py_compile kernels.py extra.py
kernels: {{softmax: "kernels:softmax", tanh: "kernels:tanh", exp: "kernels:exp"}}
latency: {{shapes: [[200, 256]]}}
"""


def make_history(repository, log, wrong, slow, broken):
    for number in range(COMMITS + 1):
        shifted = "x" if number >= wrong else "x - x.max(axis, keepdims=True)"
        files = {
            "kernels.py": KERNELS.format(shifted=shifted, passes=6 if number >= slow else 5),
            "extra.py": f"VERSION = {'(' * (number == broken)}{number}\n",
            "opgauge.yaml": SUITE.format(log=log),
        }
        commit(repository, files, f"c{number}")
    return [git(repository, "rev-parse", f"c{number}") for number in range(COMMITS + 1)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="places the two faults")
    parser.add_argument("--forge", choices=["github", "gitlab"], default="github")
    options = parser.parse_args()
    broken = COMMITS // 2  # where a bisection looks first
    wrong, slow = random.Random(options.seed).sample([n for n in range(1, COMMITS + 1) if n - broken not in (0, 1)], 2)

    with tempfile.TemporaryDirectory() as name, Forge(options.forge) as forge:
        folder, token = Path(name), os.urandom(16).hex()
        os.environ["OPGAUGE_CACHE_DIR"] = str(folder / "cache")
        shas = make_history(folder / "library", folder / "builds", wrong, slow, broken)
        with running_service(data=folder / "data", token=token, port=0) as service:
            api = httpx.Client(
                base_url=f"{service.url}/api/v1", headers={"Authorization": f"Bearer {token}"}, trust_env=False
            )
            project = {"name": "library", "repository": str(folder / "library"), "webhook_secret": SECRET}
            api.post("/projects", json=project | {"forge": forge.settings}).raise_for_status()
            started = time.monotonic()
            delivery = signed(forge.kind, *push(forge.kind, shas[0], shas[-1]))
            api.post(f"/hooks/{forge.kind}/library", **delivery).raise_for_status()
            answered = time.monotonic() - started
            while not forge.comments or "Bisecting" in forge.comments[0]["body"]:
                if forge.states(shas[-1])[-1:] in (["success"], ["error"]) or time.monotonic() - started > 1800:
                    sys.exit(f"no finding came of the push: {forge.statuses}")
                time.sleep(0.5)
            seconds = time.monotonic() - started
            findings = api.get("/findings", params={"project": "library"}).json()["items"]
        builds = (folder / "builds").read_text().split()

    print(forge.comments[0]["body"])
    for status in forge.statuses:
        print(f"status {status['state']}: {status['description']}")
    named = {(each["op"], each["kind"], shas.index(each["culprit"]) if each["culprit"] else None) for each in findings}
    planted = {("softmax", "accuracy", wrong), ("tanh", "latency", slow)}
    print(f"planted {sorted(planted)}\nnamed   {sorted(named, key=str)}")
    print(f"{len(builds)} builds, of commits {[shas.index(sha) for sha in builds]}; commit {broken} does not build")
    print(f"the webhook was answered in {answered * 1000:.0f} ms, the culprits posted after {seconds:.0f} s")
    sys.exit(0 if named == planted and len(builds) <= MOST_BUILDS and len(forge.comments) == 1 else 1)


if __name__ == "__main__":
    main()
