"""Kernels that are right on the plain call, and wrong in another configuration, batch or compiler's hands."""

import os
import subprocess
import sys

import pytest

from opgauge_runner.check import check
from opgauge_runner.progress import silent
from opgauge_runner.repro.reproduce import reproduce

TUNED = """
    import torch, triton, triton.language as tl

    CONFIGS = [triton.Config({{"BLOCK": b, "PARTS": p}}) for b in (16, 32, 64, 128, 256, 512) for p in (1, 2, 3, 4)]
    keep = lambda configs, named, **keywords: [each for each in configs if each.kwargs["BLOCK"] < 512]

    @triton.autotune(CONFIGS, key=[], prune_configs_by={{"early_config_prune": keep}})
    @triton.jit
    def doubling(x, out, n, BLOCK: tl.constexpr, PARTS: tl.constexpr):
        tl.static_assert(BLOCK * PARTS != 768)
        for part in range(PARTS):
            at = (tl.program_id(0) * PARTS + part) * BLOCK + tl.arange(0, BLOCK)
            tl.store(out + at, 2 * tl.load(x + at, at < n), at < n)

    def double(x):
        x = x.contiguous()
        out, n = torch.empty_like(x), x.numel()
        tiles = lambda size: n // size if {slip} and n > size else triton.cdiv(n, size)
        doubling[lambda meta: (tiles(meta["BLOCK"] * meta["PARTS"]),)](x, out, n)
        return out

    def plain(x):
        return x + x
"""
ROW_SUMS = """
    import itertools
    import numpy as np
    turns = itertools.count()
    def plain(x, w): return (x * w).sum(-1)
    def in_parts(x, w, parts): return sum(each.sum(-1) for each in np.array_split(x * w, parts, -1))
    def steady(x, w): return in_parts(x, w, 4)
    def split(x, w): return in_parts(x, w, 4 if len(x) < 32 else 3)
    def racing(x, w): return in_parts(x, w, 3 + next(turns) % 2)
    def scaled(x, w): return in_parts(x / (top := abs(x).max() + 1), w, 4) * top
"""
REGISTERED = """
    import torch

    def register(name, fake, mutates=("total",)):
        @torch.library.custom_op(f"mine::{name}", mutates_args=mutates)
        def op(x: torch.Tensor, total: torch.Tensor) -> torch.Tensor:
            return plain(x, total)
        if fake:
            op.register_fake(fake)
        return op

    def plain(x, total):
        total += x
        return x * 2

    right = register("right", lambda x, total: torch.empty_like(x))
    no_fake = register("no_fake", None)
    fake_dtype = register("fake_dtype", lambda x, total: torch.empty_like(x, dtype=torch.float16))
    undeclared = register("undeclared", lambda x, total: torch.empty_like(x), ())

    library = torch.library.Library("mine", "FRAGMENT")
    library.define("on_cpu_key(Tensor x) -> Tensor")
    library.impl("on_cpu_key", torch.sin, "CPU")
    library.impl("on_cpu_key", torch.empty_like, "Meta")
    def on_cpu_key(x): return torch.ops.mine.on_cpu_key(x)
"""
CACHED = """
    import numpy as np
    def plain(cache, lengths): return np.stack([row[:length].sum(0) for row, length in zip(cache, lengths)])
    def is_used(cache, lengths): return (np.arange(cache.shape[1]) < lengths[:, None])[..., None]
    def selecting(cache, lengths): return np.where(is_used(cache, lengths), cache, 0).sum(1)
    def multiplying(cache, lengths): return (is_used(cache, lengths) * cache).sum(1)
    def calls():
        yield (np.random.randn(3, 10, 8).astype("float32"), np.array([4, 9, 2])), {}
"""


def suite(framework, *names, more="", **entry):
    keys = "".join(f", {key}: {value}" for key, value in {"baseline": "kernels:plain", **entry}.items())
    kernels = "".join(f"  {name}: {{call: kernels:{name}{keys}}}\n" for name in names)
    return f"framework: {framework}\ndtypes: [float32]\nchecks: [accuracy]\n{more}kernels:\n{kernels}"


def summaries(report):
    assert report.verdict != "error", report.reason
    return {finding.op: finding.summary for finding in report.findings}


def reproducer(repository, report, name):
    """Which `reproduce` has proven to fail."""
    return reproduce(report, name, str(repository.path), silent)


