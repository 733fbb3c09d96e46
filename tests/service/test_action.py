"""The Action in a container job and on `pull_request_target`, with a command that only reads the checkout."""

import os
import subprocess
from pathlib import Path

import pytest
import yaml

STEP = yaml.safe_load((Path(__file__).parents[2] / "action.yml").read_text())["runs"]["steps"][-1]


@pytest.fixture
def action(repository, tmp_path):
    """Its exit status, its verdict and what it printed."""
    (tmp_path / "opgauge").write_text('#!/bin/sh\ngit rev-parse HEAD && git ls-remote "$PWD"')
    (tmp_path / "opgauge").chmod(0o755)

    def run(**variables):
        places = {"HOME": tmp_path, "RUNNER_TEMP": tmp_path, "GITHUB_OUTPUT": tmp_path / "output"}
        places |= {"GITHUB_WORKSPACE": repository.path, "PATH": f"{tmp_path}:{os.environ['PATH']}"}
        variables = dict.fromkeys(STEP["env"], "") | {"HEAD": "HEAD", "REPO": "."} | places | variables
        command = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", STEP["run"]]
        done = subprocess.run(command, cwd=repository.path, env=variables, capture_output=True, text=True)
        outputs = dict(line.split("=", 1) for line in (tmp_path / "output").read_text().splitlines())
        return done.returncode, outputs["verdict"], done.stderr

    return run


def test_a_checkout_of_another_owner_is_trusted_and_no_other_folder(action, repository, tmp_path):
    before, _ = repository.commit(), repository.commit()
    assert action(EVENT_BASE=before)[:2] == (0, "passed")
    assert not (tmp_path / ".gitconfig").exists()
    assert action(EVENT_BASE=before, GIT_TEST_ASSUME_DIFFERENT_OWNER="1")[:2] == (0, "passed")
    trusted = repository.git("config", "--file", tmp_path / ".gitconfig", "--get-all", "safe.directory")
    assert trusted.split() == [str(repository.path), f"{repository.path}/.git"]


def test_the_target_is_not_judged_in_place_of_its_pull_request(action, repository):
    target = repository.commit()
    repository.git("switch", "--create", "topic")
    event = {"GITHUB_EVENT_NAME": "pull_request_target", "PULL_REQUEST": "7", "EVENT_BASE": target}
    event["PULL_REQUEST_HEAD"] = repository.commit()
    assert action(**event)[:2] == (0, "passed")
    repository.git("switch", "main")
    status, verdict, printed = action(**event)
    assert (status, verdict, "is not the pull request's commit" in printed) == (2, "error", True)
    repository.git("merge", "--no-ff", "topic", "--message", "The trial merge")
    assert action(**event)[:2] == (0, "passed")
