"""Takes jobs from a service over HTTP, has them measured on this machine and sends the reports back."""

import logging
import math
import time
from contextlib import suppress
from functools import partial

from pydantic import ValidationError
from pydantic_core import PydanticSerializationError

from opgauge.api.connection import Refused
from opgauge.api.protocol import MAX_WAIT_SECONDS, Trouble
from opgauge.api.worker_client import WorkerClient, new_lease
from opgauge.api.worker_protocol import Assignment, Registration
from opgauge.errors import OpgaugeError
from opgauge_runner.worker.executor import JobRunner
from opgauge_runner.worker.lease import LEASE_ENDED, Lease, LeaseEnded, patiently
from opgauge_runner.worker.outcomes import HandedBack, Measured, Outcome, TooLarge, error_report, sendable

__all__ = ["work"]

REGISTERING_SECONDS = 15.0  # enough for a service that starts at the same time; after that the address is likely wrong
REEXAMINE_SECONDS = 30.0
SHARD_WAIT_SECONDS = 5.0

log = logging.getLogger(__name__)


def work(
    client: WorkerClient,
    registration: Registration,
    executor: JobRunner | None = None,
    *,
    once: bool = False,
    max_idle: float = math.inf,
) -> None:
    """Takes jobs until it is interrupted, has had none for `max_idle` seconds or, with `once`, has had one."""
    executor, name = executor or JobRunner(), registration.name
    try:
        patiently(partial(client.register, registration), REGISTERING_SECONDS)
        log.info("%s waits for jobs from %s", name, client.url)
        while job := _next_job(client, name, executor, max_idle):
            outcome = _carry_out(client, job, registration, executor)
            if isinstance(outcome, HandedBack) and outcome.trouble:
                if once:
                    raise OpgaugeError(f"this machine cannot measure: {outcome.reason}")
                _stand_aside(client, name, executor, outcome.trouble)
            elif once and isinstance(outcome, TooLarge):
                max_idle = min(max_idle, SHARD_WAIT_SECONDS)  # it has measured nothing yet, and has the build
            elif once:
                return
    finally:
        executor.rest()
        with suppress(OpgaugeError):
            client.leave(name)


def _next_job(client: WorkerClient, name: str, executor: JobRunner, max_idle: float) -> Assignment | None:
    deadline = time.monotonic() + max_idle
    while True:
        wait = max(0, min(MAX_WAIT_SECONDS, deadline - time.monotonic()))
        try:
            if job := patiently(partial(client.claim, name, wait=wait, lease=new_lease())):
                return job
        except Refused as refusal:
            if refusal.status in (400, 401, 403, 404):  # too old, revoked or unknown
                raise
            log.warning("%s", refusal)
            time.sleep(1)
        if time.monotonic() >= deadline:
            return None
        executor.rest()


def _carry_out(
    client: WorkerClient, job: Assignment, registration: Registration, executor: JobRunner
) -> Outcome | None:
    part = f", shard {job.shard + 1} of {job.shards}" if job.shards > 1 else ""
    log.info("run %d of %s: measuring %s%s", job.run, job.project, job.head, part, extra={"run": job.run})
    outcome = None
    try:
        with Lease(client, job, fingerprint=registration.hardware.fingerprint) as lease:
            lease.say(f"{registration.name} takes attempt {job.attempt}{part}")
            outcome = executor.measure(lease)
            ending = _ending(outcome)
            lease.say(ending)
            lease.flush()
            _send(client, job, outcome, registration)
            log.info("run %d: %s", job.run, ending, extra={"run": job.run})
    except (LeaseEnded, Refused) as error:
        log.warning("run %d: dropped, %s", job.run, error, extra={"run": job.run})
    except (KeyboardInterrupt, SystemExit, OpgaugeError):
        with suppress(OpgaugeError):  # otherwise the lease runs out
            client.release(job)
        raise
    return outcome


def _ending(outcome: Outcome) -> str:
    match outcome:
        case TooLarge(shards):
            return f"Split into {shards} shards"
        case HandedBack(reason):
            return f"Handed back, since {reason}"
        case Measured(report):
            return f"Verdict: {report.verdict}" + "".join(f", {line}" for line in report.reason.splitlines()[:1])


def _send(client: WorkerClient, job: Assignment, outcome: Outcome, registration: Registration) -> None:
    if isinstance(outcome, TooLarge):
        return patiently(partial(client.split, job, outcome.shards))
    if isinstance(outcome, HandedBack):
        if outcome.trouble:  # first, so that the run says at once why it waits
            patiently(partial(client.report_condition, registration.name, outcome.trouble))
        return patiently(partial(client.release, job, " ".join(sendable(outcome.reason).split())[:1000]))
    try:
        return patiently(partial(client.deliver, job, outcome.report, outcome.evidence, outcome.artifacts))
    except (Refused, ValidationError, PydanticSerializationError) as error:
        if isinstance(error, Refused) and error.status in LEASE_ENDED:
            raise
        report = error_report(f"the worker's report could not be stored: {error}")
        return patiently(partial(client.deliver, job, report, {}))


def _stand_aside(client: WorkerClient, name: str, executor: JobRunner, trouble: Trouble) -> None:
    """Returns once the trouble has passed."""
    log.warning("%s is set aside, since %s", name, trouble.reason)
    left: Trouble | None = trouble
    while left:
        patiently(partial(client.report_condition, name, left))
        due = time.monotonic() + REEXAMINE_SECONDS
        while (wait := due - time.monotonic()) > 0:  # it gets no job, but is seen to be online
            patiently(partial(client.claim, name, wait=min(wait, MAX_WAIT_SECONDS)))
        left = executor.reexamine(left)
    patiently(partial(client.report_condition, name, None))
    log.warning("%s is well again", name)
