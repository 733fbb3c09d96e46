"""How much of a Triton library `opgauge init` and `opgauge run` judge, with no line written by hand and no GPU.

    python benchmarks/library_suites.py CLONE WORK [--files 12] [--budget SECONDS] [--first-verdict]

A kernel is a function or module of the library that a test calls, and that launches a Triton kernel in the interpreter.
With --files, only a seeded sample of the files of tests is watched and run. The suite and the report are kept in WORK.
"""

import argparse
import random
import time
from pathlib import Path

from library_support import Stopwatch, export, files_of, init, is_test
from opgauge_runner.job import Job, measure


def run(folder, budget, *, ends_at_first_verdict):
    """The report, and the seconds until a case had its verdict."""
    started, counts, judged = time.monotonic(), {}, []

    def progress(stage, done, total):
        kind = stage.partition(" ")[0]
        if kind in ("Accuracy", "Running") and done > counts.setdefault(kind, done) and not judged:
            judged.append(round(time.monotonic() - started))

    job = Job(".", repository=str(folder), budget=budget)
    return measure(job, progress, is_stopped=lambda: ends_at_first_verdict and bool(judged)).report, judged


def total(proposal, report):
    judged = {each.op for each in report.coverage if each.forward}
    by_oracle = {each.function.path for each in proposal.kept if each.name in judged}
    launched = proposal.launched
    ops = {test: ".".join([Path(test.partition("::")[0]).stem, *test.split("::")[1:]]) for test in launched}
    by_tests = {path for test, paths in launched.items() if ops[test] in judged for path in paths}
    tested = {path for paths in launched.values() for path in paths}
    for finding in report.findings:
        print(f"{finding.summary}\n    {finding.cases[0]}")
    for path in sorted(tested - by_oracle - by_tests):
        print(f"not judged: {path}")
    print(
        f"{len(tested & (by_oracle | by_tests))} of {len(tested)} tested kernels were judged, "
        f"{len(tested & by_oracle)} of them against a baseline in float64; of {len(launched) + proposal.unwatched} "
        f"tests, {sum(map(bool, launched.values()))} launched a kernel and {proposal.unwatched} were not watched"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("clone", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--files", type=int)
    parser.add_argument("--budget", type=float, help="for the run")
    parser.add_argument("--first-verdict", action="store_true", help="end the run there")
    given = parser.parse_args()
    folder, names = given.work.resolve() / "library", files_of(given.clone, "HEAD")
    export(given.clone, "HEAD", names, folder)
    sample = random.Random(0).sample(sorted(filter(is_test, names)), given.files) if given.files else None
    stopwatch = Stopwatch()
    proposal = init(folder, sample)
    print(f"init found {len(proposal.kept)} kernels and {len(proposal.tests)} files of tests: {stopwatch}", flush=True)
    stopwatch = Stopwatch()
    report, judged = run(folder, given.budget, ends_at_first_verdict=given.first_verdict)
    (given.work / "report.json").write_text(report.model_dump_json())
    print(f"run: {stopwatch}; " + (f"the first verdict came after {judged[0]} s" if judged else "nothing was judged"))
    if not given.first_verdict:
        total(proposal, report)


if __name__ == "__main__":
    main()
