"""What an accuracy comparison of SmolLM2-135M on 128 tokens costs, as multiples of a plain pass and of its weights.

Time is the CPU time of all of opgauge's processes, each with one thread, without importing and loading.
Memory is the peak of the largest process, without what importing the framework takes.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from support import HERE, commit

# The model's function, which notes what its process and that one's parent had spent on importing and loading.
LOAD = """
import json, os, time
import psutil

def load():
    started = time.process_time()
    import real_models
    from transformers import AutoTokenizer, LlamaForCausalLM
    imported = psutil.Process().memory_info().rss
    loaded = real_models.changed("smollm2", {changes!r})
    parent = psutil.Process().parent()
    spent = {{"loading": time.process_time() - started, "parent": sum(parent.cpu_times()[:2]), "imported": imported}}
    with open({log!r}, "a") as log:
        print(json.dumps(spent), file=log)
    return loaded
"""
SUITE = "framework: torch\nchecks: [accuracy]\nmodels: {smollm2: models:load}\n"
COMPARISONS = {
    "nothing changed, no search": ([], 0),
    "nothing changed": ([], None),
    "a fault in one layer": (["tf32_product"], None),
    "a fault in all 30 blocks": (["narrow_statistics"], None),
}


def plain_pass():
    """Its CPU seconds, and the bytes of the weights."""
    import torch

    import real_models

    torch.set_num_threads(1)
    model, args, _ = real_models.changed("smollm2", [])
    seconds = []
    for _ in range(4):
        model.zero_grad()
        started = time.process_time()
        logits = model(*args).logits
        logits.backward(torch.ones_like(logits))
        seconds.append(time.process_time() - started)
    return statistics.median(seconds[1:]), sum(each.nbytes for each in model.parameters())


def comparison(changes, search):
    """Its verdict, its CPU seconds, and the bytes of its largest probe and of opgauge's own process."""
    from opgauge_runner.job import Job, measure

    def cpu_seconds():
        return sum(sum(resource.getrusage(whose)[:2]) for whose in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))

    with tempfile.TemporaryDirectory() as folder:
        os.environ["OPGAUGE_CACHE_DIR"] = str(Path(folder, "cache"))
        repository, log = Path(folder, "models"), Path(folder, "loads")
        for tag, own in (("base", []), ("head", changes)):
            files = {"real_models.py": (HERE / "real_models.py").read_text(), "opgauge.yaml": SUITE}
            commit(repository, files | {"models.py": LOAD.format(changes=own, log=str(log))}, tag)
        started = cpu_seconds()
        report = measure(Job("head", "base", str(repository), search=search)).report
        total = cpu_seconds() - started
        loads = [json.loads(line) for line in log.read_text().splitlines()]
    seconds = total - sum(each["loading"] for each in loads) - min(each["parent"] for each in loads)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
    own = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return report.verdict, seconds, total, peak - min(each["imported"] for each in loads), own


def in_own_process(*arguments):
    """A child inherits its parent's peak memory, so this process stays small."""
    return json.loads(subprocess.run([sys.executable, __file__, *arguments], stdout=subprocess.PIPE, check=True).stdout)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=COMPARISONS, default=list(COMPARISONS))
    parser.add_argument("--part", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.part:
        return print(
            json.dumps(comparison(*COMPARISONS[arguments.part]) if arguments.part in COMPARISONS else plain_pass())
        )
    plain, weights = in_own_process("--part", "plain")
    print(f"a plain float32 forward and backward pass: {plain:.2f} s; weights: {weights / 1e6:.0f} MB")
    for name in arguments.only:
        verdict, seconds, total, peak, own = in_own_process("--part", name)
        print(
            f"{name:<28}{verdict:<11}{seconds:5.1f} s, {seconds / plain:4.1f}× a pass ({total:.0f} s with loading); "
            f"largest process {peak / 1e6:.0f} MB, {peak / weights:.1f}× the weights; the runner {own / 1e6:.0f} MB",
            flush=True,
        )
    return None


if __name__ == "__main__":
    main()
