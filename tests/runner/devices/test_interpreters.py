"""Real GPU kernels, with the slips that people make in them, in Triton's and Pallas's interpreters."""

import importlib.util
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from opgauge.errors import OpgaugeError
from opgauge_runner.progress import silent
from opgauge_runner.repro.reproduce import reproduce
from repositories import Repository, with_verdict

EXAMPLES = Path(__file__).parents[3] / "examples"
HISTORY = runpy.run_path(str(EXAMPLES / "triton_kernels/history.py"))
CHANGES = [*HISTORY["SLIPS"], *HISTORY["HARMLESS"]]
needs_triton = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="Triton is not installed")
# The interpreter takes milliseconds for each row, so each change gets few of its op's generated cases.
CASES = {
    "softmax_padding": "float32/67/normal",
    "softmax_store_mask": "float32/67/normal",
    "softmax_stride": "float32/3x4x32/normal/fused",
    "norm_half_sum": "float16/16x4099,4099/large",
    "norm_upstream_stride": "float32/2x3x8,8/normal/upstream-step2/grad0+1",
    "attention_key_mask": "float32/2x2x33x16/normal",
    "attention_stride": "float32/2x2x33x16/normal/step2",
    "attention_half_sums": "float32/2x2x33x16/normal",
    "softmax_reciprocal": "float32/16x4099/normal",
    "norm_order": "float32/16x4099,4099/normal",
    "attention_order": "float32/2x2x33x16/normal/causal=True",
}
TUNED = """
    import torch, triton, triton.language as tl

    @triton.autotune([triton.Config({"BLOCK": size}) for size in (3, 128, 256)], key=["n"], RESET)
    @triton.jit
    def _add(x, y, n, BLOCK: tl.constexpr):
        tl.static_assert(BLOCK != 3)
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.atomic_add(y + at, tl.load(x + at, at < n), at < n)

    def positive(x):
        x = x.contiguous()
        y = torch.zeros_like(x)
        _add[lambda given: (triton.cdiv(x.numel(), given["BLOCK"]),)](x, y, x.numel())
        return y
"""


@pytest.fixture(scope="module")
def interpreted():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRITON_INTERPRET", "1")
        yield


@pytest.fixture(scope="module")
def changed(tmp_path_factory, interpreted):
    """One comparison, in which each change of the history has a copy of its kernel to itself."""
    repository = Repository(tmp_path_factory.mktemp("triton") / "kernels")
    suite = yaml.safe_load((EXAMPLES / "triton_kernels/opgauge.yaml").read_text())
    suite["kernels"] = {each.tag: {"call": f"{each.tag}:{each.op}", "op": each.op} for each in CHANGES}
    suite["kernels"]["tuned"] = {"call": "tuned:positive", "op": "positive"}
    sound = {f"{each.tag}.py": (EXAMPLES / f"triton_kernels/{each.op}.py").read_text() for each in CHANGES}
    repository.commit(
        suite=yaml.safe_dump(suite), files=sound | {"tuned.py": TUNED.replace("RESET", 'reset_to_zero=["y"]')}
    )
    slipped = {f"{each.tag}.py": each.source() for each in CHANGES}
    repository.commit(files=slipped | {"tuned.py": TUNED.replace("RESET", "")})
    cases = {f"{tag}/{rest}" for tag, rest in CASES.items()}
    more = {
        "tuned/float32/16x67/normal",
        "norm_order/bfloat16/256x67,67/normal",
        "norm_order/float32/200x256,256/timed",
    }
    return repository.compare(case_ids=frozenset(cases | more))


@needs_triton
@pytest.mark.parametrize("change", CHANGES, ids=lambda change: change.tag)
def test_each_slip_is_found_and_no_harmless_rewrite(changed, change):
    (accuracy,) = (case.accuracy for case in changed.cases if case.id == f"{change.tag}/{CASES[change.tag]}")
    assert accuracy.base.within_tolerance
    assert accuracy.verdict == ("regressed" if change in HISTORY["SLIPS"] else "same")


@needs_triton
def test_an_autotuned_kernel_that_lacks_reset_to_zero_is_found(changed):
    (accuracy,) = (case.accuracy for case in changed.cases if case.op == "tuned")
    assert (accuracy.base.within_tolerance, accuracy.verdict) == (True, "regressed")


