import pytest

from history.forge import Forge
from history.lab import Lab
from service.conftest import postgres_server, served  # noqa: F401


@pytest.fixture(scope="module", autouse=True)
def _default_settings():
    with pytest.MonkeyPatch.context() as patch:
        for variable in ("OPGAUGE_DATABASE_URL", "OPGAUGE_PUBLIC_URL", "GITHUB_STEP_SUMMARY", "GITHUB_ACTIONS"):
            patch.delenv(variable, raising=False)
        yield


@pytest.fixture
def lab(request, served, repository):  # noqa: F811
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
