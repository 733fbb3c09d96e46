import pytest

from history.forge import Forge
from history.lab import Lab
from opgauge_cli.serving import running_service
from service.samples import TOKEN


@pytest.fixture(scope="module", autouse=True)
def _default_settings():
    with pytest.MonkeyPatch.context() as patch:
        for variable in ("OPGAUGE_DATABASE_URL", "OPGAUGE_PUBLIC_URL", "GITHUB_STEP_SUMMARY", "GITHUB_ACTIONS"):
            patch.delenv(variable, raising=False)
        yield


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with running_service(data=tmp_path_factory.mktemp("data"), port=0, token=TOKEN, local_worker=False) as service:
        yield service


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
