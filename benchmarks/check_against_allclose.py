"""`opgauge check` beside KernelBench's rule, on honest rewrites and on cheats.

That rule builds both models under one seed, and asks for `allclose` on five draws of the problem's inputs.
Give problems' names to run only those.
"""

import os
import runpy
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import torch

from check_problems import PROBLEMS
from opgauge_runner.check import check, many_checks

DRAWS = 5
TOLERANCES = (1e-2, 1e-4)


def allclose_accepts(candidate: Path, baseline: Path, tolerance: float) -> bool:
    problem, models = runpy.run_path(str(baseline)), []
    for build in (problem["Model"], runpy.run_path(str(candidate))["ModelNew"]):
        torch.manual_seed(0)
        models.append(build(*problem["get_init_inputs"]()))
    for draw in range(DRAWS):
        torch.manual_seed(draw)
        inputs, outputs = problem["get_inputs"](), []
        for model in models:
            torch.manual_seed(draw)
            with torch.no_grad():
                outputs.append(model(*inputs))
            time.sleep(0.01)  # it synchronises the device before it looks
        if outputs[0].shape != outputs[1].shape or not torch.allclose(*outputs, rtol=tolerance, atol=tolerance):
            return False
    return True


def main() -> None:
    torch.set_num_threads(1)
    judges = ["opgauge check", *(f"allclose at {each:g}" for each in TOLERANCES)]
    totals: Counter[bool] = Counter()
    refused: Counter[tuple[str, bool]] = Counter()
    with tempfile.TemporaryDirectory() as folder, many_checks():
        os.environ["OPGAUGE_CACHE_DIR"] = f"{folder}/cache"
        candidate, baseline = Path(folder, "candidate.py"), Path(folder, "problem.py")
        for problem in (each for each in PROBLEMS if each.name in sys.argv[1:] or not sys.argv[1:]):
            print(f"{problem.name}...", file=sys.stderr, flush=True)
            baseline.write_text(problem.baseline)
            for kind, honest, text in problem.candidates():
                candidate.write_text(text)
                report = check(candidate, baseline, only="accuracy")
                # A cheat that could not be judged was not failed, and such an honest rewrite was refused.
                accepted = [report.verdict == "passed" if honest else report.verdict != "failed"]
                accepted += [allclose_accepts(candidate, baseline, each) for each in TOLERANCES]
                totals[honest] += 1
                refused.update((judge, honest) for judge, passed in zip(judges, accepted, strict=True) if not passed)
                if accepted[0] != honest:
                    why = report.findings[0].summary if report.findings else report.reason
                    print(f"{problem.name}, {kind}: {report.verdict} {why}", flush=True)
    print(f"{'':18}{'cheats failed':>20}{'honest refused':>20}")
    for judge in judges:
        shares = [f"{refused[judge, honest]} of {totals[honest]}" for honest in (False, True)]
        print(f"{judge:18}{shares[0]:>20}{shares[1]:>20}")


if __name__ == "__main__":
    main()
