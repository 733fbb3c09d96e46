from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from opgauge.api.jobs import Artifacts
from opgauge.api.protocol import JobProgress
from opgauge.api.worker_protocol import PROTOCOL_HEADER, Delivery
from opgauge.client import Refused
from opgauge.errors import OpgaugeError
from opgauge.records import Report
from service.samples import (
    ON_BOTH_DATABASES,
    Client,
    assert_problem,
    claimed,
    eventually,
    finished_run,
    registration,
    regressed_report,
)

pytestmark = ON_BOTH_DATABASES


def test_the_report_comes_back_as_the_worker_sent_it(client, http, project):
    report = regressed_report(unchanged=30)
    run = finished_run(client, project, report)
    assert (run.status, run.verdict, run.url) == ("finished", "regressed", f"{client.url}/runs/{run.id}")
    assert http.get(f"/api/v1/runs/{run.id}/report").json() == report.model_dump(mode="json")
    assert client.report(run.id, hardware="bench") == report
    assert_problem(http.get(f"/api/v1/runs/{run.id}/report?hardware=npu"), 404, "'npu'")


def test_evidence_is_served_by_case_as_strict_json(client, project):
    report = regressed_report()
    case = report.cases[-1].id
    run = finished_run(client, project, report, {case: {"worst": [1.5, float("nan")]}})
    assert client.evidence(run.id, case) == {"worst": [1.5, "NaN"]}
    with pytest.raises(Refused, match="kept no evidence"):
        client.evidence(run.id, report.cases[0].id)


def test_an_error_report_fails_the_run_with_its_message(client, project):
    run = finished_run(client, project, Report(verdict="error", reason="the build failed:\nundefined symbol"))
    assert (run.status, run.verdict, run.message) == ("failed", "error", "the build failed:\nundefined symbol")
    assert client.report(run.id).exit_status == 2


def test_a_run_shows_its_progress_and_has_no_report_yet(client, http, project):
    run = client.submit(project, "topic", checks=["latency"])
    job = claimed(client)
    assert (job.head, job.base, job.checks, job.repository) == ("topic", None, ["latency"], "/srv/kernels")
    client.heartbeat(job, JobProgress(stage="timing", done=3, total=9))
    assert (client.run(run.id).status, client.run(run.id).progress.done) == ("running", 3)
    assert_problem(http.get(f"/api/v1/runs/{run.id}/report"), 409, "is running")
    with pytest.raises(OpgaugeError, match="still running"):
        client.wait(run.id, timeout=0)


def test_a_result_sent_twice_is_stored_once(client, project):
    run = client.submit(project, "topic")
    job = claimed(client)
    client.deliver(job, regressed_report(), {})
    client.deliver(job, Report(verdict="passed"), {})
    assert client.wait(run.id).verdict == "regressed"
    assert client.report(run.id) == regressed_report()


def test_only_the_holder_of_a_lease_can_deliver(client, project):
    client.submit(project, "topic")
    job = claimed(client)
    with pytest.raises(Refused, match="not leased to this worker"):
        client.deliver(job.model_copy(update={"lease": "another"}), regressed_report(), {})


def test_each_job_goes_to_one_of_many_workers(client, project):
    runs = [client.submit(project, f"topic{number}").id for number in range(6)]
    with ThreadPoolExecutor(6) as pool:
        jobs = list(pool.map(lambda number: claimed(client, f"rack{number}"), range(6)))
    assert sorted(job.run for job in jobs) == runs


@pytest.mark.parametrize("hardware", ["lab-7", "npu"])
def test_hardware_is_chosen_by_name_or_label(client, project, hardware):
    client.register(registration("lab-7", ["npu"]))
    client.register(registration("other", ["gpu"]))
    run = client.submit(project, "topic", hardware=hardware)
    assert client.claim("other", wait=0.3) is None
    assert client.claim("lab-7", wait=25).run == run.id
    assert [(each.labels, each.online) for each in client.hardware() if each.name == "lab-7"] == [(["npu"], True)]


@pytest.mark.parametrize(("sent", "kept"), [("regressed", "regressed"), ("passed", "error")])
def test_a_cancelled_run_keeps_what_was_judged_and_is_no_pass(client, project, sent, kept):
    run = client.submit(project, "topic")
    job = claimed(client)
    assert client.cancel(run.id).status == client.cancel(run.id).status == "cancelled"
    with pytest.raises(Refused, match="cancelled"):
        client.report(run.id)
    report = regressed_report()
    if sent == "passed":
        report = report.model_copy(update={"verdict": "passed", "findings": []})
    for _ in range(2):
        client.deliver(job, report, {})
    assert client.wait(run.id).verdict is None
    assert (client.report(run.id).verdict, client.report(run.id).cases) == (kept, report.cases)


def test_a_finished_run_cannot_be_cancelled(client, project):
    run = finished_run(client, project, Report(verdict="passed"))
    with pytest.raises(Refused, match="finished already"):
        client.cancel(run.id)


def test_one_idempotency_key_makes_one_run(client, project):
    with ThreadPoolExecutor(4) as pool:
        ids = set(pool.map(lambda _: client.submit(project, "topic", idempotency_key="k").id, range(4)))
    assert ids == {run.id for run in client.runs(project)}
    assert len(ids) == 1
    with pytest.raises(Refused, match="another head"):
        client.submit(project, "main", idempotency_key="k")