@needs_triton
def test_the_report_says_what_the_interpreter_cannot_show(changed):
    assert (changed.device, changed.head.software["triton"].endswith("interpreted")) == ("cpu", True)
    assert not any(case.latency or "timed" in case.id for case in changed.cases)
    assert "Triton's interpreter" in changed.notes[0]
    reason = next(each.reason for each in changed.coverage if each.op == "norm_order")
    assert "bfloat16 is unreliable in Triton's interpreter" in reason
    assert "never timed" in reason


@needs_triton
def test_a_reproducer_turns_the_interpreter_on_by_itself(changed, tmp_path, monkeypatch):
    (tmp_path / "script.py").write_text(reproduce(changed, "softmax_padding", None, silent))
    monkeypatch.delenv("TRITON_INTERPRET")
    done = subprocess.run(
        [sys.executable, tmp_path / "script.py"], cwd=changed.repository, capture_output=True, text=True
    )
    assert (done.returncode, "expected" in done.stderr) == (1, True), done.stderr


@needs_triton
def test_the_softmax_example_runs_as_it_is_and_cannot_be_timed(repository, interpreted):
    shutil.copytree(EXAMPLES / "triton_softmax", repository.path, dirs_exist_ok=True)
    report = repository.run(pattern="/67/normal")
    assert (report.verdict, {case.dtype for case in with_verdict(report, "passed")}) == (
        "passed",
        {"float32", "float16"},
    )
    with pytest.raises(OpgaugeError, match="whose times say nothing"):
        repository.run(checks=("latency",))


@needs_triton
def test_libdevice_float_arguments_and_loop_counters_work_as_on_a_gpu(repository, interpreted):
    source = """
        import torch, triton, triton.language as tl
        from triton.language.extra.libdevice import pow, rsqrt, tanh

        @triton.jit
        def kernel(x, y, count, scale, BLOCK: tl.constexpr):
            at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
            values = tl.load(x + at, at < count) * rsqrt(scale.to(tl.float32))
            for power in range(2, 3):
                tl.store(y + at, pow(tanh(values), power.to(tl.float32)), at < count)

        def squash(x):
            y = torch.empty_like(x)
            kernel[(triton.cdiv(x.numel(), 512),)](x, y, x.numel(), SCALE, BLOCK=512)
            return y

        def plain(x):
            return (x / 2).tanh() ** 2
    """
    entry = {"call": "kernels:squash", "baseline": "kernels:plain", "shapes": [[[16, 67]]], "layouts": False}
    suite = {"framework": "torch", "dtypes": ["float32"], "gradients": False, "kernels": {"squash": entry}}
    repository.commit(source.replace("SCALE", "4.0"), yaml.safe_dump(suite))
    repository.commit(source.replace("SCALE", "4.1"))
    report = repository.compare(pattern="16x67/positive")
    (accuracy,) = (case.accuracy for case in report.cases)
    assert (accuracy.base.max_error < 4, accuracy.verdict) == (True, "regressed")
    assert "supply_libdevice()" in reproduce(report, "squash", None, silent)  # which has tried it on both revisions


REPLAYED = """
import torch, triton, triton.language as tl
from opgauge_runner.probe.backends.triton_replay import replay_operations

@triton.jit
def kernel(x, y, count, SCALE: tl.constexpr):
    at = tl.program_id(0) * 16 + tl.arange(0, 16)
    one = tl.load(x + at, at < count, other=2)
    other = tl.where(at % 3 == 0, one, -one * 3).to(tl.float16).to(one.dtype)
    table = (one - one)[:, None] + (one - other)[:, None] * (other - one)[None, :]
    tl.store(y + at, tl.where(at % 2 == 0, tl.sum(tl.dot(table, table), 1), other * SCALE), at < count)

def results():
    for dtype, scale in ((torch.float32, 0.5), (torch.float32, 2), (torch.float16, 0.5)):
        x, y = torch.linspace(-0.3, 0.3, 50, dtype=dtype), torch.ones(64, dtype=dtype)
        kernel[(4,)](x, y, 50, scale)
        yield y.numpy().tobytes()

plain = list(results())
replay_operations()
assert len(set(plain)) == 3 and list(results()) == plain
"""


@needs_triton
def test_replayed_operations_give_the_bits_of_the_plain_interpreter(interpreted, tmp_path):
    (tmp_path / "replayed.py").write_text(REPLAYED)
    subprocess.run([sys.executable, tmp_path / "replayed.py"], check=True)


