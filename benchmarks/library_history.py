"""Replays a Triton library's fixes and harmless commits in the interpreter, with the suite that `opgauge init` writes.

    python benchmarks/library_history.py CLONE WORK [COMMIT...] [--tests-only] [--search SECONDS] [--budget SECONDS]

A fix is the base and its parent the head, and both have only the parent's tests. A harmless commit is compared with its
parent as it is. Of the tests, only the file that library_commits.py names is watched and run, and of the kernels those
that it shows. A comparison ends at its first finding. Each report is kept in WORK, and a commit that has one is not run
again.
"""

import argparse
import json
import shutil
from collections import Counter
from pathlib import Path

from library_commits import FIXES, HARMLESS
from library_support import Stopwatch, export, files_of, init, is_of_tests, library_of
from opgauge.errors import OpgaugeError
from opgauge_runner.job import Job, measure
from support import commit

TESTS_ONLY = """
framework: torch
variables: {{TRITON_INTERPRET: 1, TORCHDYNAMO_DISABLE: 1}}
pytest: {}
"""


def lay_out(clone, code, tests, folder):
    for entry in folder.glob("*"):
        if entry.name != ".git":
            shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
    export(clone, code, [name for name in files_of(clone, code) if not is_of_tests(name)], folder)
    export(clone, tests, list(filter(is_of_tests, files_of(clone, tests))), folder)


def replay(given, name, test_file, *, is_fix):
    folder, parent = given.work.resolve() / name, f"{name}^"
    shutil.rmtree(folder, ignore_errors=True)
    lay_out(given.clone, name if is_fix else parent, parent, folder)
    if not given.tests_only:
        init(folder, tests=[test_file])
    suite = TESTS_ONLY.format(test_file) if given.tests_only else (folder / "opgauge.yaml").read_text()
    commit(folder, {"opgauge.yaml": suite}, "base")
    lay_out(given.clone, *[parent if is_fix else name] * 2, folder)
    commit(folder, {"opgauge.yaml": suite}, "head")
    job, found = Job("head", "base", repository=str(folder), search=given.search, budget=given.budget), []
    return measure(job, found=found.append, is_stopped=lambda: bool(found)).report


def outcome(given, name, test_file, *, is_fix):
    stopwatch = Stopwatch()
    try:
        report = replay(given, name, test_file, is_fix=is_fix).model_dump(mode="json")
    except OpgaugeError as error:
        report = {"verdict": "error", "reason": str(error), "findings": []}
    return {**stopwatch.read(), "report": report}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("clone", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("commits", nargs="*")
    parser.add_argument("--tests-only", action="store_true", help="name the tests in the suite, and no kernel")
    parser.add_argument("--search", type=float)
    parser.add_argument("--budget", type=float, help="for each comparison")
    given = parser.parse_args()
    library, totals = library_of(given.clone), Counter()
    for kind, commits in (("fix", FIXES[library]), ("harmless", HARMLESS[library])):
        for name in (each for each in commits if each in (given.commits or commits)):
            file = given.work / f"{name}.json"
            if not file.exists():
                file.write_text(json.dumps(outcome(given, name, commits[name], is_fix=kind == "fix")))
            kept = json.loads(file.read_text())
            report, cost = kept["report"], f"{kept['wall']:4} s, {kept['cpu']:3} s of CPU"
            print(f"{kind:<8} {name:<8} {report['verdict']:<9} {cost}  {report['reason']}", flush=True)
            for finding in report["findings"]:
                print(f"    {finding['summary']}")
            totals[kind, report["verdict"]] += 1
    print("; ".join(f"{kind}: {count} {verdict}" for (kind, verdict), count in sorted(totals.items())))


if __name__ == "__main__":
    main()
