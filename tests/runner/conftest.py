import os

import pytest

from opgauge_runner.probe_client.parent_processes import spares


@pytest.fixture(scope="module", autouse=True)
def one_import(private_cache, request):
    """A file's jobs fork their probes from one import of the framework, as those of `--watch` do."""
    with spares.started_early(request.module.__name__):
        yield


@pytest.hookimpl(tryfirst=True)
def pytest_fixture_setup():
    os.environ.pop("PYTEST_CURRENT_TEST", None)  # or each test would have another environment, and so another import


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call():
    os.environ.pop("PYTEST_CURRENT_TEST", None)
