"""Which worker gets which job, and what becomes of a run with several."""

import io
import uuid

import pytest

from opgauge.api.protocol import Device, NewRun, Trouble
from opgauge.api.worker_protocol import MAX_LOG, MAX_LOG_PIECE, Commits
from opgauge.client import Refused
from opgauge.records import Accuracy, Cause, Coverage, Report, Score, Speedup
from opgauge_service.scheduling import run_flows
from opgauge_service.store import runs
from service.samples import (
    HARDWARE,
    ON_BOTH_DATABASES,
    Client,
    claimed,
    eventually,
    finished_run,
    registration,
    regressed_report,
)

pytestmark = ON_BOTH_DATABASES
OTHER = HARDWARE.model_copy(update={"fingerprint": "77aa01", "accelerator": "Example NPU"})


@pytest.fixture
def label():
    """Keeps a test's workers apart from those of earlier tests, which are still online."""
    return uuid.uuid4().hex[:8]


def started(served, project, **how):
    with served._service.database.writing() as session:
        run = runs.create(session, NewRun(project=project, head="topic"), idempotency_key=None, **how)
    run_flows.start(run)
    return run


def offered(client, run, count=1):
    eventually(lambda: sum(job.state == "queued" for job in client.jobs(run.id)) == count)


def test_pull_requests_go_before_bisections_and_those_before_schedules(client, project):
    order = ["schedule", "bisection", "push", "pull_request", "bisection"]
    submitted = [client.submit(project, "topic", priority=priority) for priority in order]
    for run in submitted:
        offered(client, run)
    client.register(registration())
    assert client.run(submitted[0].id).waiting == "waiting for a worker to be free, with 4 ahead in the queue"
    assert [claimed(client).run for _ in order] == [submitted[index].id for index in (3, 2, 1, 4, 0)]


def test_a_run_fans_out_over_kinds_of_hardware_and_measures_the_same_commits(client, project):
    run = client.submit(project, "topic", "main", hardware=["x86", "npu"])
    on_npu = claimed(client, "ascend", hardware=OTHER, devices=[Device(name="npu:0")])
    on_x86 = claimed(client, "xeon", labels=["x86"])
    first = Commits(head="b" * 40, base="a" * 40)
    assert client.pin_commits(on_npu, first) == client.pin_commits(on_x86, Commits(head="c" * 40, base=None)) == first
    client.deliver(on_npu, Report(verdict="passed", hardware=OTHER), {})
    assert client.run(run.id).status == "running"
    client.deliver(on_x86, regressed_report(), {})
    run = client.wait(run.id, timeout=60)
    assert [(each.hardware, each.verdict) for each in run.reports] == [("x86", "regressed"), ("npu", "passed")]
    assert run.verdict == "regressed"
    assert [client.report(run.id, hardware=name).verdict for name in ("npu", "xeon", "77aa01")] == [
        "passed",
        "regressed",
        "passed",
    ]
    with pytest.raises(Refused, match="choose among x86, npu"):
        client.report(run.id)


def test_hardware_that_fails_does_not_cost_the_other_its_report(client, project):
    run = client.submit(project, "topic", hardware=["frail", "sound"])
    for _ in range(3):
        client.release(claimed(client, "frail"), "it ran out of memory")
    client.deliver(claimed(client, "sound"), regressed_report(), {})
    run = client.wait(run.id, timeout=60)
    assert run.message.startswith("on frail: the job lost its worker 3 times, and may be the cause (frail: it ran out")
    assert client.report(run.id, hardware="sound") == regressed_report()


def test_shards_go_to_like_workers_and_join_into_one_report(client, project, label):
    for name, hardware in (("like", HARDWARE), ("unlike", OTHER)):
        client.register(registration(name, [label], hardware))
    run = client.submit(project, "topic", hardware=label)
    whole = claimed(client, "first", labels=[label])
    assert (whole.least_shards, whole.most_shards) == (1, 2)
    client.split(whole, 2)
    client.split(whole, 2)
    offered(client, run, 2)
    assert client.claim("unlike") is None
    jobs = [client.claim("first"), client.claim("like")]
    assert [(job.shard, job.shards, job.most_shards) for job in jobs] == [(0, 2, 1), (1, 2, 1)]
    client.release(jobs[1])
    jobs[1] = client.claim("like", wait=25)
    report = regressed_report()
    passing = report.model_copy(update={"cases": report.cases[:3], "findings": [], "verdict": "passed"})
    client.deliver(jobs[1], report.model_copy(update={"cases": report.cases[3:]}), {report.cases[-1].id: {"n": 1}})
    client.deliver(jobs[0], passing, {})
    assert client.wait(run.id, timeout=60).verdict == "regressed"
    assert sorted(client.report(run.id).cases, key=report.cases.index) == report.cases
    assert client.evidence(run.id, report.cases[-1].id) == {"n": 1}


