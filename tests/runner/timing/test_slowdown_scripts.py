import re
import subprocess
import sys

from opgauge.units import format_seconds
from opgauge_runner.progress import silent
from opgauge_runner.repro.reproduce import reproduce

SUITE = "framework: numpy\ndtypes: [float32]\nchecks: [latency]\nkernels: {log: 'kernels:log'}\n"
KERNEL = """
    import time
    import numpy as np
    def log(x):
        assert (x > 0).all()
        time.sleep({} * (not x.flags.c_contiguous))
        return np.log(x)
"""


def test_a_slowdown_s_script_times_the_case_and_says_what_to_expect(repository, tmp_path, monkeypatch):
    monkeypatch.setattr("opgauge_runner.timing.latency.profile_finding", lambda sides, slowdowns: None)
    repository.commit(KERNEL.format(0), SUITE)
    repository.commit(KERNEL.format(0.01))
    report = repository.compare(pattern="step2")
    latency = report.cases[0].latency
    (path := tmp_path / "time_it.py").write_text(script := reproduce(report, "log", None, silent))
    assert len(script) < 4000
    assert not re.search("import.*opgauge|from opgauge", script)

    def printed(revision):
        repository.git("checkout", revision)
        return subprocess.check_output([sys.executable, "-B", path], cwd=repository.path, text=True)

    on_head, on_base = printed("main"), printed("main~1")
    head, base = (float(re.findall(r"takes ([\d,.]+) µs", each)[0].replace(",", "")) for each in (on_head, on_base))
    assert base < 10_000 < head
    assert f"Expect {format_seconds(latency.base.seconds)} on the base" in on_head
    assert f"Expect {format_seconds(latency.head.seconds)} on the head" in on_base
