"""Whether opgauge finds faults that real releases shipped, given only the op, dtype and mode. Needs a package index."""

import argparse
import json
import shutil
import subprocess
import tempfile
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

import yaml

from field.releases import SHIPPED
from opgauge.records import Report
from opgauge.reporting.costs import first_cause
from opgauge.units import format_ulp
from opgauge.verdicts.rules import masked_drift
from support import HERE, opgauge_command


def suite_text(entry):
    suite = {"framework": entry.framework, "dtypes": [entry.dtype], "modes": [entry.mode], "checks": [entry.check]}
    return yaml.safe_dump(suite | ({"kernels": {entry.op: entry.kernel}} if entry.kernel else {"ops": [entry.op]}))


@cache
def report_for(good, bad, suite):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "opgauge.yaml").write_text(suite)
        shutil.copy(HERE / "field" / "own_ops.py", folder)
        revisions = ["compare", f"pip:{good}", f"pip:{bad}"] if good else ["run", f"pip:{bad}"]
        done = subprocess.run(opgauge_command(*revisions, "--json"), cwd=folder, capture_output=True)
    return Report.model_validate(json.loads(done.stdout))


def outcome(entry):
    report = report_for(entry.good, entry.bad, suite_text(entry))
    flagged = {case_id for finding in report.findings if finding.kind == entry.check for case_id in finding.cases}
    cases = [case for case in report.cases if case.id in flagged and fnmatchcase(case.id, entry.witness)]
    if not cases:
        return f"**missed**: {report.reason.splitlines()[0] if report.reason else report.verdict}"
    if entry.check == "latency":
        worst = max(cases, key=lambda case: case.latency.ratio)
        return f"{worst.latency.ratio:.1f}× slower: " + (f"`{cause}`" if (cause := first_cause(worst)) else "no cause")
    masked = [case.accuracy.base and masked_drift(case.accuracy.base, case.accuracy.head) for case in cases]
    if all(masked):
        return f"usually {format_ulp(max(after for _, after in masked))}"
    worst = max((case.accuracy.head for case in cases), key=lambda score: (score.wrong_kind, score.max_error or 0))
    return worst.symptom or format_ulp(worst.max_error)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", type=int, help="only these rows, counted from 0")
    chosen = [SHIPPED[index] for index in parser.parse_args().rows] or SHIPPED
    print("| Release | Good one | Op | Shown by | Reported |\n| --- | --- | --- | --- | --- |")
    for entry in chosen:
        good = entry.good.split()[0].partition("==")[2] if entry.good else ""
        op = f"`{entry.op}` {entry.dtype}" + ", compiled" * (entry.mode != "eager") + " (own)" * bool(entry.kernel)
        print(
            f"| {entry.bad.split()[0].replace('==', ' ')} | {good} | {op} | {entry.title} | {outcome(entry)} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