def test_the_history_is_a_repository_with_a_tag_for_each_change(tmp_path):
    HISTORY["build"](tmp_path / "history")
    tags = subprocess.run(["git", "tag"], cwd=tmp_path / "history", capture_output=True, text=True).stdout.split()
    assert tags == sorted(CASES)


def test_slips_in_a_pallas_kernel_are_found(repository):
    source = (EXAMPLES / "pallas_rms_norm/kernels.py").read_text()
    changes = {
        "mask": ("jnp.where(inside, x * x, 0)", "x * x"),
        "block": ("pl.cdiv(len(rows), ROWS)", "len(rows) // ROWS"),
        "half": ("x * x, 0)", "(x * x).astype(jnp.bfloat16), 0)"),
        "harmless": ("x * jax.lax.rsqrt(", "x / jnp.sqrt("),
    }
    suite = yaml.safe_load((EXAMPLES / "pallas_rms_norm/opgauge.yaml").read_text())
    suite["kernels"] = {name: {"call": f"{name}:rms_norm", "op": "rms_norm"} for name in changes}
    repository.commit(suite=yaml.safe_dump(suite), files={f"{name}.py": source for name in changes})
    repository.commit(files={f"{name}.py": source.replace(*change) for name, change in changes.items()})
    report = repository.compare(case_ids=frozenset(f"{name}/float32/3x5x33,33/normal" for name in changes))
    assert all(case.accuracy.base.within_tolerance for case in report.cases)
    assert {case.op for case in with_verdict(report, "regressed")} == {"mask", "block", "half"}
    assert "Pallas's interpreter" in report.notes[0]


FOR_A_GPU = """
    import os, time, torch, triton, triton.language as tl

    with open(os.environ["IMPORTS"], "a") as log:
        log.write("once ")
    time.sleep(0.6)
    assert torch.cuda.is_available() and torch.cuda.get_device_capability() >= (8, 0)
    DEVICE = triton.runtime.driver.active.get_active_torch_device()
    PROGRAMS = torch.cuda.get_device_properties(0).multi_processor_count

    @triton.jit
    def _scale(x, y, factor, count):
        for at in range(tl.program_id(0) * 64, count, tl.num_programs(0) * 64):
            at += tl.arange(0, 64)
            tl.store(y + at, tl.load(x + at, at < count) * tl.load(factor), at < count)

    class Triple(torch.autograd.Function):
        def forward(ctx, x):
            assert x.is_cuda and x.device == DEVICE
            y = torch.empty(x.shape, device="cuda")
            with torch.cuda.device(x.device):
                _scale[(PROGRAMS,)](x.contiguous(), y, torch.tensor([FACTOR]).cuda(), x.numel())
            torch.cuda.synchronize()
            return y

        def backward(ctx, upstream):
            return upstream * torch.full((), 3, device="cuda:0").to("cuda")
"""


@needs_triton
def test_code_that_insists_on_a_gpu_runs_and_is_imported_once_for_each_revision(repository, interpreted, tmp_path):
    entry = {"call": "kernels:Triple.apply", "baseline": "plain:triple", "shapes": [[[5, 67]]], "search": False}
    suite = {"framework": "torch", "device": "cuda", "dtypes": ["float32"], "kernels": {"triple": entry}}
    suite["variables"] = {"IMPORTS": str(tmp_path / "imports")}
    plain = {"plain.py": "import torch\ndef triple(x): return x * torch.tensor(3, device='cuda')"}
    repository.commit(FOR_A_GPU.replace("FACTOR", "3.0"), yaml.safe_dump(suite), plain)
    repository.commit(FOR_A_GPU.replace("FACTOR", "3.1"))
    report = repository.compare(pattern="/5x67/normal")
    assert report.coverage[0].gradients
    assert all(case.accuracy.base.within_tolerance for case in report.cases)
    assert (report.verdict, (tmp_path / "imports").read_text()) == ("regressed", "once once ")
    assert report.notes[0].startswith("No GPU ran")
    assert "stand_in_for_a_gpu()" in reproduce(report, "triple", None, silent)


@pytest.mark.parametrize(("line", "error"), [("import absent", "No module named 'absent'"), ("x = (", "SyntaxError")])
def test_an_import_error_gives_its_file_and_line(repository, line, error):
    repository.write("import inner", "framework: numpy\nkernels: {exp: 'kernels:exp'}", {"inner.py": f"pass\n{line}\n"})
    with pytest.raises(OpgaugeError, match=rf"{error}.*, at inner\.py:2"):
        repository.run()
