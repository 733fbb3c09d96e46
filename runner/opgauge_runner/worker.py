"""Takes jobs from a service over HTTP, measures them on this machine and sends the reports back."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Self, TypeVar

from pydantic import ValidationError
from pydantic_core import PydanticSerializationError

from opgauge.connection import Refused, Unreachable
from opgauge.errands import Annex
from opgauge.errors import OpgaugeError
from opgauge.protocol import MAX_WAIT_SECONDS, JobProgress, without_credentials
from opgauge.records import Evidence, Hardware, Report
from opgauge.worker_client import WorkerClient as Client
from opgauge.worker_protocol import Assignment, Registration
from opgauge_runner.history.errands import annex_for, with_chosen_base
from opgauge_runner.job import Job, measure
from opgauge_runner.progress import Progress

__all__ = ["work"]

MAX_RETRY_SECONDS = 5.0
LEASE_ENDED = (401, 403, 404, 409)

Measure = Callable[[Assignment, Progress], tuple[Report, Evidence, Annex | None]]
Answer = TypeVar("Answer")

log = logging.getLogger(__name__)


def measure_assignment(assignment: Assignment, progress: Progress) -> tuple[Report, Evidence, Annex]:
    job = Job(
        head=assignment.head,
        base=assignment.base,
        repository=assignment.repository,
        suite_in_repository=assignment.suite_path or Job.suite_in_repository,
        suite_text=assignment.suite_text,
        checks=tuple(assignment.checks) if assignment.checks else None,
        case_ids=None if assignment.case_ids is None else frozenset(assignment.case_ids),
    )
    job = with_chosen_base(job, assignment.errand)
    measurement = measure(job, progress)
    return measurement.report, measurement.evidence, annex_for(job, assignment.errand, measurement.report, progress)


def work(
    client: Client, registration: Registration, *, once: bool = False, measure: Measure = measure_assignment
) -> None:
    """Takes jobs until it is interrupted or, with `once`, has had one."""
    client.register(registration)  # not retried: at the start, no answer most likely means a wrong address
    log.info("%s waits for jobs from %s", registration.name, client.url)
    while True:
        if job := _patiently(partial(client.claim, registration.name, wait=MAX_WAIT_SECONDS)):
            _carry_out(client, job, registration.hardware, measure)
            if once:
                return


class LeaseEnded(Exception):
    """The run was cancelled, or the job is another worker's by now."""


class Lease:
    """Keeps a job's lease from a thread of its own, since a build can be silent for an hour."""

    def __init__(self, client: Client, job: Assignment) -> None:
        self._client, self._job = client, job
        self._progress = ("starting", 0, 0)
        self._why_ended: str | None = None
        self._stop = threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self._keep, name="heartbeat", daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop.set()

    def note_progress(self, stage: str, done: int, total: int) -> None:
        self._progress = (stage, done, total)
        if self._why_ended:
            raise LeaseEnded(self._why_ended)

    def _keep(self) -> None:
        while not self._stop.wait(self._job.heartbeat_seconds):
            stage, done, total = self._progress
            progress = JobProgress(stage=_sendable(stage)[:200], done=max(done, 0), total=max(total, 0))
            try:
                self._client.heartbeat(self._job, progress)
            except Unreachable:
                continue  # a service that comes back extends the leases that were open
            except Refused as refusal:
                if refusal.status in LEASE_ENDED:
                    self._why_ended = str(refusal)
                    return


def _carry_out(client: Client, job: Assignment, hardware: Hardware, measure: Measure) -> None:
    log.info("run %d of %s: measuring %s", job.run, job.project, job.head)
    try:
        with Lease(client, job) as lease:
            report, evidence, annex = _outcome(job, lease, hardware, measure)
            log.info("run %d: %s", job.run, _deliver(client, job, report, evidence, annex, hardware).verdict)
    except (LeaseEnded, Refused) as error:
        log.warning("run %d: dropped, %s", job.run, error)
    except (KeyboardInterrupt, SystemExit):
        with suppress(OpgaugeError):  # otherwise the lease runs out
            client.release(job)
        raise


def _outcome(
    job: Assignment, lease: Lease, hardware: Hardware, measure: Measure
) -> tuple[Report, Evidence, Annex | None]:
    try:
        report, evidence, annex = measure(job, lease.note_progress)
    except LeaseEnded:
        raise
    except OpgaugeError as error:
        return _error_report(str(error), hardware), {}, None
    except Exception as error:  # one job's failure must not cost the machine its worker
        log.exception("run %d: the worker failed", job.run)
        return _error_report(f"the worker failed with {error!r}; its log has the traceback", hardware), {}, None
    repository = report.repository and without_credentials(report.repository)
    return report.model_copy(update={"repository": repository}), evidence, annex


def _deliver(
    client: Client, job: Assignment, report: Report, evidence: Evidence, annex: Annex | None, hardware: Hardware
) -> Report:
    """The report that was stored: this one, or an error that says why it could not be."""
    try:
        _patiently(partial(client.deliver, job, report, evidence, annex))
    except (Refused, ValidationError, PydanticSerializationError) as error:
        if isinstance(error, Refused) and error.status in LEASE_ENDED:
            raise
        report = _error_report(f"the worker's report could not be stored: {error}", hardware)
        _patiently(partial(client.deliver, job, report, {}))
    return report


def _error_report(reason: str, hardware: Hardware) -> Report:
    return Report(verdict="error", reason=_sendable(without_credentials(reason)), hardware=hardware)


def _sendable(text: str) -> str:
    return text.encode(errors="replace").decode().replace("\0", "\ufffd")


def _patiently(request: Callable[[], Answer]) -> Answer:
    """Repeats the request until the service is there to answer it."""
    pause = 0.0
    while True:
        try:
            return request()
        except Unreachable as error:
            if not pause:
                log.warning("%s; trying again until it answers", error)
            pause = min(2 * pause or 0.25, MAX_RETRY_SECONDS)
            time.sleep(pause)
