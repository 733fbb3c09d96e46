"""How much of a Triton library `opgauge init` and `opgauge run` judge, with no line written by hand and no GPU.

    python benchmarks/library_suites.py CLONE WORK [--files 12] [--search 5] [--shards 4]
    python benchmarks/library_suites.py CLONE WORK --first-verdict

A kernel is a function or module of the library that a test calls, and that launches a Triton kernel in the interpreter.
Each call does one step, and keeps its result in WORK. Call it until it prints the total.
"""

import argparse
import json
import random
import time
from pathlib import Path

from library_support import export, files_of, init, is_test
from opgauge.records import Report
from opgauge_runner.job import Job, measure


def set_up(clone, folder, count):
    """With a seeded sample of its files of tests, where all would take too long."""
    names = files_of(clone, "HEAD")
    tests = sorted(filter(is_test, names))
    kept = random.Random(0).sample(tests, min(count or len(tests), len(tests)))
    export(clone, "HEAD", [name for name in names if not is_test(name) or name in kept], folder)


def first_verdict(folder):
    started = time.monotonic()
    init(folder)
    written, judged = time.monotonic(), []

    def progress(stage, done, total):
        judged.extend([time.monotonic()] * (done > 0 and stage.startswith(("Accuracy", "Running"))))

    measure(Job(".", repository=str(folder)), progress, is_stopped=lambda: bool(judged))
    print(f"init took {written - started:.0f} s, and the first case was judged {judged[0] - written:.0f} s later")


def total(facts, reports):
    judged = {each.op for report in reports for each in report.coverage if each.forward}
    by_oracle = {path for name, path in facts["kernels"].items() if name in judged}
    ops = {test: ".".join([Path(test.partition("::")[0]).stem, *test.split("::")[1:]]) for test in facts["tested"]}
    by_tests = {path for test, paths in facts["tested"].items() if ops[test] in judged for path in paths}
    tested = {path for paths in facts["tested"].values() for path in paths}
    for finding in (each for report in reports for each in report.findings):
        print(f"{finding.summary}\n    {finding.cases[0]}")
    for path in sorted(tested - by_oracle - by_tests):
        print(f"not judged: {path}")
    print(
        f"{len(tested & (by_oracle | by_tests))} of {len(tested)} tested kernels were judged, "
        f"{len(tested & by_oracle)} of them against a baseline in float64; {facts['unwatched']} tests were not watched"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("clone", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--files", type=int)
    parser.add_argument("--search", type=float)
    parser.add_argument("--shards", type=int, default=1)
    parser.add_argument("--first-verdict", action="store_true")
    given = parser.parse_args()
    folder, facts = given.work.resolve() / "library", given.work / "init.json"
    if not folder.exists():
        set_up(given.clone, folder, given.files)
    if given.first_verdict:
        return first_verdict(folder)
    if not facts.exists():
        proposal = init(folder, budget=400)
        kernels = {each.name: each.function.path for each in proposal.kept}
        tested = {test: sorted(paths) for test, paths in proposal.launched.items()}
        facts.write_text(json.dumps({"kernels": kernels, "tested": tested, "unwatched": proposal.unwatched}))
        return print(f"init found {len(kernels)} kernels and {len(proposal.tests)} files of tests")
    files = [given.work / f"report-{index}.json" for index in range(given.shards)]
    for index, file in enumerate(files):
        if not file.exists():
            job = Job(".", repository=str(folder), search=given.search, shard=(index, given.shards))
            file.write_text(measure(job).report.model_dump_json())
            return print(f"shard {index + 1} of {given.shards} is done")
    return total(json.loads(facts.read_text()), [Report.model_validate_json(file.read_text()) for file in files])


if __name__ == "__main__":
    main()
