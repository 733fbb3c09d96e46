import os
import shutil
import signal
from pathlib import Path

import pytest
from hypothesis import settings

from repositories import Repository

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")
# A shell's background job ignores Ctrl-C, and so would the commands that the tests start and interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPGAUGE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        for variable in ("GITHUB_STEP_SUMMARY", "GITHUB_ACTIONS"):  # or the tests write to the summary of their own CI
            patch.delenv(variable, raising=False)
        yield


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path / "library")


@pytest.fixture
def old_python():
    """Python 3.9 with NumPy 1.23, which .ci/run installs."""
    if not (found := shutil.which("oldest-python")):
        (pytest.fail if os.environ.get("OPGAUGE_TEST_NO_SKIPS") else pytest.skip)("oldest-python is not on PATH")
    return Path(found).resolve()
