import gzip
import inspect
import json
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil

from opgauge_cli.main import COMMANDS, GROUPS
from opgauge_cli.options import Python
from repositories import NAIVE_SOFTMAX, STABLE_SOFTMAX, opgauge, strict_json, suite_of


def test_compare_leads_with_what_regressed_and_why(repository):
    repository.commit(STABLE_SOFTMAX, suite_of("softmax"))
    repository.write(NAIVE_SOFTMAX)
    done = opgauge("compare", "main", ".", cwd=repository.path)
    lines = done.stdout.splitlines()
    assert done.returncode == 1
    assert lines[0].startswith("REGRESSED  main (")
    assert lines[1] == "The changed line ran."
    assert lines[3].startswith("softmax float32: NaN on large inputs")
    assert "outputs are NaN; the reference is finite" in lines[5]


def test_json_is_strict_and_alone_on_standard_output(repository, tmp_path):
    repository.commit(STABLE_SOFTMAX, suite_of("softmax"))
    repository.commit("    print('importing')" + NAIVE_SOFTMAX)
    options = ["--repo", repository.path, "--json", "-k", "67/large", "--evidence", tmp_path / "evidence.gz"]
    report = strict_json(opgauge("compare", "main~1", "main", *options).stdout)
    (case,) = (case for case in report["cases"] if case["id"] == "softmax/float32/256x67/large")
    assert (report["format"], report["verdict"], case["latency"]) == (1, "regressed", None)
    assert "fault" not in case["accuracy"]["base"]
    assert case["accuracy"]["head"]["fault"] == "nonfinite"
    assert case["id"] in json.loads(gzip.decompress((tmp_path / "evidence.gz").read_bytes()))


def test_bad_input_is_status_2_with_an_error_report(repository):
    repository.commit(suite="framework: numpy\nops: [exp]\n")
    done = opgauge("run", "-k", "nothing", "--json", cwd=repository.path)
    assert (done.returncode, strict_json(done.stdout)["verdict"]) == (2, "error")
    assert "no case matches 'nothing'" in done.stderr
    assert opgauge("run", "--budget", "soon", cwd=repository.path).returncode == 2
    assert "not a report" in opgauge("repro", "opgauge.yaml", "exp", cwd=repository.path).stderr


def test_recorded_failures_fail_no_run_and_are_reported_once_they_pass(repository):
    suite = "# kept as written\n" + suite_of("softmax")
    repository.commit(NAIVE_SOFTMAX, suite)
    assert opgauge("run", cwd=repository.path).returncode == 1
    assert opgauge("run", "--record-known", cwd=repository.path).returncode == 0
    assert opgauge("run", cwd=repository.path).returncode == 0
    assert (repository.path / "opgauge.yaml").read_text() == suite

    repository.write(STABLE_SOFTMAX)
    assert "known failures but now pass" in opgauge("run", "--record-known", cwd=repository.path).stdout
    assert "large" not in (repository.path / "opgauge.known.yaml").read_text()


def test_ops_lists_the_catalogue_and_the_suites():
    output = opgauge("ops").stdout
    assert "softmax(x, axis=-1)" in output
    assert "smoke" in output


def test_help_imports_nothing_heavy():
    code = "import sys, opgauge_cli.main; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"numpy", "torch", "pydantic", "fastapi", "sqlalchemy"} & set(modules)


def test_a_hung_probe_dies_with_the_command(repository, tmp_path):
    marker = tmp_path / "hanging"
    repository.commit(f"import time\ndef exp(x):\n  open('{marker}', 'w').close()\n  time.sleep(1000)", suite_of("exp"))
    with psutil.Popen([sys.executable, "-m", "opgauge_cli", "run"], cwd=repository.path) as command:
        while not marker.exists() and command.poll() is None:
            time.sleep(0.05)
        probes = command.children(recursive=True)
        command.send_signal(signal.SIGKILL)
    _, alive = psutil.wait_procs(probes, timeout=5)
    assert len(probes) == 2
    assert [each for each in alive if each.status() != psutil.STATUS_ZOMBIE] == []


def test_the_manual_lists_every_command_and_no_other():
    names = [*COMMANDS]
    for group in GROUPS:
        names += [f"{group.info.name} {each.name or each.callback.__name__}" for each in group.registered_commands]
    page = (Path(__file__).parents[2] / "docs/reference/commands.md").read_text()
    assert set(re.findall(r"`opgauge ([a-z]+(?: [a-z]+)?)", page)) == set(names)


def test_every_command_that_measures_takes_another_python():
    for name in (
        "check",
        "init",
        "run",
        "compare",
        "repro",
        "bisect",
        "capture",
        "audit",
        "matrix",
        "doctor",
        "worker",
    ):
        assert inspect.signature(COMMANDS[name]).parameters["python"].annotation is Python, name


def test_a_flag_is_shown_without_a_type():
    shown = opgauge("compare", "--help").stdout
    assert "--merge-base" in shown
    assert "bool" not in shown.lower()
