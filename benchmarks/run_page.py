"""How long the page of a run with 10,000 cases takes to be served, beside the time of its report over the API.

The cases are the catalogue's, with made-up figures.
"""

import argparse
import random
import statistics
import sys
import time

import httpx

from opgauge.api.worker_client import WorkerClient
from opgauge.api.worker_protocol import Registration
from opgauge.client import Client
from opgauge.records import Accuracy, CaseResult, Latency, Report, Revision, Score, Timing
from opgauge.suite.op_plan import Abilities
from opgauge.suite.planning import plan_suite
from opgauge.suite.reading import parse_suite
from opgauge.verdicts.case_info import case_info
from opgauge.verdicts.findings import group_findings
from services import DATABASES, HARDWARE, TOKEN, Replica, place_for

TARGET_SECONDS = 0.3
VIEWS = {
    "first page": {},
    "last page": {"page": 10**6},
    "sorted by change": {"sort": "change", "order": "descending"},
    "one op and dtype": {"op": "softmax", "dtype": "float32"},
}


def catalogue_cases(count):
    abilities = Abilities(("float64", "float32", "float16", "bfloat16", "int32", "int64"), gradients=True)
    cases = plan_suite(parse_suite("framework: torch").suite, abilities, None, ("accuracy", "latency")).cases
    kept = set(random.Random(0).sample(sorted(cases), count))
    return {name: case for name, case in cases.items() if name in kept}


def made_up_result(case, draw, *, regressed):
    names = {"id": case.id, "op": case.op.name, "dtype": case.dtype}
    if case.timed:
        seconds, ratio = 10 ** draw.uniform(-6, -3), draw.gauss(1.4, 0.1) if regressed else draw.gauss(1, 0.008)
        times = {"base": Timing(seconds=seconds), "head": Timing(seconds=seconds * ratio, bytes_per_second=2e9)}
        bounds = {"ratio": ratio, "low": ratio / 1.015, "high": ratio * 1.015}
        latency = Latency(verdict="slower" if regressed else "same", processes=7, **times, **bounds)
        return CaseResult(**names, latency=latency)
    error = draw.uniform(0.4, 3)
    base = Score(within_tolerance=True, max_error=error, rms_error=error / 4, outputs=1072)
    if not regressed:
        return CaseResult(**names, accuracy=Accuracy(verdict="same", base=base, head=base))
    error *= 10 ** draw.uniform(1, 3)
    fault = {"fault": "tolerance", "symptom": f"{error:.0f} ULP", "detail": "got 1.00012, expected 1; allowed 4 ULP"}
    head = Score(within_tolerance=False, max_error=error, rms_error=error / 4, outputs=1072, **fault)
    accuracy = Accuracy(verdict="regressed", reason=head.detail, base=base, head=head, rank="ordinary")
    return CaseResult(**names, accuracy=accuracy)


def made_up_report(cases, regresses, seed=0):
    draw = random.Random(seed)
    results = [made_up_result(case, draw, regressed=regresses(case)) for case in cases.values()]
    findings = group_findings(results, {name: case_info(case) for name, case in cases.items()})
    return Report(
        verdict="regressed" if findings else "passed",
        findings=findings,
        base=Revision(name="main", commit="a" * 40),
        head=Revision(name="topic", commit="b" * 40),
        hardware=HARDWARE,
        framework="torch",
        cases=results,
    )


def seconds_to_get(http, path, parameters, repeats):
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        http.get(path, params=parameters).raise_for_status()
        times.append(time.perf_counter() - started)
    return times


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--database", choices=DATABASES, default="sqlite")
    parser.add_argument("--cases", type=int, default=10_000)
    parser.add_argument("--repeats", type=int, default=11)
    options = parser.parse_args()
    cases = catalogue_cases(options.cases)
    runs = {
        "two ops regressed": lambda case: case.op.name in ("softmax", "tanh"),
        "every case regressed": lambda case: True,
    }
    medians = []
    with (
        place_for(options.database) as place,
        Replica(place.folder / "service", place.new_database()) as service,
        Client(service.url, TOKEN) as client,
        WorkerClient(service.url, TOKEN) as worker,
        httpx.Client(base_url=service.url, headers={"Authorization": f"Bearer {TOKEN}"}, trust_env=False) as http,
    ):
        project = client.create_project("benchmark", "/nowhere").name
        worker.register(Registration(name="benchmark", hardware=HARDWARE))
        for name, regresses in runs.items():
            run = client.submit(project, "topic", "main")
            worker.deliver(worker.claim("benchmark", wait=25), made_up_report(cases, regresses), {})
            client.wait(run.id)
            whole = statistics.median(seconds_to_get(http, f"/api/v1/runs/{run.id}/report", {}, 3))
            print(f"{len(cases):,} cases, {name}. The report as JSON: {whole * 1000:.0f} ms")
            for view, parameters in VIEWS.items():
                times = seconds_to_get(http, f"/runs/{run.id}", parameters, options.repeats)
                medians.append(median := statistics.median(times))
                print(
                    f"  {view:<18} median {median * 1000:4.0f} ms, {median / whole:.2f} of the report's;"
                    f" first {times[0] * 1000:4.0f} ms, slowest {max(times) * 1000:4.0f} ms"
                )
    print(f"The slowest median is {max(medians) / TARGET_SECONDS:.2f} of the target of {TARGET_SECONDS * 1000:.0f} ms")
    sys.exit(max(medians) >= TARGET_SECONDS)


if __name__ == "__main__":
    main()
