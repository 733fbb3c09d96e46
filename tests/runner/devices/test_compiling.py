"""A first call may compile, and a call that hangs still ends soon."""

import subprocess
import sys
import time

import pytest

from opgauge_runner.probe_client.activity import clear_abandoned_builds
from repositories import suite_of

CASES = frozenset(f"exp/float32/{rest}" for rest in ("16x67/normal", "16x67/tiny", "2x3x5x11/normal"))
KERNEL = """
    import subprocess, sys, time
    import numpy as np
    SPIN = "import time\\nend = time.monotonic() + 1.5\\nwhile time.monotonic() < end: pass"
    seen = set()
    def exp(x):
        first = x.shape not in seen
        seen.add(x.shape)
        {}
        return np.exp(x)
"""


def faults(repository, statement, settings="", cases=CASES):
    repository.commit(KERNEL.format(statement), suite_of("exp", more=f"timeout: 0.75\n{settings}"))
    return {case.id[12:]: case.accuracy.head for case in repository.run(case_ids=cases).cases}


@pytest.mark.parametrize("compiler", ["exec(SPIN)", "subprocess.run([sys.executable, '-c', SPIN])"])
def test_a_busy_first_call_outlasts_the_timeout(repository, compiler):
    scores = faults(repository, f"if first and x.ndim == 4: {compiler}")
    assert [score.fault for score in scores.values()] == [None] * 3


def test_a_first_call_may_compile_after_another_case_has_hung(repository):
    scores = faults(repository, "time.sleep(600) if x.ndim == 2 else first and exec(SPIN)")
    assert {name: score.fault for name, score in scores.items()} == {
        "16x67/normal": "timeout",
        "16x67/tiny": "timeout",
        "2x3x5x11/normal": None,
    }
    assert scores["16x67/normal"].detail == "no answer within 0.75 s"


def test_a_later_call_with_the_same_signature_gets_no_allowance(repository):
    scores = faults(repository, "while np.abs(x).max() < 0.1: pass")
    assert scores["16x67/tiny"].detail.endswith("no answer within 0.75 s")


def test_a_kernel_that_spins_for_ever_gets_the_allowance_once(repository):
    details = [score.detail for score in faults(repository, "while True: pass", "compile_timeout: 1\n").values()]
    assert ["might have been compiling" in detail for detail in details] == [True, False, False]


def test_triton_keeps_its_tuning_while_timed_but_tunes_anew_while_checked(repository, tmp_path, monkeypatch):
    monkeypatch.delenv("TRITON_CACHE_AUTOTUNING", raising=False)
    note = f"import os; first and open('{tmp_path}/' + os.getenv('TRITON_CACHE_AUTOTUNING', 'unset'), 'w').close()"
    repository.commit(KERNEL.format(note), suite_of("exp", more="latency: {shapes: [[8]]}\n"))
    repository.run(case_ids=CASES)
    assert ((tmp_path / "unset").exists(), (tmp_path / "1").exists()) == (True, False)
    repository.run(checks=("latency",))
    assert (tmp_path / "1").exists()


def test_a_build_that_was_killed_does_not_block_the_next_process(repository):
    # What torch.utils.cpp_extension.load does around a build.
    source = """
        import os, time
        import numpy as np
        def exp(x):
            lock = os.path.join(os.environ["TORCH_EXTENSIONS_DIR"], "mine", "lock")
            os.makedirs(os.path.dirname(lock), exist_ok=True)
            while os.path.exists(lock):
                time.sleep(0.1)
            held = os.open(lock, os.O_CREAT | os.O_EXCL)
            if x.ndim == 2:
                time.sleep(600)
            os.close(held)
            os.remove(lock)
            return np.exp(x)
    """
    repository.commit(source, suite_of("exp", more="timeout: 0.75\n"))
    for pattern, fault in (("/16x67/tiny", "timeout"), ("/2x3x5x11/normal", None)):
        assert repository.run(pattern=pattern).cases[0].accuracy.head.fault == fault


def test_the_lock_of_a_build_that_goes_on_is_left_alone(tmp_path):
    lock = tmp_path / "mine/lock"
    lock.parent.mkdir()
    script = f"from torch.utils.file_baton import FileBaton\nFileBaton({str(lock)!r}).try_acquire()\ninput()"
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE) as builder:
        while not lock.exists() and builder.poll() is None:
            time.sleep(0.05)
        clear_abandoned_builds(tmp_path)
        assert lock.exists()
        builder.kill()
    clear_abandoned_builds(tmp_path)
    assert not lock.exists()
