"""Plants faults and harmless rewrites in real models, and compares the blame with what allclose says of the logits.

A model's faults lie in different layers, so by default they share one comparison, as do its rewrites.
Needs the transformers extra, and downloads distilgpt2 and SmolLM2-135M.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import torch

import real_models
from real_models import FAULTS, REWRITES
from support import HERE, commit, opgauge

TOLERANCES = (1e-2, 1e-4)
PLANTED = list(dict.fromkeys(change.model for change in FAULTS.values()))


def repository_files(model, changes, dtype="float32"):
    return {
        "real_models.py": (HERE / "real_models.py").read_text(),
        "models.py": f"import real_models\ndef load():\n    return real_models.changed({model!r}, {changes!r})\n",
        "opgauge.yaml": f"framework: torch\ndtypes: [{dtype}]\nchecks: [accuracy]\nmodels:\n  {model}: models:load\n",
    }


def blamed_layers(model, changes, dtype):
    with tempfile.TemporaryDirectory() as folder:
        repository = Path(folder, "models")
        commit(repository, repository_files(model, [], dtype), "base")
        commit(repository, repository_files(model, changes, dtype), "head")
        report, _ = opgauge("compare", "base", "head", "--repo", repository, cache=Path(folder, "cache"))
    if report["verdict"] == "error":
        sys.exit(report["reason"])
    (covered,) = report["coverage"]
    print(f"{model}: {covered['forward']} layers judged forward, {covered['gradients']} backward", end="")
    print(f", {covered['searched']} cases searched", end="")
    print(f", {covered['unjudged']} cases unjudged", *(f"  Note: {note}" for note in report["notes"]), sep="\n")
    return {layer for finding in report["findings"] for layer in finding["layers"]}


def logits(model, changes):
    torch.manual_seed(0)
    module, args, keywords = real_models.changed(model, changes)
    with torch.no_grad():
        return module(*args, **keywords).logits


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=PLANTED, default=PLANTED)
    parser.add_argument("--only", choices=("faults", "rewrites"))
    parser.add_argument("--dtype", default="float32", help="for the rewrites: most of the faults are none in 16 bits")
    parser.add_argument("--separately", action="store_true", help="one comparison for each change")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    mistakes = 0
    for model in arguments.models:
        right = logits(model, [])
        for kind, table in (("faults", FAULTS), ("rewrites", REWRITES)):
            names = [name for name, change in table.items() if change.model == model and arguments.only in (None, kind)]
            for group in filter(None, [[name] for name in names] if arguments.separately else [names]):
                blamed = blamed_layers(model, group, arguments.dtype if table is REWRITES else "float32")
                planted = {layer for name in group for layer in table[name].layers} if table is FAULTS else set()
                for name in group:
                    missed = {*table[name].layers} & planted - blamed
                    outcome = "MISSED" if missed else "blamed" if planted else "FLAGGED" if blamed else "not flagged"
                    got = logits(model, [name])
                    close = ("passes" if torch.allclose(got, right, each, each) else "fails" for each in TOLERANCES)
                    verdicts = ", ".join(f"{word} at {each:g}" for word, each in zip(close, TOLERANCES, strict=True))
                    print(f"  {outcome:<12}{table[name].about:<62}allclose {verdicts}")
                print(f"  layers blamed wrongly: {sorted(blamed - planted) or 'none'}", flush=True)
                mistakes += len(blamed ^ planted)
    sys.exit(bool(mistakes))


if __name__ == "__main__":
    main()