def test_shards_that_cannot_be_stored_end_their_run_and_spoil_no_other(client, project, label):
    run, report = client.submit(project, "topic", shards=2), regressed_report()
    client.split(claimed(client), 2)
    vast = Accuracy(verdict="new", head=Score(within_tolerance=True, outputs=2**70))
    fresh = report.cases[0].model_copy(update={"id": label})
    for case in (fresh, report.cases[1].model_copy(update={"accuracy": vast})):
        client.deliver(claimed(client), report.model_copy(update={"cases": [case], "findings": []}), {})
    assert "cannot be stored" in client.wait(run.id, timeout=60).message
    later = Report(verdict="passed", cases=[fresh])
    assert client.report(finished_run(client, project, later).id) == later


def test_a_shard_that_is_given_up_ends_its_siblings(client, project):
    run = client.submit(project, "topic", shards=2)
    client.split(claimed(client), 2)
    sibling = claimed(client)
    for _ in range(3):
        client.release(claimed(client), "it died")
    assert client.wait(run.id, timeout=60).status == "failed"
    with pytest.raises(Refused, match="has ended"):
        client.deliver(sibling, regressed_report(), {})


def test_a_run_that_no_worker_can_take_says_why(client, project, label):
    def waiting():
        return client.run(run.id).waiting

    run = client.submit(project, "topic", hardware=label)
    assert run.waiting == waiting() == f"no worker named or labelled '{label}' is registered"
    client.register(registration(label))
    client.leave(label)
    assert waiting().endswith(f"is online; last seen: {label}")
    client.report_condition(label, Trouble(device="cuda:0", reason="the device hangs"))
    assert waiting().endswith(f"{label} is set aside, since the device hangs")
    assert client.claim(label, wait=0.2) is None
    client.report_condition(label, None)
    assert client.claim(label, wait=25).run == run.id
    assert waiting() is None


def test_a_drained_worker_finishes_its_job_and_gets_no_other(client, project, label):
    first, second = (client.submit(project, head, hardware=label) for head in "ab")
    offered(client, first)
    job = claimed(client, label)
    assert client.change_worker(label, "drain").state == "draining"
    client.deliver(job, regressed_report(), {})
    client.register(registration(label))
    offered(client, second)
    assert client.claim(label) is None
    assert client.run(second.id).waiting.endswith("is drained")
    assert client.change_worker(label, "resume").state == "idle"
    assert client.claim(label, wait=25).run == second.id


def test_a_revoked_worker_loses_its_job_and_with_the_last_one_goes_the_token(client, project, label):
    run = client.submit(project, "topic")
    with Client(client.url, client.create_token("rack", ["worker"]).token) as rack:
        job = claimed(rack, label)
        assert client.change_worker(label, "revoke").state == "revoked"
        with pytest.raises(Refused, match="token is unknown or was revoked"):
            rack.deliver(job, regressed_report(), {})
    with pytest.raises(Refused, match="was revoked; an administrator can resume it"):
        client.register(registration(label))
    assert claimed(client).run == run.id


def test_a_claim_whose_reply_was_lost_gets_the_same_job(client, project, label):
    for head in "ab":
        client.submit(project, head)
    client.register(registration())
    job, again = (client.claim("bench", wait=25, lease=label) for _ in range(2))
    assert (again.job, again.attempt) == (job.job, 1)


def test_a_worker_writes_only_to_the_job_that_it_holds(client, project):
    for head in "ab":
        client.submit(project, head)
    with Client(client.url, client.create_token("other", ["worker"]).token) as other:
        mine, theirs = claimed(other, "intruder"), claimed(client)
        writes = [
            other.heartbeat,
            other.release,
            lambda job: other.split(job, 2),
            lambda job: other.pin_commits(job, Commits(head="a" * 40, base=None)),
            lambda job: other.deliver(job, regressed_report(), {}),
            lambda job: other.share_build(job, "0" * 20, io.BytesIO(b"built")),
        ]
        for job in (theirs, theirs.model_copy(update={"lease": mine.lease})):
            for write in writes:
                with pytest.raises(Refused, match="not leased to this worker"):
                    write(job)
        with pytest.raises(Refused, match="registered with another token"):
            other.report_condition("bench", Trouble(reason="it is said to hang"))


