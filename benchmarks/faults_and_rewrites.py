"""Recall and false alarms on the corpus, beside what torch.testing.assert_close catches on normal inputs."""

import argparse
import inspect
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import torch
import yaml

from corpus import FAULTS, REWRITES
from opgauge.cases.case import make_case
from opgauge.cases.inputs import make_inputs
from opgauge.catalogue.ops import CATALOGUE
from opgauge.oracles.catalogue import CatalogueOracle, op_of
from support import HERE, commit, opgauge


def build_repository(folder, entries):
    kernels = {
        each.name: {"call": f"kernels:{each.name}", "op": each.op, "dtypes": [each.dtype], **each.settings}
        for each in entries
    }
    files = {f"corpus/{file.name}": file.read_text() for file in (HERE / "corpus").glob("*.py")}
    files["opgauge.yaml"] = yaml.safe_dump({"framework": "torch", "checks": ["accuracy"], "kernels": kernels})
    for side in ("base", "head"):
        files["kernels.py"] = (
            f"from corpus import *\nglobals().update({{e.name: e.{side} for e in FAULTS + REWRITES}})\n"
        )
        commit(folder, files, side)


def fails_assert_close(entry, seed):
    """The usual test: normal inputs, default keywords, head against base."""
    op = op_of(CatalogueOracle(CATALOGUE[entry.op]))
    setting = op.family.settings[0]
    case = make_case(op, entry.dtype, setting, "normal")
    arrays = [array[0].astype(np.float32) if array.dtype.kind == "V" else array[0] for array in make_inputs(case, seed)]
    results = []
    for kernel in (entry.head, entry.base):
        keywords = {key: value for key, value in case.keywords.items() if key in inspect.signature(kernel).parameters}
        inputs = [
            torch.tensor(array).to(getattr(torch, each.dtype))
            for array, each in zip(arrays, case.operands, strict=True)
        ]
        results.append(kernel(*inputs, **keywords))
    try:
        torch.testing.assert_close(*results, equal_nan=True)
    except AssertionError:
        return True
    return False


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--kinds", nargs="+", help="only the entries of these kinds, and the finding of each")
    parser.add_argument("--huge", action="store_true", help="also those that need 9 GB of memory")
    options = parser.parse_args()
    chosen = [
        each
        for each in FAULTS + REWRITES
        if each.kind in (options.kinds or [each.kind]) and (options.huge or not each.settings.get("huge"))
    ]
    flagged, usual = Counter(), Counter()
    faults, rewrites = ({each.name for each in group if each in chosen} for group in (FAULTS, REWRITES))
    with tempfile.TemporaryDirectory() as temporary:
        repository = Path(temporary, "repository")
        build_repository(repository, chosen)
        for seed in range(options.first_seed, options.first_seed + options.seeds):
            report, seconds = opgauge(
                "compare", "base", "head", "--repo", repository, "--seed", seed, cache=Path(temporary, "cache")
            )
            found = {finding["op"]: finding for finding in report["findings"]}
            flagged.update(list(found))
            usual.update(each.name for each in chosen if fails_assert_close(each, seed))
            print(
                f"seed {seed}: {len(report['cases']):,} cases, {seconds:.0f} s; missed {sorted(faults - set(found))}",
                flush=True,
            )
            for name in sorted(faults & set(found)) if options.kinds else ():
                print(f"  {found[name]['summary']}")
            reasons = {case["id"]: case["accuracy"]["reason"] for case in report["cases"]}
            for name in sorted(rewrites & set(found)):
                lead = found[name]["cases"][0]
                print(f"  false alarm, {len(found[name]['cases'])} cases: {lead}: {reasons[lead]}", flush=True)

    print(f"\n{'flagged, over all seeds':<28}{'opgauge':>14}{'assert_close':>16}")
    kinds = {
        kind: {each.name for each in chosen if each.kind == kind} & faults
        for kind in sorted({each.kind for each in chosen if each.name in faults})
    }
    for label, names in {**kinds, "ALL FAULTS": faults, "ALL REWRITES": rewrites}.items():
        ours, theirs = (
            f"{sum(counts[name] for name in names)} of {len(names) * options.seeds}" for counts in (flagged, usual)
        )
        print(f"{label:<28}{ours:>14}{theirs:>16}")


if __name__ == "__main__":
    main()
