"""Reports for the service to store, and the steps of a worker done by hand."""

import random
import time

import pytest

from opgauge import client
from opgauge.api.worker_client import WorkerClient
from opgauge.api.worker_protocol import Registration
from opgauge.records import Accuracy, CaseResult, Finding, Hardware, Latency, Metric, Report, Revision, Score, Timing

TOKEN = "the-administrators-token"
HARDWARE = Hardware(fingerprint="5f1c09aa", cpu="Example CPU", cores=2, vector_extensions=["avx2"])
# For httpx. With nothing to verify, it does not read the system's certificates for each client.
LOOPBACK = {"trust_env": False, "verify": False, "timeout": 60}
ON_BOTH_DATABASES = pytest.mark.parametrize("served", ["sqlite", "postgresql"], indirect=True)


class Client(client.Client, WorkerClient):
    """Plays both the user and the worker."""


def registration(name="bench", labels=(), hardware=HARDWARE, **more):
    return Registration(name=name, labels=list(labels), hardware=hardware, **more)


def unchanged_cases(count):
    draw = random.Random(0).random
    for number in range(count):
        op = ("sum", "exp", "matmul")[number % 3]
        score = Score(within_tolerance=True, max_error=draw(), rms_error=draw(), max_absolute_error=draw(), outputs=512)
        accuracy = Accuracy(verdict="same", base=score, head=score)
        yield CaseResult(id=f"{op}/float32/{number}x67/normal", op=op, dtype="float32", accuracy=accuracy)


def regressed_report(unchanged=3):
    """Uses every kind of record, with the cases that changed last."""
    fine = Score(within_tolerance=True, max_error=1.9, rms_error=0.0, outputs=2**32)
    broken = Score(within_tolerance=False, wrong_kind=412, deterministic=False, fault="nonfinite", detail="NaN at [0]")
    reason = "412 outputs are NaN; the reference is finite"
    slower = Latency(
        verdict="slower",
        ratio=1.11,
        low=1.09,
        high=1.13,
        processes=3,
        base=Timing(seconds=0.00041),
        head=Timing(seconds=0.00046, flops=2e9, details={"clock": "wall"}),
        first_call=Metric(verdict="same", base=0.1, head=0.1),
    )
    cases = [
        *unchanged_cases(unchanged),
        CaseResult(id="pow/int8/3/normal", op="pow", dtype="int8", accuracy=Accuracy(verdict="unsupported")),
        CaseResult(id="pow/int8/9/timed", op="pow", dtype="int8", latency=Latency(verdict="unsure", reason="noisy")),
        CaseResult(id="exp/float32/2000x256/timed", op="exp", dtype="float32", latency=slower),
        CaseResult(
            id="softmax/float32/256x67/large",
            op="softmax",
            dtype="float32",
            accuracy=Accuracy(verdict="regressed", reason=reason, base=fine, head=broken, rank="extreme"),
        ),
    ]
    return Report(
        verdict="regressed",
        notes=["head loosens the tolerance of sum"],
        findings=[
            Finding(op="softmax", kind="accuracy", summary=reason, rank="extreme", cases=[cases[-1].id]),
            Finding(op="exp", kind="latency", summary="11% slower", rank="ordinary", cases=[cases[-2].id]),
        ],
        base=Revision(name="main", commit="a" * 40, subject="Add softmax", software={"numpy": "2.2.6"}),
        head=Revision(name="topic", commit="b" * 40, subject="Skip the maximum", software={"numpy": "2.3.5"}),
        hardware=HARDWARE,
        seconds=12.5,
        cases=cases,
    )


def claimed(client, worker="bench", **more):
    client.register(registration(worker, **more))
    return client.claim(worker, wait=25)


def finished_run(client, project, report, evidence=None):
    run = client.submit(project, "topic", "main")
    client.deliver(claimed(client), report, evidence or {})
    return client.wait(run.id, timeout=60)


def assert_problem(response, status, saying):
    assert response.status_code == status
    assert response.headers["content-type"] == "application/problem+json"
    assert response.json()["status"] == status
    assert saying in response.json()["detail"]


def eventually(condition, pause=0.02):
    deadline = time.monotonic() + 120
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(pause)
        pause = min(pause * 1.2, 0.25)  # asking takes processor time from what is waited for
    return value