def test_one_bad_configuration_of_24_is_named_and_pinned(repository, monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    text = suite("torch", "double", shapes=[[[192]]], input_classes=["normal"], gradients=False, search="1s")
    repository.commit(TUNED.format(slip=False), text)
    report = repository.run()
    assert not summaries(report)
    assert "19 autotune configurations of double ran, each by itself." in report.notes
    for left_out in ("4 of its 24 autotune configurations did not run: the kernel's own pruning", "1 of its 24"):
        assert left_out in report.coverage[0].reason
    repository.commit(TUNED.format(slip="size == 48"))
    report = repository.compare()
    assert "in the configuration BLOCK=16, PARTS=3" in summaries(report)["double"]
    assert report.findings[0].depends_on == "wrong in 1 of the 24 configurations of doubling"
    assert "pinned('doubling+BLOCK=16+PARTS=3'" in reproducer(repository, report, "double")


def test_an_unchanged_kernel_gets_the_configuration_that_the_other_side_chose(tmp_path):
    pytest.importorskip("triton")
    script = """{}
import sys, triton, triton.language as tl
from opgauge_runner.probe.backends.triton_tuning import share_choices
times = iter(map(float, sys.argv[1]))
bench = lambda *_, **__: [next(times)]
@triton.autotune([triton.Config({{"BLOCK": each}}) for each in (16, 32)], ["n"], do_bench=bench)
@triton.jit
def kernel(n, BLOCK: tl.constexpr):
    {}
share_choices(".")
kernel.fn.run = lambda n, BLOCK, **rest: print(BLOCK)  # in place of the GPU
kernel[1,](7)
"""
    chosen = []
    for above, body, times in (("", "pass", "21"), ("# moved down\n", "pass", "12"), ("", "n += 1", "12")):
        (tmp_path / "side.py").write_text(script.format(above, body))
        variables = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
        done = subprocess.run([sys.executable, "side.py", times], cwd=tmp_path, env=variables, capture_output=True)
        chosen.append(int(done.stdout or done.stderr))
    assert chosen == [32, 32, 16]


def test_invariants_that_a_suite_states_are_held(repository):
    names = ("steady", "split", "racing", "scaled")
    settings = {"shapes": [[[8, 600], [600]]], "input_classes": ["normal"], "invariants": "[deterministic, batch]"}
    repository.commit(ROW_SUMS, suite("numpy", *names, more="search: false\n", **settings))
    report = repository.run()
    found = summaries(report)
    assert found.keys() == {"split", "racing", "scaled"}
    assert "gives a row other bits in another batch" in found["split"]
    reasons = " ".join(f"{case.op} {case.accuracy.reason}" for case in report.cases)
    assert "a row of out has other bits in a batch of 65 than in its batch of 8" in reasons
    assert "racing it gives other bits on another call" in reasons
    assert "other_batches(8" in reproducer(repository, report, "split")
    racing = next(case.id for case in report.cases if case.op == "racing" and "deterministic" in case.id)
    assert "on another call" in reproducer(repository, report, racing)
    files = [f"{repository.path}/kernels.py:{name}" for name in ("split", "plain")]
    checked = check(*files, shapes=[[[8, 600], [600]]], invariants=["batch"], only="accuracy", search=0)
    assert "other bits in another batch" in checked.findings[0].summary


def test_without_the_key_a_comparison_says_which_invariant_was_lost(repository):
    text = suite(
        "numpy", "first", "second", "third", shapes=[[[8, 600], [600]]], input_classes=["normal"], search=False
    )
    repository.commit(ROW_SUMS + "    first, second, third = plain, plain, plain\n", text.replace(":plain", ":steady"))
    repository.commit(ROW_SUMS + "    first, second, third = split, racing, lambda x, w: in_parts(x, w, 2)\n")
    report = repository.compare()
    lost = [note.partition(":")[0] for note in report.notes if " is no longer " in note]
    assert report.verdict == "passed"
    assert lost[:2] == ["first is no longer batch-invariant", "second is no longer deterministic"]
    assert not any("third" in each for each in lost)


def test_an_op_whose_rows_depend_on_each_other_is_not_held_to_a_batch(repository):
    source = "def plain(x): return x - x.mean(0)\ndef centred(x): return x - x.sum(0) / len(x)"
    repository.commit(source, suite("numpy", "centred", shapes=[[[8, 8]]], invariants="batch", search=False))
    report = repository.run(pattern="invariant")
    assert "no leading axis of rows that are independent" in report.cases[0].accuracy.reason


def test_a_registered_op_is_held_to_its_schema_fake_kernel_and_autograd_key(repository):
    names = ("right", "no_fake", "fake_dtype", "undeclared")
    text = suite(
        "torch", *names, more="search: false\n", shapes=[[[4, 8]] * 2], input_classes=["normal"], gradients=False
    )
    text += "  on_cpu_key: {call: kernels:on_cpu_key, op: sin, shapes: [[[4, 8]]], input_classes: [normal]}\n"
    repository.commit(REGISTERED, text)
    report = repository.run()
    checked = {case.op: case.accuracy for case in report.cases if "opcheck" in case.id}
    assert {name: checked[name].head.damage for name in summaries(report)} == {
        "fake_dtype": "fake_kernel",
        "undeclared": "schema",
        "on_cpu_key": "autograd_key",
    }
    assert (checked["right"].verdict, "has no fake kernel" in checked["no_fake"].reason) == ("passed", True)
    assert "torch.library.opcheck" in reproducer(repository, report, "fake_dtype")


@pytest.mark.parametrize("search", ["true", "false"])
def test_nan_in_a_cache_s_unused_slots_must_not_reach_a_result(repository, search):
    repository.commit(CACHED, suite("numpy", "selecting", "multiplying", examples="kernels:calls", search=search))
    report = repository.run()
    assert summaries(report).keys() == {"multiplying"}
    assert any("/unread" in each for each in report.findings[0].cases)
