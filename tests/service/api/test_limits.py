"""What is too large or malformed is refused by name, and nothing makes the service fail."""

import contextlib
import json
import os
import socket
from functools import cache, partial
from types import SimpleNamespace

import httpx
import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis.errors import Unsatisfiable
from schemathesis.core.control import SkipTest

from opgauge.api.worker_protocol import PROTOCOL_HEADER
from opgauge.client import Refused
from opgauge.records import Report
from opgauge_service.forges import calls
from opgauge_service.store import cases
from service.samples import ON_BOTH_DATABASES, TOKEN, assert_problem, claimed, finished_run, regressed_report

LAUGHS = "a0: &a0 [1, 1, 1, 1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}, *a{n}]\n" for n in range(30))
JSON = {"Content-Type": "application/json"}
EXAMPLES = int(os.environ.get("OPGAUGE_TEST_EXAMPLES", 5))  # for each route, of valid and of invalid requests


@pytest.fixture(scope="module", autouse=True)
def _no_outgoing_calls():
    """Generated requests register forges and chats at any address, which the service must not really call."""
    unplugged = partial(httpx.Client, transport=httpx.MockTransport(lambda request: httpx.Response(503)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(calls, "httpx", SimpleNamespace(**vars(httpx) | {"Client": unplugged}))
        yield


def test_a_body_that_is_too_large_is_refused_before_it_is_sent(served):
    address = httpx.URL(served.url)
    with socket.create_connection((address.host, address.port), timeout=60) as connection:
        connection.sendall(b"POST /api/v1/runs HTTP/1.1\r\nHost: x\r\nContent-Length: 9000000000\r\n\r\n")
        with connection.makefile("rb") as reply:
            assert b" 413 " in reply.readline()


def test_a_body_of_unknown_length_is_refused_at_the_limit(http):
    reply = http.post("/api/v1/runs", content=iter([b" " * 2**20] * 3), headers=JSON)
    assert_problem(reply, 413, "at most 2 MiB")


@pytest.mark.parametrize(
    ("suite", "saying"),
    [
        (LAUGHS, "200,000 values, aliases expanded"),
        ("framework: " + "[" * 50 + "]" * 50, "nest 20 deep"),
        (json.loads('{"a":' * 400 + "1" + "}" * 400), "nest"),
        ({"framework": "numpy", "opps": []}, "did you mean 'ops'"),
    ],
    ids=["aliases", "nesting", "nested object", "misspelt"],
)
def test_a_suite_past_a_limit_is_refused_when_it_is_registered(http, suite, saying):
    assert_problem(http.post("/api/v1/projects", json={"name": "a", "repository": "/r", "suite": suite}), 422, saying)


def test_a_suite_may_name_a_framework_that_only_its_workers_have(client):
    assert client.create_project("vendor", "/srv/kernels", suite="framework: vendorlib").suite == "framework: vendorlib"


def test_json_without_end_is_refused(http):
    assert http.post("/api/v1/runs", content="[" * 100_000, headers=JSON).status_code in (400, 422)


def test_a_report_of_too_many_cases_is_refused(client, project, monkeypatch):
    monkeypatch.setattr(cases, "MAX_RESULTS", 5)
    client.submit(project, "topic")
    with pytest.raises(Refused, match="at most 5 cases"):
        client.deliver(claimed(client), regressed_report(), {})


@ON_BOTH_DATABASES
def test_text_and_numbers_that_no_database_holds_are_stored_or_refused(client, http, project):
    odd = regressed_report().model_dump(mode="json")
    for changes in (
        {"method": 2**70},
        {"head": odd["head"] | {"commit": "a\0b"}},
        {"hardware": odd["hardware"] | {"fingerprint": "\0"}},
        {"cases": [odd["cases"][0] | {"id": "a\0b"}]},
        {
            "cases": [
                odd["cases"][0] | {"accuracy": {"verdict": "new", "head": {"within_tolerance": 1, "outputs": 2**70}}}
            ]
        },
    ):
        client.submit(project, "topic")
        job = claimed(client)
        body = {"lease": job.lease, "report": odd | changes}
        reply = http.post(f"/api/v1/jobs/{job.job}/result", json=body, headers={PROTOCOL_HEADER: "1"})
        assert reply.status_code in (204, 422), changes
    report = Report(verdict="error", reason="a\0b", notes=["\0"])
    assert client.report(finished_run(client, project, report).id) == report


@cache
def generated_requests(openapi):
    """Making them takes longer than answering them, so both databases get the same."""
    made = []
    for operation in (
        result.ok() for result in schemathesis.openapi.from_dict(json.loads(openapi)).get_all_operations()
    ):
        for mode in schemathesis.GenerationMode:

            @settings(max_examples=EXAMPLES, suppress_health_check=list(HealthCheck), phases=[Phase.generate])
            @given(operation.as_strategy(generation_mode=mode))
            def keep(case):
                made.append(case)

            with contextlib.suppress(Unsatisfiable, SkipTest):  # a route with no input has no wrong input
                keep()
    return [(case, len(repr(case.body or case.query)) % 2) for case in made]


@ON_BOTH_DATABASES
@pytest.mark.filterwarnings("ignore:Do not use the `random` module")  # as schemathesis does
def test_schemathesis_finds_no_server_error(served, client, http, project):
    run = finished_run(client, project, regressed_report())
    # Real ones half of the time, or few requests would get past the look-up.
    known = {"name": project, "project": project, "run_id": run.id}
    failures, statuses = [], set()
    for case, is_real in generated_requests(http.get("/openapi.json").text):
        (case.query or {}).pop("wait", None)
        if case.method == "DELETE" and case.path.startswith("/api/v1/tokens"):
            case.path_parameters["token_id"] = 2**31
        for part in (case.path_parameters, case.query, case.body) if is_real else ():
            if isinstance(part, dict):
                part.update({key: known[key] for key in known.keys() & part.keys()})
        if case.path == "/api/v1/projects/{name}":  # the real one must outlast the test, and keep its name
            if case.method == "DELETE":
                case.path_parameters["name"] = "none"
            elif isinstance(case.body, dict) and "name" in case.body:
                case.body["name"] = project
        reply = case.call(served.url, headers={"Authorization": f"Bearer {TOKEN}", PROTOCOL_HEADER: "1"})
        statuses.add(reply.status_code)
        if reply.status_code >= 500:
            failures.append((case.method, case.formatted_path, case.query, case.body))
    assert failures == []
    assert {200, 201, 202, 404, 422} <= statuses
