"""All that needs a GPU, within 8 minutes and the most telling first. Each line goes to gpu-results.txt at once.

Without a GPU the same steps run small on the CPU. Give steps' names to run only those.
"""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import yaml

from support import HERE, commit, opgauge, opgauge_command

SECONDS = 480
ON_GPU = os.environ.get("OPGAUGE_BENCHMARK_DEVICE") == "cuda"
DEVICE = "cuda" if ON_GPU else "cpu"


def script(name, *arguments):
    return subprocess.run([sys.executable, "-u", HERE / name, *arguments]).returncode == 0


def run(folder, **suite):
    suite = {"framework": "torch", "device": DEVICE, "dtypes": ["float32"], "gradients": False, **suite}
    commit(folder / "kernels", {"opgauge.yaml": yaml.safe_dump(suite)}, "suite")
    shutil.copy(HERE / "gpu_kernels.py", folder / "kernels")
    report, _ = opgauge("run", "--repo", folder / "kernels", "--only", "accuracy", cache=folder / "cache")
    coverage = [f"{each['op']}: {each['reason']}" for each in report["coverage"] if each["unjudged"]]
    print(report["verdict"], *report["notes"], *(each["summary"] for each in report["findings"]), *coverage, sep="\n")
    return report, {each["op"]: each["summary"] for each in report["findings"]}


def kernels(baseline, shape, *names):
    entry = {"baseline": f"gpu_kernels:{baseline}", "shapes": [[shape]], "input_classes": ["normal"], "layouts": False}
    return {name: {"call": f"gpu_kernels:{name}", **entry} for name in names}


def self_test(folder):
    small = [] if ON_GPU else ["--only", "accuracy"]
    command = opgauge_command("doctor", "--self-test", "--device", DEVICE, *small)
    return subprocess.run(command, cwd=folder, stderr=subprocess.DEVNULL).returncode == 0


def search(folder):
    """A size that nobody listed, and a configuration that need not win."""
    wrong = ["short_rows_only", "one_bad_configuration"]
    _, found = run(folder, kernels=kernels("plain_sums", [2, 256], *["sums"] * ON_GPU, *wrong))
    return found.keys() == {*wrong} and "BLOCK=128" in found[wrong[1]] and "configuration" not in found[wrong[0]]


def tf32(folder):
    """The interpreter has none, so there both are right."""
    _, found = run(folder, search=False, kernels=kernels("plain_square", [32, 32], "square", "square_in_tf32"))
    return [name for name in found if "since it uses TF32" in found[name]] == [*found] == ["square_in_tf32"] * ON_GPU


def graph(folder):
    listed = kernels("plain_sums", [2, 256], "sums", "waits_for_the_host")
    report, found = run(folder, search=False, modes=["eager", "graph"], kernels=listed)
    verdicts = {case["accuracy"]["verdict"] for case in report["cases"] if case["id"].endswith("/graph")}
    return (found.keys(), verdicts) == (
        ({"waits_for_the_host"}, {"passed", "failed"}) if ON_GPU else (set(), {"unsupported"})
    )


def check(folder):
    files = [f"{HERE / 'gpu_kernels.py'}:{name}" for name in ("sums", "plain_sums")]
    sizes = ["--shapes", "4096x1024"] if ON_GPU else ["--shapes", "2x256", "--search", "off"]
    command = opgauge_command("check", files[0], "--baseline", files[1], "--device", DEVICE, *sizes)
    return (
        subprocess.run(
            [*command, "--invariant", "batch" if ON_GPU else "deterministic"], stderr=subprocess.DEVNULL
        ).returncode
        == 0
    )


def model(folder):
    """Its convolution would fail in TF32, which is cuDNN's default."""
    return run(folder, search=False, models={"small": "gpu_kernels:model"})[0]["verdict"] == "passed"


def timing(folder):
    return script("gpu_timing.py", DEVICE)


def slips(folder):
    return script(
        "gpu_history.py", *(["--jobs", "6", "-k", "float16"] if ON_GPU else ["-k", "float32/3x4x32", "softmax_stride"])
    )


def compiled_graphs(folder):
    """torch.compile's own, which must fail no sound op. A CPU has none, so there no code is generated."""
    options = {"compile_mode": "reduce-overhead"} if ON_GPU else {"compile_backend": "eager"}
    settings = {"modes": ["compiled"], "options": options, "input_classes": ["normal"]}
    return run(folder, search=False, ops=["logsumexp"], **settings)[0]["verdict"] == "passed"


# Each with the most seconds that it may take on a GPU, and whether it has Triton kernels.
STEPS = {
    self_test: (80, False),
    search: (70, True),
    timing: (60, False),
    graph: (30, True),
    tf32: (25, True),
    check: (40, True),
    model: (30, False),
    slips: (120, True),
    compiled_graphs: (60, False),
}


def supervised(step, seconds, variables, say):
    command = [sys.executable, "-u", __file__, "--step", step.__name__]
    with subprocess.Popen(
        command, env=variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, start_new_session=True
    ) as process:
        timer = threading.Timer(seconds, os.killpg, [process.pid, signal.SIGKILL])
        timer.start()
        try:
            for line in process.stdout:
                say(f"    {line.rstrip()}")
            return {0: "as expected", -signal.SIGKILL: "OUT OF TIME"}.get(process.wait(), "NOT AS EXPECTED")
        finally:
            timer.cancel()
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="STEP", help=", ".join(each.__name__ for each in STEPS))
    parser.add_argument("--output", type=Path, default="gpu-results.txt")
    parser.add_argument("--step", help=argparse.SUPPRESS)
    options, by_name = parser.parse_args(), {each.__name__: each for each in STEPS}
    if options.step:
        with tempfile.TemporaryDirectory() as folder:
            sys.exit(not by_name[options.step](Path(folder)))
    if unknown := {*options.names} - by_name.keys():
        parser.error(f"there is no step {min(unknown)}")
    ends = time.monotonic() + SECONDS - 5
    import torch

    has_gpu, outcomes = torch.cuda.is_available(), []
    with options.output.open("w", encoding="utf-8", buffering=1) as file:

        def say(line):
            print(line, flush=True)
            print(line, file=file)

        say(f"torch {torch.__version__}")
        say(
            torch.cuda.get_device_name()
            if has_gpu
            else "There is no GPU. These steps run small on the CPU, and say nothing of one."
        )
        for step in [by_name[name] for name in options.names] or STEPS:
            (most, has_triton), started = STEPS[step], time.monotonic()
            variables = os.environ | {"OPGAUGE_BENCHMARK_DEVICE": "cuda" if has_gpu else "cpu"}
            variables |= {"TRITON_INTERPRET": str(int(has_triton and not has_gpu))}
            seconds = min(most, ends - started) if has_gpu else SECONDS
            say(f"{step.__name__}:")
            outcomes.append(supervised(step, seconds, variables, say) if seconds > 0 else "OUT OF TIME")
            say(f"{step.__name__}: {outcomes[-1]}, {time.monotonic() - started:.0f} s")
    sys.exit(set(outcomes) != {"as expected"})


if __name__ == "__main__":
    main()
