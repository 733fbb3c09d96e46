"""Real probes under a simulated clock: each kernel says how long it took."""

import os
from pathlib import Path

import pytest

from opgauge.reporting.markdown import HardwareSection, markdown
from opgauge.reporting.text import report_lines
from opgauge_runner.timing.doctor import advise
from repositories import opgauge, strict_json

SUITE = (
    "framework: numpy\ndtypes: [float32]\nchecks: [latency]\nkernels: {exp: 'kernels:exp'}\nlatency: {shapes: [[64]]}\n"
)
KERNEL = """
import os, random
import numpy as np
from opgauge_runner.probe import clocks, timed

now = 0
clocks.perf_counter_ns = timed.perf_counter_ns = lambda: now
clocks.queue_clock = lambda: lambda: 0
calls = 0

def exp(x):
    global now, calls
    calls += 1
    now += int({nanoseconds})
    {body}
"""


@pytest.fixture(autouse=True)
def no_profiling(monkeypatch):
    """A profiler reads the real clock."""
    monkeypatch.setattr("opgauge_runner.timing.latency.profile_finding", lambda sides, slowdowns: None)


def kernel(nanoseconds="1e5", body="return np.exp(x)"):
    return KERNEL.format(nanoseconds=nanoseconds, body=body)


def compared(repository, head, suite=SUITE, base=None, **job):
    repository.commit(base or kernel(), suite)
    repository.commit(head)
    measurement = repository.measure(**job)
    return measurement, measurement.report.cases[0].latency


@pytest.mark.parametrize("order", ["", "exclusive: true, "])
@pytest.mark.parametrize(("ratio", "verdict"), [(1.0, "same"), (1.1, "slower"), (0.8, "faster")])
def test_verdict_ratio_and_samples(repository, ratio, verdict, order):
    measurement, latency = compared(repository, kernel(1e5 * ratio), SUITE.replace("{shapes", "{" + order + "shapes"))
    assert latency.verdict == verdict
    assert latency.low < latency.ratio == pytest.approx(ratio)
    assert latency.head.seconds == pytest.approx(1e-4 * ratio)
    assert latency.head.bytes_per_second == pytest.approx(2 * 64 * 4 / latency.head.seconds)
    assert len(measurement.evidence["exp/float32/64/timed"]["seconds"]["base"]) == latency.processes
    assert measurement.report.verdict == ("regressed" if verdict == "slower" else "passed")


def test_a_short_call_does_not_pay_for_the_caches_that_a_far_slower_side_filled(repository, tmp_path):
    (owner := tmp_path / "cache-owner").touch()
    refill = f"""
def refill():
    with open({str(owner)!r}, "r+") as owner:
        before = owner.read()
        owner.seek(0)
        owner.write(mine := f"{{os.getpid():10}}")
    return 0 if before == mine else 7e4
"""
    _, latency = compared(repository, kernel("8e5 + refill()") + refill, base=kernel("2.5e4 + refill()") + refill)
    assert (latency.verdict, latency.base.seconds) == ("slower", pytest.approx(2.5e-5))


@pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="resident memory is read from Linux's /proc")
@pytest.mark.parametrize(("growing_calls", "verdict", "seconds"), [(25, "same", 1e-3), (10**6, "slower", 3e-3)])
def test_a_heap_s_first_growth_is_not_timed_and_a_leak_is(repository, growing_calls, verdict, seconds):
    grow = f"""
import mmap
kept = []

def grow():
    if calls > {growing_calls}:
        return 0
    kept.append(mmap.mmap(-1, 2**19))
    kept[-1][::4096] = b"1" * 128
    return 2e6
"""
    _, latency = compared(repository, kernel("1e6 + grow()") + grow, base=kernel("1e6"))
    assert (latency.verdict, latency.head.seconds) == (verdict, pytest.approx(seconds))


def test_the_base_s_threshold_holds(repository):
    repository.commit(kernel(), SUITE)
    repository.commit(kernel("1.1e5"), SUITE.replace("{shapes", "{threshold: 0.5, shapes"))
    assert repository.compare().findings[0].summary == "exp float32: 1.10× slower at 64 (110 µs, was 100 µs)"


def test_a_case_too_noisy_to_judge_is_unsure_and_its_run_an_error(repository):
    measurement, latency = compared(repository, kernel("1.03e5"))
    assert (latency.verdict, measurement.report.verdict) == ("unsure", "error")
    assert "too near the threshold" in latency.reason


def test_a_spent_budget_is_unsure(repository):
    measurement, latency = compared(repository, kernel("2e5"), budget=1e-9)
    assert (latency.verdict, measurement.report.verdict) == ("unsure", "error")
    assert "budget" in latency.reason


def test_faster_by_being_wrong_is_not_faster(repository):
    measurement, latency = compared(repository, kernel("5e4", "return 1 + x"))
    assert (latency.verdict, measurement.report.verdict) == ("unsure", "regressed")
    assert measurement.report.cases[0].accuracy.verdict == "regressed"


@pytest.mark.parametrize(
    "is_wrong", ["calls > 200", "calls == 137", "not gc.isenabled()"], ids=["once warm", "once", "only when timed"]
)
def test_a_kernel_that_is_wrong_while_it_is_timed_is_not_faster_and_does_not_pass(repository, is_wrong):
    head = "import gc" + kernel("1e3", f"return x.copy() if {is_wrong} else np.exp(x)")
    measurement, latency = compared(repository, head, base=kernel("2e3"))
    assert (latency.verdict, measurement.report.verdict) == ("unsure", "regressed")
    assert latency.reason.startswith("its output is wrong")
    assert repository.run().verdict == "failed"


