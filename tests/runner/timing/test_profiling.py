"""Real slowdowns, so large that no noise hides them, under the real profilers."""

import base64
import json
import re

import pytest

from opgauge.reporting.markdown import HardwareSection, markdown
from opgauge.reporting.text import report_lines
from opgauge_dashboards.report_file import report_html
from opgauge_runner.timing import profiling, stack_sampler
from repositories import Repository

SUITE = """
framework: {}
dtypes: [float32]
checks: [latency]
kernels: {{abs: 'kernels:k'}}
latency: {{shapes: [[64, 256]]}}
"""
PLAIN = "def k(x):\n    return abs(x)\n"
HELPER = """
def look_up_config():
    return max(str(number) for number in range(10_000))

def k(x):
    return look_up_config() and abs(x)
"""


@pytest.fixture(autouse=True, scope="module")
def patience():
    """The limit is for the user's sake; here it would only make a busy machine fail a test."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(profiling, "SECONDS_FOR_EACH_FINDING", 60)
        patch.setattr(profiling, "_SAMPLED_SECONDS", 0.2)
        yield


def slowed(repository, head, framework="numpy"):
    repository.commit(PLAIN, SUITE.format(framework))
    repository.commit(head)
    measurement = repository.measure()
    (case,) = measurement.report.cases
    assert (measurement.report.verdict, case.latency.verdict) == ("regressed", "slower")
    return measurement, case.latency


@pytest.fixture(scope="module")
def copying(tmp_path_factory):
    head = "def k(x):\n    return abs(x.t().contiguous().t().contiguous().t().contiguous().t())\n"
    return slowed(Repository(tmp_path_factory.mktemp("copying") / "library"), head, "torch")


def test_a_new_copy_is_named_with_its_calls_in_the_terminal_and_the_comment(copying):
    measurement, latency = copying
    first, report = latency.causes[0], measurement.report
    assert (first.name, first.base_calls, first.head_calls) == ("aten::copy_", 0, 3)
    assert first.head_seconds <= latency.head.seconds
    line = r"Cause: `?aten::copy_ \+[\d.]+ [µm]s, 3 calls \(was 0\)"
    assert any(re.search(line, each.text) for each in report_lines(report))
    assert re.search(line, markdown([HardwareSection.of(report, {})], "title", most_bytes=60_000))


def test_the_html_report_has_the_table_the_graph_and_both_profiles(copying):
    measurement, latency = copying
    page = report_html(measurement.report, measurement.evidence, {})
    assert "<td><code>aten::copy_</code></td>" in page
    assert re.search(r'<span class="grew" title="aten::copy_', page)
    base, head = (
        json.loads(base64.b64decode(each)) for each in re.findall(r'data:application/json;base64,([^"]*)', page)
    )
    names = [{frame["name"] for frame in each["shared"]["frames"]} for each in (base, head)]
    assert "aten::copy_" in names[1] - names[0]
    assert 0 < sum(head["profiles"][0]["weights"]) <= latency.head.seconds * 1e6


@pytest.mark.skipif(not stack_sampler.program(), reason="py-spy is not installed")
def test_a_slow_python_helper_is_named(repository):
    measurement, latency = slowed(repository, HELPER)
    first = latency.causes[0]
    assert (first.name, first.head_calls) == ("look_up_config (kernels.py)", None), latency.reason
    assert first.head_seconds == pytest.approx(latency.head.seconds, rel=0.3)
    assert [each["kind"] for each in measurement.evidence["abs/float32/64x256/timed"]["profiles"]] == ["samples"]


def test_a_profiler_that_cannot_attach_costs_only_the_explanation(repository, tmp_path, monkeypatch):
    (refusing := tmp_path / "py-spy").write_text("#!/bin/sh\necho 'Permission Denied' >&2\nexit 1\n")
    refusing.chmod(0o755)
    monkeypatch.setattr(stack_sampler, "program", lambda: str(refusing))
    _, latency = slowed(repository, HELPER)
    assert latency.causes == []
    assert latency.reason.endswith("its cause is unknown: py-spy could not attach: Permission Denied")


def recording(*stacks):
    frames = list(dict.fromkeys(frame for stack in stacks for frame in stack))
    samples = [[frames.index(frame) for frame in stack] for stack in stacks]
    return {"shared": {"frames": [{"name": n, "file": f} for n, f in frames]}, "profiles": [{"samples": samples}]}


def marked(turn, *frames):
    return [("main", "x.py"), (f"opgauge_sampled_0_{turn}", "<string>"), ("<lambda>", "<string>"), *frames]


def test_native_names_are_the_same_on_both_sides():
    own = ("ns::(anonymous namespace)::sum<float, at::V<8> >.isra.0", "pkg/_ext.cpython-311-x86_64-linux-gnu.so")
    stacks = [marked(1, own, (address, "libblas-1a2b3c4d.so")) for address in ("0x7f01", "0x7f99")]
    found = stack_sampler.read_stacks(recording(*stacks, [("main", "x.py")]), {"0": 1e-4})
    assert found == {"0": {("ns::sum (_ext.so)", "unnamed code (libblas.so)"): 2}}


@pytest.mark.parametrize(("seconds", "count"), [(1e-4, 2), (1.0, 31)])
def test_a_call_that_waits_for_a_core_is_not_counted_again_and_again(seconds, count):
    stacks = [*[marked(1, ("k", "k.py"))] * 30, marked(2, ("k", "k.py"))]
    assert stack_sampler.read_stacks(recording(*stacks), {"0": seconds}) == {"0": {("k (k.py)",): count}}
