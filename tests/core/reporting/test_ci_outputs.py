"""What `opgauge compare` writes for a CI system, and the scripts that ship for two of them."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from opgauge.records import Accuracy, CaseResult, Finding, Report, Revision
from opgauge.reporting.junit import junit
from opgauge.reporting.markdown import HardwareSection, markdown
from opgauge_runner.revisions import graph
from repositories import NAIVE_SOFTMAX, STABLE_SOFTMAX, opgauge, strict_json, suite_of

ROOT = Path(__file__).parents[3]
PIECES = [
    "`",
    "```",
    "\n",
    "\r",
    "\n\n",
    "<img src=x>",
    "@all",
    "[a](b)",
    "# ",
    "|",
    "\\",
    "</details>",
    "/close",
    "\0",
]
hostile = st.lists(st.sampled_from(PIECES), max_size=8).map(lambda pieces: "".join(pieces) + "MARK")


def report_naming(text, findings=1, **fields):
    ids = [f"{text}{number}" for number in range(findings)]
    cases = [
        CaseResult(id=each, op=text, dtype="f", accuracy=Accuracy(verdict="regressed", reason=text)) for each in ids
    ]
    found = [Finding(op=text, kind="accuracy", summary=text, rank="extreme", cases=[each]) for each in ids]
    return Report(**{"verdict": "regressed", "reason": text, "notes": [text]} | fields, findings=found, cases=cases)


@given(hostile)
def test_a_suites_text_appears_in_markdown_only_as_code(text):
    written = markdown([HardwareSection.of(report_naming(text), {f"{text}0": text})], "title", most_bytes=65_000)
    html = MarkdownIt().render(written)
    assert html.count("MARK") == 6
    outside = re.sub(r"<code[^>]*>.*?</code>", "", html, flags=re.DOTALL)
    assert not re.search("MARK|@|<img|<a |/close", outside)
    assert not re.search("^/", written, flags=re.MULTILINE)


def test_findings_get_room_before_reproducers_and_what_is_left_out_is_counted():
    report = report_naming("é" * 100, findings=30)
    section = HardwareSection.of(report, {case.id: "print(1)\n" * 500 for case in report.cases})
    roomy, tight = (markdown([section], "title", most_bytes=limit, footer="END") for limit in (40_000, 9_000))
    assert (len(roomy.encode()) <= 40_000, len(tight.encode()) <= 9_000) == (True, True)
    assert roomy.count("**Accuracy") == 30
    assert f"Left out for length: {30 - roomy.count('<details>')} reproducers." in roomy
    assert f"Left out for length: {30 - tight.count('**Accuracy')} findings and 30 reproducers.\n\nEND" in tight


def test_a_finding_with_no_script_gets_the_command_that_shows_it():
    base, head = Revision(name="pip:numpy==2.2 scipy"), Revision(name="main", commit="ab" * 20)
    section = HardwareSection.of(
        report_naming("test_exp[a b]#", findings=2, base=base, head=head), {"test_exp[a b]#0": "pass"}
    )
    (command,) = re.findall("`(opgauge compare.*)`", markdown([section], "title", most_bytes=65_000))
    assert shlex.split(command)[2:] == [base.name, "ab" * 6, "-k", "test_exp[a b]#1"]


@given(hostile)
def test_junit_is_well_formed_and_fails_exactly_where_the_run_does(text):
    assert ElementTree.fromstring(junit(report_naming(text))).attrib == {"tests": "1", "failures": "1", "errors": "0"}
    tolerated = ElementTree.fromstring(junit(report_naming(text, verdict="passed", fail_on="ordinary")))
    assert (tolerated.get("failures"), tolerated[0].get("skipped")) == ("0", "1")
    assert ElementTree.fromstring(junit(Report(verdict="error", reason=text))).get("errors") == "1"


@pytest.fixture
def forked(repository):
    """main has moved on since topic left it, with a change that topic would seem to undo."""
    repository.fork_point = repository.commit(NAIVE_SOFTMAX, suite_of("softmax"))
    repository.git("tag", "--annotate", "v1.0", "--message", "Release")
    repository.git("switch", "--create", "topic")
    repository.commit(files={"notes": ""})
    repository.git("switch", "main")
    repository.commit(STABLE_SOFTMAX)
    return repository


def shallow_clone(repository, branch):
    clone = repository.path.with_name("clone")
    repository.git("clone", "--depth=1", "--branch", branch, repository.path.as_uri(), clone)
    return clone


def test_a_pull_request_is_not_blamed_for_what_its_target_gained(forked):
    assert opgauge("compare", "main", "topic", "--merge-base", "-k", "256x67", cwd=forked.path).returncode == 0


@pytest.mark.parametrize("base", ["origin/main", "main", "v1.0", "HEAD~1", "sha"])
def test_the_fetch_that_a_shallow_clone_is_told_to_make_brings_the_base(forked, base):
    clone, base = shallow_clone(forked, "topic"), forked.fork_point if base == "sha" else base
    assert graph.resolve(clone, base) is None
    subprocess.run(shlex.split(re.search("run '(.*)'", graph.fetch_hint(clone, base))[1]), cwd=clone, check=True)
    assert graph.resolve(clone, base)


def test_a_failure_to_judge_is_in_every_output_too(forked, tmp_path):
    clone, summary = shallow_clone(forked, "topic"), tmp_path / "summary.md"
    summary.write_text("earlier step output")
    variables = os.environ | {"GITHUB_STEP_SUMMARY": str(summary)}
    done = opgauge("compare", "origin/main", "HEAD", "--junit", "out.xml", cwd=clone, env=variables)
    assert done.returncode == 2
    for text in (done.stderr, summary.read_text(), (clone / "out.xml").read_text()):
        assert "git fetch --depth=1 origin +refs/heads/main:refs/remotes/origin/main" in text
    assert summary.read_text().startswith("earlier step output\n### opgauge: could not judge")


def run_script(script, folder, **variables):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path} | {name: str(value) for name, value in variables.items()}
    command = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", script]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("event", ["push", "pull request"])
def test_the_action_fetches_the_base_into_a_shallow_checkout_and_reports(repository, tmp_path, event):
    before = repository.commit(STABLE_SOFTMAX, suite_of("softmax"))
    repository.git("switch", "--create", "topic")
    repository.commit(NAIVE_SOFTMAX)
    repository.git("switch", "main")
    repository.git("merge", "--no-ff", "topic", "--message", "Merge topic")
    step = yaml.safe_load((ROOT / "action.yml").read_text())["runs"]["steps"][-1]
    given = {"HEAD": "HEAD", "REPO": ".", "PATTERN": "large", "EVENT_BASE": before, "RUNNER_TEMP": tmp_path}
    given |= {
        "GITHUB_OUTPUT": tmp_path / "output",
        "GITHUB_STEP_SUMMARY": tmp_path / "summary",
        "GITHUB_ACTIONS": "true",
    }
    if event == "pull request":
        given |= {
            "PULL_REQUEST": 7,
            "GITHUB_REF": "refs/pull/7/merge",
            "GITHUB_SHA": repository.git("rev-parse", "HEAD"),
        }

    done = run_script(step["run"], shallow_clone(repository, "main"), **dict.fromkeys(step["env"], "") | given)
    outputs = dict(line.split("=", 1) for line in (tmp_path / "output").read_text().splitlines())
    assert (done.returncode, outputs["verdict"]) == (1, "regressed"), done.stderr
    assert strict_json(Path(outputs["folder"], "report.json").read_text())["base"]["commit"] == before
    assert "::error title=opgauge accuracy::softmax float32" in done.stderr
    for text in ((tmp_path / "summary").read_text(), Path(outputs["folder"], "report.md").read_text()):
        assert text.index("softmax float32") < text.index("from kernels import softmax")


def test_the_gitlab_job_falls_back_to_the_parent_where_no_commit_came_before(repository):
    repository.commit(STABLE_SOFTMAX, suite_of("softmax"))
    repository.commit()
    job = yaml.safe_load((ROOT / "examples/ci/gitlab-ci.yml").read_text())["opgauge"]
    done = run_script("\n".join(job["script"]), repository.path, CI_COMMIT_BEFORE_SHA="0" * 40)
    assert done.returncode == 0, done.stderr
    results = ElementTree.parse(repository.path / job["artifacts"]["reports"]["junit"]).getroot()
    assert (int(results.get("tests")) > 10, results.get("failures")) == (True, "0")


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not on PATH; conda-forge has it")
def test_actionlint_passes_the_example_workflow_and_the_actions_steps(repository):
    action = yaml.safe_load((ROOT / "action.yml").read_text())
    # actionlint reads only an action's inputs and outputs, so its steps are checked as those of a workflow.
    inputs = {name: {"type": "string"} for name in action["inputs"]}
    job = {"runs-on": "ubuntu-latest", "steps": action["runs"]["steps"]}
    example = (ROOT / "examples/ci/github-workflow.yml").read_text().replace("OWNER/opgauge@main", "./")
    files = {
        "action.yml": (ROOT / "action.yml").read_text(),
        ".github/workflows/example.yml": example,
        ".github/workflows/steps.yml": yaml.safe_dump(
            {"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"a": job}}
        ),
    }
    repository.write(files=files)
    done = subprocess.run(["actionlint"], cwd=repository.path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    repository.write(files={".github/workflows/example.yml": example.replace("budget:", "bugdet:")})
    assert subprocess.run(["actionlint"], cwd=repository.path, capture_output=True).returncode == 1
