"""Latency verdicts on 20 kernels, idle, with every core busy and under memory pressure, beside `asv continuous`."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, contextmanager
from pathlib import Path

from latency_kernels import REPEATS, build_repository
from opgauge.cases.trial import Trial
from opgauge.catalogue.ops import CATALOGUE
from opgauge.oracles.catalogue import CatalogueOracle, op_of
from opgauge.suite.generation import timed_cases
from opgauge.units import format_seconds
from opgauge.verdicts.latency import STATED_COVERAGE
from opgauge_runner.probe.backends.numpy_backend import NumpyBackend
from opgauge_runner.probe.functions import Functions
from opgauge_runner.probe.system import die_with_parent
from opgauge_runner.probe.timed import CaseSubject
from support import opgauge

# What each of the other processes does. There is one for each core.
LOADS = {
    "idle": None,
    "loaded": "import numpy\na = numpy.ones(2**20)\nwhile True: (a * 1.5).sum(); sum(range(20000))",
    "memory": "while True: bytearray(16 << 20)",
}


@contextmanager
def under_load(program):
    with ExitStack() as stack:
        for _ in range(os.cpu_count() if program else 0):
            process = stack.enter_context(subprocess.Popen([sys.executable, "-c", program], preexec_fn=die_with_parent))
            stack.callback(process.kill)
        yield


def asv(repository, *arguments):
    started = time.monotonic()
    command = [sys.executable, "-m", "asv", *arguments]
    done = subprocess.run(
        command,
        cwd=repository,
        env=os.environ | {"HOME": str(repository.parent), "OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )
    if done.returncode > 1 or "failed" in done.stdout or "Traceback" in done.stderr:
        sys.exit(done.stdout + done.stderr)
    return done.stdout, time.monotonic() - started


def measure(repository, cache, head, runs):
    """Prints how the runs went, and returns their median wall time."""
    # asv gives no causes either; slowdown_causes.py shows what they cost.
    results = [opgauge("compare", "base", head, "--repo", repository, "--no-causes", cache=cache) for _ in range(runs)]
    timings = [case["latency"] for report, _ in results for case in report["cases"]]
    truth = REPEATS[head] / REPEATS["base"]
    covered = sum(timing["low"] <= truth <= timing["high"] for timing in timings) / len(timings)
    alarms = sum(report["verdict"] == "regressed" for report, _ in results)
    seconds = statistics.median(seconds for _, seconds in results)
    verdicts = dict(Counter(each["verdict"] for each in timings))
    print(
        f"  {truth:.2f} times the work: {alarms} of {runs} runs regressed; {verdicts}; "
        f"{covered:.1%} of the {STATED_COVERAGE:.0%} intervals cover the truth; {seconds:.1f} s a run",
        flush=True,
    )
    return seconds


def measure_asv(repository, head):
    output, seconds = asv(repository, "continuous", "base", head)
    slower = sum(line.startswith("| +") for line in output.splitlines())
    print(
        f"  asv, {REPEATS[head] / REPEATS['base']:.2f} times the work: {slower} called slower; {seconds:.1f} s",
        flush=True,
    )
    return seconds


def harness_cost():
    """Of one call of a kernel that does nothing, through the wrapper and the loop that time every kernel."""
    backend = NumpyBackend("cpu", 1)
    case, *_ = timed_cases(op_of(CatalogueOracle(CATALOGUE["exp"])), "float32", [(1,)], gradients=False)
    function = Functions(backend, {"exp": "builtins:id"}, []).resolve(case.call)
    clock = backend.clock(CaseSubject(backend, function, case.call, Trial.of(case, 0).tensors).start(), None, "warm")
    return min(clock.seconds(10_000) for _ in range(20)) / 10_000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--framework", choices=["numpy", "torch"], default="numpy")
    parser.add_argument("--identical", type=int, default=20, help="runs of identical code")
    parser.add_argument("--slowed", type=int, default=5, help="runs with each share of more work")
    parser.add_argument("--heads", nargs="+", default=["same", "ten", "five"], choices=list(REPEATS)[1:])
    parser.add_argument("--parts", nargs="+", default=[*LOADS, "asv", "scaling"], choices=[*LOADS, "asv", "scaling"])
    parser.add_argument("--kernels", choices=["repeated", "streaming"], default="repeated", help="see latency_kernels")
    options = parser.parse_args()
    print(f"the harness costs {format_seconds(harness_cost())} a call")
    with tempfile.TemporaryDirectory() as temporary:
        repository, cache = Path(temporary, "twenty"), Path(temporary, "cache")
        build_repository(repository, options.framework, streaming=options.kernels == "streaming")
        # Builds the environments of both tools.
        report, _ = opgauge("compare", "base", "same", "--repo", repository, cache=cache)
        times = sorted(case["latency"]["base"]["seconds"] for case in report["cases"])
        print(f"{len(times)} kernels of {format_seconds(times[0])} to {format_seconds(times[-1])}")
        if "asv" in options.parts:
            asv(repository, "machine", "--yes")
            asv(repository, "setup")

        for condition in [each for each in LOADS if each in options.parts]:
            print(condition)
            with under_load(LOADS[condition]):
                runs = {"same": options.identical, "ten": options.slowed, "five": options.slowed}
                ours = {head: measure(repository, cache, head, runs[head]) for head in options.heads}
                for head in [each for each in ours if each != "five"] if "asv" in options.parts else ():
                    print(f"    opgauge took 1/{measure_asv(repository, head) / ours[head]:.1f} of that", flush=True)

        for copies in (1, 3, 10) if "scaling" in options.parts else ():
            folder = Path(temporary, f"copies-{copies}")
            build_repository(folder, options.framework, copies)
            report, seconds = opgauge("compare", "base", "same", "--repo", folder, cache=cache)
            print(f"{len(report['cases'])} timed cases: {seconds:.1f} s, {report['verdict']}", flush=True)


if __name__ == "__main__":
    main()
