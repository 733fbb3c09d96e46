"""Replays a Triton library's fixes and harmless commits in the interpreter, with the suite that `opgauge init` writes.

    python benchmarks/library_history.py CLONE WORK [COMMIT...] [--tests-only] [--search SECONDS]

A fix is the base and its parent the head, and both have only the parent's tests. A harmless commit is compared with its
parent as it is. Of the tests, only the file that library_commits.py names is kept, and of the kernels those that it
shows. Each report is kept in WORK, and a commit that has one is not run again.
"""

import argparse
import shutil
from pathlib import Path

from library_commits import FIXES, HARMLESS
from library_support import export, files_of, init, is_of_tests, is_test, library_of
from opgauge.records import Report
from opgauge_runner.job import Job, measure
from support import commit

TESTS_ONLY = """
framework: torch
variables: {{TRITON_INTERPRET: 1, TORCHDYNAMO_DISABLE: 1}}
pytest: {}
"""


def lay_out(clone, code, tests, test_file, folder):
    for entry in folder.glob("*"):
        if entry.name != ".git":
            shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
    export(clone, code, [name for name in files_of(clone, code) if not is_of_tests(name)], folder)
    wanted = [name for name in files_of(clone, tests) if is_of_tests(name) and (name == test_file or not is_test(name))]
    export(clone, tests, wanted, folder)


def replay(given, name, test_file, *, is_fix):
    folder, parent = given.work.resolve() / name, f"{name}^"
    shutil.rmtree(folder, ignore_errors=True)
    lay_out(given.clone, name if is_fix else parent, parent, test_file, folder)
    if not given.tests_only:
        init(folder, guesses=False)
    suite = TESTS_ONLY.format(test_file) if given.tests_only else (folder / "opgauge.yaml").read_text()
    commit(folder, {"opgauge.yaml": suite}, "base")
    lay_out(given.clone, *[parent if is_fix else name] * 2, test_file, folder)
    commit(folder, {"opgauge.yaml": suite}, "head")
    return measure(Job("head", "base", repository=str(folder), search=given.search)).report


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("clone", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("commits", nargs="*")
    parser.add_argument("--tests-only", action="store_true", help="name the tests in the suite, and no kernel")
    parser.add_argument("--search", type=float)
    given = parser.parse_args()
    library = library_of(given.clone)
    for kind, commits in (("fix", FIXES[library]), ("harmless", HARMLESS[library])):
        for name in (each for each in commits if each in (given.commits or commits)):
            file = given.work / f"{name}.json"
            if not file.exists():
                report = replay(given, name, commits[name], is_fix=kind == "fix")
                file.write_text(report.model_dump_json())
            report = Report.model_validate_json(file.read_text())
            print(f"{kind:<8} {name:<8} {report.verdict:<9} {report.seconds:4.0f} s  {report.reason}", flush=True)
            for finding in report.findings:
                print(f"    {finding.summary}")


if __name__ == "__main__":
    main()
