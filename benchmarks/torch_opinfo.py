"""PyTorch's op database: how many ops get a verdict, and whether torch regresses against itself.

    python benchmarks/torch_opinfo.py [--dtypes float32 float16] [--piece 0 --pieces 4]

The two sides are separate processes of the installed torch. Exits with 1 on a regression, and for the whole database
also where fewer than 500 ops get a verdict.
"""

import argparse
import sys
import tempfile
from collections import Counter
from pathlib import Path

from opgauge_runner.job import Job, measure
from support import commit

LEAST_OPS = 500


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--dtypes", nargs="+", help="by default float32, or for an op without it the first it has")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--mode", default="eager")
    parser.add_argument("-k", dest="pattern")
    parser.add_argument("--piece", type=int, default=0)
    parser.add_argument("--pieces", type=int, default=1)
    options = parser.parse_args()
    suite = f"framework: torch\ninclude: torch-opinfo\ndevice: {options.device}\nmodes: {options.mode}\n"
    suite += f"dtypes: [{', '.join(options.dtypes)}]\n" if options.dtypes else ""
    with tempfile.TemporaryDirectory() as folder:
        commit(Path(folder), {"opgauge.yaml": suite}, "base")
        commit(Path(folder), {"README": "Nothing that torch sees has changed.\n"}, "head")
        job = Job("head", "base", folder, pattern=options.pattern, shard=(options.piece, options.pieces))
        report = measure(job).report

    judged = [case for case in report.cases if case.accuracy.head]
    ops = {case.op for case in judged}
    verdicts = Counter(case.accuracy.verdict for case in report.cases)
    print(f"{len(ops)} ops have a verdict, on {sum(case.accuracy.head.outputs for case in judged):,} outputs")
    print("Cases:", ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common()))
    for case in report.cases:
        if case.accuracy.verdict != "same" or case.accuracy.known:
            state = "out of tolerance on both sides" if case.accuracy.known else case.accuracy.verdict
            print(f"  {case.id}: {state}: {case.accuracy.reason[:160]}")
    whole = options.pieces == 1 and not options.pattern
    sys.exit(report.verdict != "passed" or (whole and len(ops) < LEAST_OPS))


if __name__ == "__main__":
    main()