def test_a_forks_job_goes_only_to_a_worker_that_takes_those_and_shares_nothing(served, client, project):
    run = started(served, project, untrusted=True)
    offered(client, run)
    client.register(registration("careful", takes_forks=False))
    assert client.claim("careful") is None
    job = claimed(client)
    assert job.untrusted
    with pytest.raises(Refused, match="never shared"):
        client.share_build(job, "0" * 20, io.BytesIO(b"built"))


def test_a_build_is_shared_within_its_project(client, project, label):
    client.submit(project, "topic")
    job, archive = claimed(client), io.BytesIO()
    client.share_build(job, "0" * 20, io.BytesIO(b"built" * 2**20))
    assert client.fetch_build(job, "0" * 20, archive)
    assert archive.getvalue() == b"built" * 2**20
    client.submit(client.create_project(label, "/srv/other").name, "topic")
    assert not client.fetch_build(claimed(client), "0" * 20, archive)


def test_a_run_can_be_kept_to_the_machines_that_gave_a_report(served, client, project):
    client.submit(project, "topic")
    # The suite used no accelerator, so the report's fingerprint is not its worker's.
    on_cpu = HARDWARE.model_copy(update={"fingerprint": "cpu-alone"})
    client.deliver(claimed(client, "with-npu", hardware=OTHER), Report(verdict="passed", hardware=on_cpu), {})
    run = started(served, project, fingerprint="cpu-alone", case_ids=["exp/1"])
    offered(client, run)
    client.register(registration())
    assert client.claim("bench") is None
    assert client.claim("with-npu").case_ids == ["exp/1"]


def test_the_log_streams_once_though_heartbeats_repeat(client, project):
    run = client.submit(project, "topic")
    job, following = claimed(client), client.log(run.id, follow=True)
    client.heartbeat(job, None, "compiling\n", 0)
    assert next(following).text == "compiling\n"
    client.heartbeat(job, None, "compiling\nlinking\n", 0)
    for start in range(18, MAX_LOG + MAX_LOG_PIECE, MAX_LOG_PIECE):
        client.heartbeat(job, None, "." * MAX_LOG_PIECE, start)
    client.deliver(job, regressed_report(), {})
    assert "".join(piece.text for piece in following) == "linking\n".ljust(MAX_LOG - 10, ".")


def test_a_retry_is_a_new_run_and_the_first_stays_as_it_was(client, project):
    first = finished_run(client, project, Report(verdict="error", reason="the network was down"))
    again = client.retry(first.id)
    assert (again.retry_of, again.head, again.base, client.retry(first.id).id) == (first.id, "topic", "main", again.id)
    with pytest.raises(Refused, match="cancel it first"):
        client.retry(again.id)
    client.deliver(claimed(client), regressed_report(), {})
    assert client.wait(again.id, timeout=60).verdict == "regressed"
    assert client.run(first.id) == first


def test_coverage_speedups_causes_layers_and_unjudged_cases_come_back_whole_through_shards(client, project, label):
    whole = regressed_report()
    *rest, slow, wrong = whole.cases
    extras = {
        "speedup": Speedup(ratio=2.5, low=2.4, high=2.6),
        "causes": [Cause(name="aten::copy_", base_seconds=0, head_seconds=1e-4, head_calls=2)],
    }
    slow = slow.model_copy(update={"latency": slow.latency.model_copy(update=extras)})
    unjudged = rest[0].model_copy(update={"accuracy": Accuracy(verdict="unjudged", reason="its reference raises")})
    layered = whole.findings[0].model_copy(update={"layers": ["blocks.2.norm"]})
    parts = [
        {"cases": [unjudged, wrong], "findings": [layered], "coverage": [Coverage(op="sum", unjudged=1, reason="why")]},
        {"cases": [slow], "findings": whole.findings[1:], "coverage": [Coverage(op="exp", timed=1)]},
    ]
    run = client.submit(project, "topic", "main", hardware=label, shards=2)
    client.split(claimed(client, label), 2)
    for _ in parts:
        job = claimed(client, label)
        client.deliver(job, whole.model_copy(update=parts[job.shard]), {})
    client.wait(run.id, timeout=60)
    report = client.report(run.id)
    assert (report.cases, report.coverage) == ([unjudged, wrong, slow], parts[0]["coverage"] + parts[1]["coverage"])
    assert layered in report.findings
    assert client.results_frame(project, case=slow.id).speedup.tolist() == [2.5]
