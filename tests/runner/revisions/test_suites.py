"""Each side runs with its own revision's suite, wherever that lies."""

import subprocess
import sys

import pytest

from opgauge_runner.job import Job, measure
from opgauge_runner.progress import silent
from opgauge_runner.repro.reproduce import reproduce
from opgauge_runner.revisions.sources import obtain
from opgauge_runner.revisions.suites import SuiteChoice
from repositories import NAIVE_SOFTMAX, STABLE_SOFTMAX, suite_of

STRICT = suite_of("softmax")
LOOSE = STRICT + "fail_on: ordinary\n"
QUICK = "256x67/large"


def chosen(repository, start="", file=None):
    choice = SuiteChoice(repository.path, repository.path / start, "opgauge.yaml", file and repository.path / file)
    head, base = (obtain(repository.path, name) for name in ("HEAD", "HEAD~1"))
    base, suite_file = choice.of_base(base, head, choice.of_head(head))
    return choice.of_head(head).text, suite_file.text, " ".join(base.notes)


def test_a_head_cannot_loosen_a_suite_in_a_subfolder(repository):
    repository.commit(STABLE_SOFTMAX, files={"part/kernels.py": STABLE_SOFTMAX, "part/opgauge.yaml": STRICT})
    repository.commit(files={"part/kernels.py": NAIVE_SOFTMAX, "part/opgauge.yaml": LOOSE})
    assert measure(Job("HEAD", "HEAD~1", str(repository.path / "part"), pattern=QUICK)).report.verdict == "regressed"
    assert chosen(repository, file="part/opgauge.yaml")[:2] == (LOOSE, STRICT)
    # Once the user has edited it, it is no longer the head's.
    repository.write(files={"part/opgauge.yaml": LOOSE + "timeout: 5\n"})
    assert chosen(repository, file="part/opgauge.yaml") == (LOOSE + "timeout: 5\n",) * 2 + ("",)


@pytest.mark.parametrize(("before", "after"), [("", "part/"), ("part/", "")])
def test_a_head_cannot_loosen_a_suite_by_moving_it(repository, before, after):
    repository.commit(files={f"{before}opgauge.yaml": STRICT, "part/other": ""})
    (repository.path / f"{before}opgauge.yaml").unlink()
    repository.commit(files={f"{after}opgauge.yaml": LOOSE})
    assert chosen(repository, after) == (LOOSE, STRICT, "")


def test_a_base_whose_suite_is_broken_takes_the_heads_with_a_note(repository):
    repository.commit(suite="framework: [")
    repository.commit(suite=STRICT)
    assert chosen(repository)[1] == STRICT
    assert "its own cannot be read: HEAD~1:opgauge.yaml:1" in chosen(repository)[2]


def test_a_base_that_borrows_the_heads_suite_does_not_borrow_its_kernels(repository):
    repository.commit()
    repository.commit(NAIVE_SOFTMAX, STRICT)
    report = repository.compare(pattern=QUICK)
    assert report.exit_status == 1
    assert "has no opgauge.yaml, and runs with the head's" in report.notes[0]


def test_a_reproducer_finds_an_adapter_beside_an_outside_suite_and_a_package_in_src(repository, tmp_path):
    (tmp_path / "suite.yaml").write_text(STRICT)
    (tmp_path / "kernels.py").write_text("from inner import softmax")
    repository.commit(files={"src/inner.py": STABLE_SOFTMAX})
    repository.commit(files={"src/inner.py": NAIVE_SOFTMAX})
    report = repository.compare(suite_file=tmp_path / "suite.yaml", pattern=QUICK)
    command = [sys.executable, "-BP", "-c", reproduce(report, "softmax", None, silent)]
    for revision, status in (("main", 1), ("main~1", 0)):
        repository.git("checkout", "--detach", revision)
        assert subprocess.run(command, cwd=repository.path).returncode == status
