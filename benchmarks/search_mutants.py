"""How many mutants the search finds, steered and blind, of those that pass at the listed sizes; and what it costs.

Each folder has a suite with baselines, and right kernels in kernels.py or good.py.
"""

import argparse
import ast
import importlib
import itertools
import json
import random
import shutil
import statistics
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import torch
import yaml

from mutants import agree, mutants_of, resized, results_of
from opgauge_runner.check import many_checks
from opgauge_runner.job import Job, measure
from support import HERE, commit

VALID_CALLS, TRIES = 150, 3000


def loaded(path):
    module, _, name = path.partition(":")
    return getattr(importlib.import_module(module), name)


def function_in(source, name):
    exec(source, names := {})
    return names[name]


def listed_calls(suite, entry):
    if "examples" in entry:
        return list(loaded(entry["examples"])())
    dtype = getattr(torch, entry.get("dtypes", suite.get("dtypes", ["float32"]))[0])
    keywords = entry.get("keywords", [{}])
    return [
        ([torch.randn(shape).to(dtype) for shape in shapes], each) for shapes in entry["shapes"] for each in keywords
    ]


def hidden_mutants(source, suite, entry, most):
    """Those that agree with the right kernel on its listed calls, and not on some call on which its baseline does."""
    torch.manual_seed(0)
    name, rng, valid = entry["call"].partition(":")[2], random.Random(0), []
    right, calls = function_in(source, name), listed_calls(suite, entry)
    listed = [(call, results_of(right, call)) for call in calls]
    for _ in range(TRIES):
        call = resized(rng.choice(calls), rng) if len(valid) < VALID_CALLS else None
        plain = call and results_of(loaded(entry["baseline"]), call)
        if plain and agree(own := results_of(right, call), plain):
            valid.append((call, own))
    mutants = list(mutants_of(source, name))
    rng.shuffle(mutants)
    for text, change in mutants:
        mutant = function_in(text, name)
        passes = (all(agree(results_of(mutant, call), own) for call, own in each) for each in (listed, valid))
        if most and next(passes) and not next(passes):
            most -= 1
            yield text, change


def cpu_seconds():
    """Of this process and its probes."""
    own, seconds = psutil.Process(), 0
    for each in (own, *own.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            seconds += sum(each.cpu_times()[:4])
    return seconds


def tried(folder, source, suite, entry, most):
    """One kernel's figures."""
    mutants = list(hidden_mutants(source, suite, entry, most))
    name = entry["call"].partition(":")[2]
    with tempfile.TemporaryDirectory() as temporary:
        repository = Path(shutil.copytree(folder, Path(temporary, "library")))
        names = [f"mutant{number}" for number in range(len(mutants))]

        def suite_of(modules):
            kernels = {each: {**entry, "call": f"{each}:{name}"} for each in modules}
            return yaml.safe_dump({**suite, "checks": ["accuracy"], "kernels": kernels})

        # As the mutants are written, so that each differs from its base by one line.
        written = ast.unparse(ast.parse(source))
        commit(repository, {f"{each}.py": written for each in ("right", *names)}, "base")
        commit(repository, {f"{each}.py": text for each, (text, _) in zip(names, mutants, strict=True)}, "head")

        def found(**job):
            report = measure(Job("head", "base", str(repository), suite_text=suite_of(names), **job)).report
            return [each in {finding.op for finding in report.findings} for each in names]

        def searching(stage, done, total):
            if stage.startswith("Searching") and next(turns) % 10 == 0:  # asking takes milliseconds
                times.append(cpu_seconds())

        times, turns = [], itertools.count()
        first = measure(Job("base", None, str(repository), suite_text=suite_of(["right"])), searching).report
        ways = {"no search": {"search": 0}, "blind": {"steers": False}, "steered": {}}
        return {
            "verdict": first.verdict,
            "seconds": times[-1] - times[0] if times else 0,
            "changes": [change for _, change in mutants],
            **{way: found(**job) if names else [] for way, job in ways.items()},
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path, default=[HERE / "tiled"])
    parser.add_argument("--most", type=int, default=12, help="mutants of each kernel")
    parser.add_argument("--results", type=Path, help="a file that keeps them, so that a stopped run can go on")
    options = parser.parse_args()
    results = json.loads(options.results.read_text()) if options.results and options.results.exists() else {}
    torch.set_num_threads(1)
    with many_checks():
        for folder in options.folders:
            suite = yaml.safe_load((folder / "opgauge.yaml").read_text())
            source = next(each for each in (folder / "good.py", folder / "kernels.py") if each.exists()).read_text()
            sys.path.insert(0, str(folder))
            sys.modules.pop("plain", None)
            for name, entry in suite["kernels"].items():
                if (key := f"{folder.name}/{name}") not in results:
                    results[key] = tried(folder, source, suite | {"huge": False}, entry, options.most)
                    if options.results:
                        options.results.write_text(json.dumps(results))
    for key, each in results.items():
        print(f"{key}: {each['verdict']}, searched in {each['seconds']:.1f} s; {len(each['changes'])} mutants")
        print(*(f"  missed {c}\n" for c, hit in zip(each["changes"], each["steered"], strict=True) if not hit), end="")
    for way in ("no search", "blind", "steered"):
        hits = [hit for each in results.values() for hit in each[way]]
        print(f"{way}: {sum(hits)} of {len(hits)} found ({sum(hits) / max(len(hits), 1):.0%})")
    median = statistics.median(each["seconds"] for each in results.values())
    print(f"the search takes a median of {median:.1f} s of CPU for a kernel (target 3)")


if __name__ == "__main__":
    main()
