"""A seeded sample of the benchmark's faults and rewrites."""

import random
from pathlib import Path

from opgauge_runner.job import Job, measure


def test_each_sampled_fault_is_found_and_no_rewrite(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    from corpus import FAULTS, REWRITES
    from faults_and_rewrites import build_repository

    rng = random.Random(0)
    faults, rewrites = (rng.sample([e for e in each if not e.settings.get("huge")], 5) for each in (FAULTS, REWRITES))
    build_repository(tmp_path, faults + rewrites)
    report = measure(Job("head", "base", str(tmp_path))).report
    assert {finding.op for finding in report.findings} == {each.name for each in faults}