def test_faster_by_being_wrong_on_other_inputs_is_not_faster(repository):
    head = kernel("5e4", "return np.exp(np.minimum(x, 10))")
    measurement, _ = compared(repository, head, SUITE.replace("[latency]", "[accuracy, latency]"))
    (latency,) = [case.latency for case in measurement.report.cases if case.latency]
    assert (latency.verdict, measurement.report.verdict) == ("unsure", "regressed")
    assert latency.reason.startswith("its output is wrong on other inputs")


def test_outputs_that_vary_harmlessly_or_as_the_base_s_do_pass(repository):
    varying = kernel("1e3", "return np.nextafter(np.exp(x), np.float32(calls % 3))")
    assert compared(repository, varying, base=kernel("1e3"))[0].report.verdict == "passed"
    wrong = kernel("1e3", "return x.copy() if calls == 137 else np.exp(x)")
    assert compared(repository, wrong + "# edited", base=wrong)[0].report.verdict == "passed"


def test_a_slower_first_call_regresses(repository):
    measurement, latency = compared(repository, kernel("1e5 if calls > 1 else 5e8"))
    assert (latency.verdict, latency.first_call.verdict) == ("same", "regressed")
    assert "the first call takes 500 ms" in measurement.report.findings[0].summary


@pytest.mark.skipif(not Path("/proc/self/clear_refs").exists(), reason="peak memory is read from Linux's /proc")
def test_more_peak_memory_regresses(repository):
    measurement, latency = compared(repository, kernel(body="np.ones(10**6); return np.exp(x)"))
    assert latency.peak_memory.head == pytest.approx(8e6, rel=0.15)
    assert "peak memory" in measurement.report.findings[0].summary


def test_an_in_place_kernel_gets_fresh_inputs(repository):
    # On its own output exp soon overflows, which this one would take long over.
    in_place = kernel("1e5 if np.isfinite(x).all() else 1e7", "np.exp(x, out=x)")
    suite = SUITE.replace("'kernels:exp'", "{call: 'kernels:exp', forms: [inplace]}")
    _, latency = compared(repository, in_place, suite, base=in_place)
    assert latency.head.seconds == pytest.approx(1e-4)
    assert latency.head.details["inputs"] == "restored before each call"


@pytest.mark.parametrize("order", ["", "exclusive: true, "])
def test_a_kernel_that_crashes_only_when_timed_is_not_passed(repository, order):
    crashing = kernel(body="return np.exp(x) if calls < 30 else os.abort()")
    measurement, latency = compared(repository, crashing, SUITE.replace("{shapes", "{" + order + "shapes"))
    assert "the head failed when timed: killed by SIGABRT" in latency.reason
    assert measurement.report.verdict == "regressed"


def test_a_base_that_crashes_when_timed_is_named_and_hides_no_fault_of_the_head(repository):
    crashing = kernel(body="return np.exp(x) if calls < 30 else os.abort()")
    wrong = kernel(body="return np.exp(x) if calls < 30 else x.copy()")
    measurement, latency = compared(repository, wrong, base=crashing)
    assert "the base failed when timed" in latency.reason
    assert measurement.report.exit_status == 1


def test_torch_is_timed_forward_and_backward_eager_and_compiled(repository):
    suite = "framework: torch\nops: [tanh]\nmodes: [eager, compiled]\nlatency: {shapes: [[64]], gradients: true}\n"
    repository.commit(suite=suite)
    report = repository.run(checks=("latency",))
    assert {case.id.removeprefix("tanh/float32/64/"): case.latency.verdict for case in report.cases} == dict.fromkeys(
        ["timed", "timed/compiled", "timed/grad0", "timed/grad0/compiled"], "measured"
    )
    assert report.head.software["torch"]
    assert report.hardware.cores == os.cpu_count()


def test_the_doctor_measures_and_reports():
    diagnosis = strict_json(opgauge("doctor", "--json").stdout)
    assert len(diagnosis["kernels"]) == 6
    assert diagnosis["resolution"] == max(kernel["resolution"] for kernel in diagnosis["kernels"]) > 0


def test_the_doctor_s_advice_follows_from_what_it_finds(tmp_path):
    (tmp_path / "cpu0/cpufreq").mkdir(parents=True)
    (tmp_path / "cpu0/cpufreq/scaling_governor").write_text("powersave\n")
    advice = " ".join(advise(busy=0.5, stolen=0, resolution=0.064, cpu=tmp_path))
    assert all(words in advice for words in ("50%", "'powersave'", "latency.threshold to 0.07"))
    assert "hypervisor" not in advice


@pytest.mark.skipif(not Path("/proc/self/clear_refs").exists(), reason="peak memory is read from Linux's /proc")
def test_changed_costs_are_shown_beside_a_slowdown_and_when_they_improve(repository):
    costly = kernel("2e5 if calls > 1 else 5e8", "np.ones(10**6); return np.exp(x)")
    worse = compared(repository, costly)[0].report
    better = repository.compare(base="HEAD", head="HEAD~1")
    for report, phrases in (
        (worse, ["2.00× slower", "the first call takes 500 ms (was 100 µs)", "peak memory is "]),
        (better, ["Improved: exp/float32/64/timed: the first call takes 100 µs (was 500 ms)", ": peak memory is"]),
    ):
        terminal = "\n".join(line.text for line in report_lines(report))
        comment = markdown([HardwareSection.of(report, {})], "title", most_bytes=60_000)
        assert all(phrase in text for phrase in phrases for text in (terminal, comment))
