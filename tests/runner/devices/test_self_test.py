"""`opgauge doctor --self-test`. Its verdicts on times depend on the machine's load, so only gross ones are asserted."""

import shutil
from pathlib import Path

import pytest

import simulated_chip
from opgauge.records import Accuracy, CaseResult, Latency, Report, Score
from opgauge_runner.self_test import checks
from repositories import opgauge, strict_json

TOYCHIP = Path(__file__).parents[3] / "examples/toychip"
ACCURACY = ("identical", "wrong_values", "unwritten", "past_the_end", "crash", "device_error")


def self_test(folder, *arguments):
    done = opgauge("doctor", "--self-test", *arguments, cwd=folder)
    assert done.returncode in (0, 1), done.stderr
    report = strict_json((folder / "opgauge-self-test.json").read_text())
    assert done.returncode == (report["verdict"] == "failed")
    return done, report, {check["name"]: check["verdict"] for check in report["checks"]}


def test_every_planted_fault_is_caught_in_torch(tmp_path):
    done, report, verdicts = self_test(tmp_path, "--only", "accuracy")
    assert [verdicts[name] for name in (*ACCURACY, "clock")] == ["passed"] * 6 + ["not tried"], done.stdout
    assert "a store past the end is caught" in done.stdout
    assert [each["verdict"] for each in report["reports"]] == ["regressed"]
    assert "torch" in report["software"]


def test_a_torch_plugin_with_a_caching_allocator_passes_its_accuracy_checks(tmp_path, monkeypatch):
    shutil.copytree(TOYCHIP / "toychip", tmp_path / "packages/toychip")
    simulated_chip.announce(tmp_path / "packages", "toychip", "toychip.backend:ToychipBackend")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "packages"))
    # A new tensor holds what the last one of its shape held.
    device = tmp_path / "packages/toychip/device.py"
    caching = device.read_text().replace(
        "torch.empty(size, dtype=dtype)", "_last.get((*size, dtype), torch.empty(size, dtype=dtype)).clone()"
    )
    keeping = "    _last[(*data.shape, data.dtype)] = data\n    tensor = torch._C"
    device.write_text("_last = {}\n" + caching.replace("    tensor = torch._C", keeping))
    _, report, verdicts = self_test(tmp_path, "--device", "toychip", "--only", "accuracy")
    assert (report["framework"], report["hardware"]["accelerator"]) == ("toychip", "Toychip T1")
    assert [verdicts[name] for name in ACCURACY] == ["passed"] * 3 + ["not tried"] + ["passed"] * 2
    unwritten = [case["accuracy"]["head"] for case in report["reports"][0]["cases"] if case["op"] == "unwritten"]
    assert not any("fallback" in head for head in unwritten if head)


def test_a_third_party_s_clock_that_lies_fails_it(tmp_path, monkeypatch):
    simulated_chip.install(tmp_path / "packages", monkeypatch)
    done, _, verdicts = self_test(tmp_path, "--framework", "chip", "--device", "stopwatch")
    assert (done.returncode, verdicts["clock"], verdicts["twice_as_much"]) == (1, "failed", "passed")
    assert [verdicts[name] for name in ACCURACY] == ["passed"] * 5 + ["not tried"]


@pytest.mark.parametrize(
    ("verdict", "ratio", "passes"), [("slower", 1.1, True), ("unsure", 1.1, False), ("slower", 1.3, False)]
)
def test_a_slowdown_must_be_called_and_be_about_its_planted_size(verdict, ratio, passes):
    latency = Latency(verdict=verdict, ratio=ratio, low=ratio - 0.02, high=ratio + 0.02)
    cases = [CaseResult(id=name, op=name, dtype="float32", latency=latency) for name in checks.TIMED_CALLS]
    found = {
        check.name: check.verdict == "passed"
        for check in checks.latency_checks(Report(verdict="regressed", cases=cases))
    }
    assert found == {"same_work": False, "tenth_more": passes, "twice_as_much": False}


def test_a_fault_counts_as_caught_only_for_the_right_reason_and_if_the_next_case_is_spared():
    def case(op, shape, fault):
        head = Score(within_tolerance=not fault, fault=fault, outputs=1)
        accuracy = Accuracy(verdict="regressed" if fault else "same", head=head)
        return CaseResult(id=f"{op}/float32/{shape}/normal", op=op, dtype="float32", accuracy=accuracy)

    cases = [
        case("wrong_values", "16x67", "exception"),
        case("unwritten", "16x67", None),
        case("crash", "16x67", "crash"),
        case("crash", "1031", "crash"),
    ]
    found = checks.accuracy_checks(Report(verdict="regressed", cases=cases), ["wrong_values", "unwritten", "crash"])
    assert {check.verdict for check in found} == {"failed", "not tried"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--device", "cuda"], "go with --self-test"),
        (["--self-test", "--output", "no/such/folder.json"], "cannot write"),
        (["--self-test", "--framework", "numpy", "--device", "cuda"], "NumPy has no device 'cuda'"),
    ],
)
def test_what_cannot_be_self_tested_is_a_clear_error(tmp_path, arguments, message):
    done = opgauge("doctor", *arguments, cwd=tmp_path)
    assert (done.returncode, message in done.stderr) == (2, True)
