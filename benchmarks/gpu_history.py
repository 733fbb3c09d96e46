"""Each slip and harmless rewrite in the history of examples/triton_kernels, compared with the commit before it.

On a GPU, or with TRITON_INTERPRET=1 in Triton's interpreter.
"""

import argparse
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support import HERE, opgauge

sys.path.insert(0, str(HERE.parent / "examples/triton_kernels"))
import history


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1, help="comparisons at once")
    parser.add_argument("-k", default="", help="only the cases whose id holds this")
    parser.add_argument("tags", nargs="*", help="only these changes")
    options = parser.parse_args()
    changes = [each for each in (*history.SLIPS, *history.HARMLESS) if each.tag in options.tags or not options.tags]
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(options.jobs) as pool:
        repository = Path(name, "kernels")
        history.build(repository)

        def compare(change):
            arguments = ["--repo", repository, "--only", "accuracy", "-k", f"{change.op}/*{options.k}"]
            report, seconds = opgauge("compare", f"{change.tag}~1", change.tag, *arguments, cache=Path(name, "cache"))
            worse = [case["id"] for case in report["cases"] if case["accuracy"]["verdict"] == "regressed"]
            found = report["findings"][0]["summary"] if report["findings"] else ""
            print(
                f"{change.tag}: {report['verdict']}, {len(worse)} of {len(report['cases'])}, {seconds:.0f} s. {found}"
            )
            return report["verdict"]

        verdicts = list(pool.map(compare, changes))
    sys.exit(verdicts != ["regressed" if each in history.SLIPS else "passed" for each in changes] or not changes)


if __name__ == "__main__":
    main()