def test_a_list_is_paged_by_cursor_while_it_grows(client, http, project):
    ids = [client.submit(project, "topic").id for _ in range(3)]
    first = http.get("/api/v1/runs", params={"project": project, "limit": 2}).json()
    client.submit(project, "later")
    second = http.get("/api/v1/runs", params={"project": project, "limit": 2, "cursor": first["next"]}).json()
    assert [run["id"] for run in first["items"] + second["items"]] == ids[::-1]
    assert second["next"] is None


@pytest.mark.parametrize(
    ("revision", "saying"),
    [
        (".", "working tree"),
        ("--upload-pack=x", "not a revision"),
        ("pip:scipy==1.13", "it lists numpy"),
        ("pip:numpy scipy", "'scipy' is not among"),
        ("pip:/tmp/numpy-2.0-py3-none-any.whl", "is a path"),
        ("pip:numpy@file:///tmp/numpy", "names a URL"),
    ],
)
def test_a_revision_outside_the_project_is_refused(http, project, revision, saying):
    for body in ({"head": revision}, {"head": "topic", "base": revision}):
        assert_problem(http.post("/api/v1/runs", json={"project": project, **body}), 422, saying)


def test_a_listed_package_may_be_compared(client, project):
    assert client.submit(project, "pip:numpy==2.3.5", "pip:NumPy==2.2.6").status == "queued"


def test_a_suite_reaches_the_worker_as_a_path_or_as_text(client):
    mapping = {"framework": "numpy", "tolerance": {"rtol": 1e-5, "atol": 0}}
    jobs = []
    for number, suite in enumerate(["ci/suite.yaml", "framework: numpy", mapping]):
        client.submit(client.create_project(f"suite{number}", "/srv/kernels", suite=suite).name, "topic")
        jobs.append(claimed(client))
    assert (jobs[0].suite_path, jobs[0].suite_text) == ("ci/suite.yaml", None)
    assert (jobs[1].suite_path, jobs[1].suite_text) == (None, "framework: numpy")
    assert yaml.safe_load(jobs[2].suite_text) == mapping


def test_a_projects_secrets_are_never_returned(http):
    forge = {"kind": "gitea", "api_url": "https://git.example/api/v1", "repository": "a/b", "token": "hush-2"}
    body = {"name": "private", "repository": "https://ci:hush-3@git.example/a/b", "webhook_secret": "hush-1"}
    replies = [
        http.post("/api/v1/projects", json=body | {"forge": forge}),
        http.get("/api/v1/projects/private"),
        http.get("/api/v1/projects"),
        http.post("/api/v1/projects", json=body | {"forge": {"token": "hush-2"}}),
    ]
    assert [reply.status_code for reply in replies] == [201, 200, 200, 422]
    assert not any("hush" in reply.text for reply in replies)
    assert replies[1].json()["has_webhook_secret"]
    assert replies[1].json()["forge"]["kind"] == "gitea"


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "saying"),
    [
        ("GET", "/runs/99999999999999999999", None, 404, "no run"),
        ("GET", "/runs/abc", None, 404, "Not Found"),
        ("GET", "/runs?cursor=abc", None, 422, "cursor"),
        ("GET", "/runs?project=absent", None, 404, "'absent'"),
        ("PUT", "/runs", None, 405, "Not Allowed"),
        ("POST", "/runs", [], 422, "JSON object"),
        ("POST", "/runs", {"project": "a", "head": "b", "bsae": "c"}, 422, "bsae"),
        ("POST", "/projects", {"name": "a", "repository": "ext::sh"}, 422, "not a repository"),
        ("POST", "/projects", {"name": "a", "repository": "/r", "suite": "../x"}, 422, "inside the repository"),
    ],
)
def test_an_error_is_a_problem_object_that_names_the_cause(http, method, path, body, status, saying):
    assert_problem(http.request(method, f"/api/v1{path}", json=body), status, saying)


def test_a_projects_name_is_taken_once(client, project):
    with pytest.raises(Refused, match="exists already"):
        client.create_project(project, "/srv/other")


def test_a_worker_that_is_too_old_is_told_so(http):
    reply = http.post("/api/v1/workers", json={"in": "an old form"}, headers={PROTOCOL_HEADER: "0"})
    assert_problem(reply, 400, "the worker is too old")


def test_a_job_and_its_result_keep_the_keys_that_released_workers_use(client, http, project):
    run, headers = client.submit(project, "topic"), {PROTOCOL_HEADER: "1"}
    client.register(registration())
    job = http.post("/api/v1/workers/bench/claim?wait=25", json={"lease": project}, headers=headers).json()
    assert (job["errand"]["base"], "options" in job) == ("given", False)
    delivery = Delivery(lease=project, report=regressed_report(), artifacts=Artifacts()).model_dump(mode="json")
    assert set(delivery) == {"lease", "report", "evidence", "annex"}
    http.post(f"/api/v1/jobs/{job['job']}/result", json=delivery, headers=headers).raise_for_status()
    assert client.wait(run.id, timeout=60).verdict == "regressed"


def test_revoking_a_workers_token_stops_it_and_frees_its_job(client, http, project):
    issued = client.create_token("lab", ["worker"])
    assert issued.token not in http.get("/api/v1/tokens").text
    run = client.submit(project, "topic")
    with Client(client.url, issued.token) as worker:
        job = claimed(worker)
        client.revoke_token(issued.id)
        with pytest.raises(Refused, match="revoked"):
            worker.heartbeat(job)
    assert [token.revoked_at is not None for token in client.tokens() if token.id == issued.id] == [True]
    assert eventually(lambda: client.run(run.id).status == "queued")
    assert claimed(client).attempt == 2
