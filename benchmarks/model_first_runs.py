"""First runs of pretrained models, none of which should fail.

With --baseline, the model has attention written out, and its baseline torch's fused op.
Needs the transformers extra, and downloads the models.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from support import HERE, commit, opgauge

NAMES = ("smollm2", "distilgpt2", "distilbert", "minilm", "t5", "dinov2", "resnet50", "wav2vec2", "whisper")
MODELS = """
import real_models

def plain():
    return real_models.MODELS[{name!r}]()

def written_out():
    model, args, keywords = plain()
    real_models.REWRITES["written_attention"].apply(model)
    return model, args, keywords
"""


def first_run(name, dtypes, *, has_baseline):
    entry = "{load: models:written_out, baseline: models:plain}" if has_baseline else "models:plain"
    files = {
        "real_models.py": (HERE / "real_models.py").read_text(),
        "models.py": MODELS.format(name=name),
        "opgauge.yaml": f"framework: torch\ndtypes: [{', '.join(dtypes)}]\nchecks: [accuracy]\n"
        f"models:\n  {name}: {entry}\n",
    }
    with tempfile.TemporaryDirectory() as folder:
        commit(Path(folder, "models"), files, "head")
        return opgauge("run", "--repo", Path(folder, "models"), "--search", "10m", cache=Path(folder, "cache"))[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--dtypes", nargs="+", default=["float32", "bfloat16"])
    parser.add_argument("--baseline", action="store_true")
    arguments = parser.parse_args()
    verdicts = []
    for name in arguments.models:
        report = first_run(name, arguments.dtypes, has_baseline=arguments.baseline)
        (covered,), cases = report["coverage"], {each["id"]: each["accuracy"] for each in report["cases"]}
        counts = ", ".join(f"{covered[each]} {each}" for each in ("forward", "gradients", "searched", "unjudged"))
        print(f"{name}: {report['verdict']}; {counts}", *report["notes"], covered["reason"], sep="\n  ", flush=True)
        for finding in report["findings"]:
            print(
                f"  {finding['summary']}",
                *(f"{each}: {cases[each]['reason']}" for each in finding["cases"][:8]),
                sep="\n    ",
            )
        verdicts.append(report["verdict"])
    sys.exit(set(verdicts) != {"passed"})


if __name__ == "__main__":
    main()
