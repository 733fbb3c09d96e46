import uuid
from contextlib import contextmanager

import httpx
import pytest

from opgauge_cli.serving import running_service
from service.samples import TOKEN, Client


@pytest.fixture(scope="module", autouse=True)
def _default_settings():
    with pytest.MonkeyPatch.context() as patch:
        for variable in ("OPGAUGE_DATABASE_URL", "OPGAUGE_LEASE_SECONDS", "OPGAUGE_TOKEN"):
            patch.delenv(variable, raising=False)
        yield


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """One service for a whole file. A process holds one at a time, so a file uses this or `serve`, not both."""
    with running_service(data=tmp_path_factory.mktemp("data"), token=TOKEN, local_worker=False) as service:
        yield service


@pytest.fixture
def serve(tmp_path, monkeypatch):
    @contextmanager
    def start(*, lease=60, port=0):
        monkeypatch.setenv("OPGAUGE_LEASE_SECONDS", str(lease))
        with (
            running_service(data=tmp_path, port=port, token=TOKEN, local_worker=False) as service,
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
    with httpx.Client(base_url=served.url, trust_env=False, timeout=60) as browser:
        yield browser


@pytest.fixture
def http(served):
    headers = {"Authorization": f"Bearer {TOKEN}"}
    with httpx.Client(base_url=served.url, headers=headers, trust_env=False, timeout=60) as http:
        yield http


@pytest.fixture
def project(client):
    name = client.create_project(f"p{uuid.uuid4().hex}", "/srv/kernels", packages=["NumPy"]).name
    yield name
    for run in client.runs(name):  # or the next test's worker would be handed these
        if run.finished_at is None:
            client.cancel(run.id)
