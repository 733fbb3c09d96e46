"""Names, flags and case ids of release 0.1.0 may be added to, and none may go."""

import pytest

from released import library, surface
from released.library import FIXTURES, stored
from repositories import planned_cases


def test_python_names_keep_their_members_and_parameters():
    assert set(stored("names.txt").splitlines()) - set(surface.names()) == set()


def test_commands_keep_their_flags():
    assert set(stored("flags.txt").splitlines()) - set(surface.flags()) == set()


@pytest.mark.parametrize("name", ["suite", "catalogue"])
def test_a_suite_file_opens_and_keeps_its_cases(name, tmp_path):
    library.build(tmp_path / "kernels")
    suite = (FIXTURES / "opgauge.yaml").read_text() if name == "suite" else "framework: torch"
    (tmp_path / "kernels/opgauge.yaml").write_text(suite)
    released = stored(f"{name}-cases.txt").splitlines()
    assert set(released) - set(planned_cases(tmp_path / "kernels")) == set()
