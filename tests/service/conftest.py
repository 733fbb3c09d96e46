import os
import uuid
from contextlib import ExitStack, contextmanager

import httpx
import pytest

from opgauge_cli.serving import running_service
from service.forge import Forge
from service.lab import Lab
from service.postgres import Postgres, new_database, programs
from service.samples import LOOPBACK, TOKEN, Client


@pytest.fixture(scope="module", autouse=True)
def _default_settings():
    with pytest.MonkeyPatch.context() as patch:
        for variable in ("OPGAUGE_DATABASE_URL", "OPGAUGE_LEASE_SECONDS", "OPGAUGE_PUBLIC_URL", "OPGAUGE_TOKEN"):
            patch.delenv(variable, raising=False)
        yield


@pytest.fixture(scope="session")
def postgres_server():
    """The URL of a server on which tests may make databases."""
    if url := os.environ.get("OPGAUGE_TEST_POSTGRES_URL"):
        yield url
        return
    if programs() is None:
        (pytest.fail if os.environ.get("OPGAUGE_TEST_NO_SKIPS") else pytest.skip)("PostgreSQL is not installed")
    with Postgres() as server:
        yield server.url


@pytest.fixture
def postgres(postgres_server):
    with new_database(postgres_server) as url:
        yield url


@pytest.fixture(params=["sqlite", "postgresql"])
def either_database(request, monkeypatch):
    """The value of OPGAUGE_DATABASE_URL, which is set."""
    url = request.getfixturevalue("postgres") if request.param == "postgresql" else None
    monkeypatch.setenv("OPGAUGE_DATABASE_URL", url or "")
    return url


@pytest.fixture(scope="module")
def served(request, tmp_path_factory):
    """One service for a whole file. A process holds one at a time, so a file uses this or `serve`, not both."""
    with ExitStack() as stack:
        with pytest.MonkeyPatch.context() as patch:
            if getattr(request, "param", None) == "postgresql":
                url = stack.enter_context(new_database(request.getfixturevalue("postgres_server")))
                patch.setenv("OPGAUGE_DATABASE_URL", url)
            data = tmp_path_factory.mktemp("data")
            service = stack.enter_context(running_service(data=data, token=TOKEN, local_worker=False))
        yield service


@pytest.fixture
def serve(tmp_path, monkeypatch):
    @contextmanager
    def start(*, lease=60, port=0, data=tmp_path):
        monkeypatch.setenv("OPGAUGE_LEASE_SECONDS", str(lease))
        with (
            running_service(data=data, port=port, token=TOKEN, local_worker=False) as service,
            Client(service.url, TOKEN) as client,
        ):
            yield client

    return start


@pytest.fixture
def client(served):
    with Client(served.url, TOKEN) as client:
        yield client


@pytest.fixture
def browser(served):
    with httpx.Client(base_url=served.url, **LOOPBACK) as browser:
        yield browser


@pytest.fixture
def http(served):
    headers = {"Authorization": f"Bearer {TOKEN}"}
    with httpx.Client(base_url=served.url, headers=headers, **LOOPBACK) as http:
        yield http


@pytest.fixture
def project(client):
    name = client.create_project(f"p{uuid.uuid4().hex}", "/srv/kernels", packages=["NumPy"]).name
    yield name
    for run in client.runs(name):  # or the next test's worker would be handed these
        if run.finished_at is None:
            client.cancel(run.id)


@pytest.fixture
def lab(request, served, repository):
    """On GitHub, unless the test names forges."""
    with Forge(getattr(request, "param", "github")) as forge:
        lab = Lab(served, repository, forge)
        yield lab
        # Or the next test's worker would be handed this one's runs, and its stand-in's port this one's answers.
        lab.client.automate(lab.name, schedule=None, notify_url=None)
        lab.client.change_project(lab.name, forge=None)
        for run in lab.runs():
            if run.finished_at is None:
                lab.client.cancel(run.id)
        lab.settle()
