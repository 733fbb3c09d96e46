"""Definitions and workloads in FlashInfer's trace format."""

import json

import pytest
import torch
from safetensors.torch import save_file

from opgauge.errors import OpgaugeError
from opgauge_runner.check import check
from repositories import opgauge


def tensor(dtype, *shape, **more):
    return {"shape": list(shape) or None, "dtype": dtype, **more}


POOLING = {
    "name": "pool",
    "axes": {"width": {"type": "const", "value": 8}}
    | {name: {"type": "var"} for name in ("batch_size", "num_pages", "len_indptr", "num_kv_indices")},
    "constraints": ["len_indptr == batch_size + 1", "num_kv_indices == kv_indptr[-1].item()"],
    "inputs": {
        "q": tensor("bfloat16", "batch_size", "width"),
        "cache": tensor("float8_e4m3fn", "num_pages", "width"),
        "packed": tensor("float4_e2m1", "width"),
        "kv_indptr": tensor("int32", "len_indptr"),
        "kv_indices": tensor("int32", "num_kv_indices"),
        "sm_scale": tensor("float32"),
    },
    "outputs": {"output": tensor("bfloat16", "batch_size", "width")},
    "reference": """import torch
def run(q, cache, packed, kv_indptr, kv_indices, sm_scale):
    ends = kv_indptr.tolist()
    sums = [cache.float()[kv_indices[a:b].long()].sum(0) for a, b in zip(ends, ends[1:])]
    return (q.float() * torch.stack(sums) * sm_scale * (packed.view(torch.uint8) & 15)).to(q.dtype)
""",
}
SHIFTING = {
    "name": "shift",
    "axes": {"rows": {"type": "var"}, "width": {"type": "const", "value": 8}},
    "inputs": {
        "hidden": tensor("float32", "rows", "width"),
        "by": tensor("unknown", "width", optional=True),
        "negate": tensor("int32", optional=True),
    },
    "outputs": {"output": tensor("float32", "rows", "width", param="input")},
    "reference": "def _shift_reference(x, by, negate=False, **_unused):\n    return x - by if negate else x + by\n",
    "init": """import torch
def _shift_init(*, rows, width=4, device="cuda", seed=0):
    return {"plan": {"shifted_by": torch.randn(width, device=device)}, "run": {"input": torch.randn(rows, width)}}
""",
}
SOLUTIONS = (
    POOLING["reference"]
    + """
def into(q, cache, packed, offsets, pages, scale, out):
    if packed.dtype == torch.float4_e2m1fn_x2 and offsets.dtype == torch.int32 and q.shape[1:] == (8,):
        out.copy_(run(q, cache, packed, offsets, pages, scale))
def in_place(hidden, by, negate=False):
    hidden += -by if negate else by
def few_rows(hidden, by, negate=False):
    hidden[:16] += -by if negate else by
def never_negates(hidden, by, negate=False):
    return hidden + by
"""
)


def workload(**inputs):
    axes = {"batch_size": 2, "num_pages": 5, "len_indptr": 3, "num_kv_indices": 3}
    stored = {"type": "safetensors", "path": "./blob/a.safetensors"}
    usual = {name: {**stored, "tensor_key": name} for name in ("kv_indptr", "kv_indices")}
    usual |= {"q": {"type": "random"}, "sm_scale": {"type": "scalar", "value": 0.125}}
    return json.dumps({"definition": "pool", "workload": {"uuid": "1", "axes": axes, "inputs": usual | inputs}})


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    for name in ("blob", "workloads"):
        (tmp_path / name).mkdir()
    arrays = {"kv_indptr": [0, 1, 3], "kv_indices": [4, 0, 2]}
    save_file({name: torch.tensor(each).int() for name, each in arrays.items()}, tmp_path / "blob/a.safetensors")
    (tmp_path / "blob/pointer").write_text("version https://git-lfs.github.com/spec/v1\n")
    files = {"pool.json": json.dumps(POOLING), "shift.json": json.dumps(SHIFTING), "solution.py": SOLUTIONS}
    for name, text in (files | {"workloads/pool.jsonl": f"{workload()}\n\n{workload()}\n"}).items():
        (tmp_path / name).write_text("\ufeff" + text, newline="\r\n")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("name", "definition", "fault"),
    [
        ("into", "pool.json", None),  # it is wrong outside the definition's contract
        ("in_place", "shift.json", None),
        ("few_rows", "shift.json", "rows"),
        ("never_negates", "shift.json", "negate=True"),
    ],
)
def test_a_solution_is_held_to_the_definition(name, definition, fault):
    report = check(f"solution.py:{name}", definition, only="accuracy")
    assert report.verdict == ("failed" if fault else "passed"), report.reason or report.findings
    assert fault in report.findings[0].summary if fault else report.coverage[0].searched


def test_workloads_are_checked_and_timed_from_the_command_line():
    arguments = ["--baseline", "pool.json", "--workloads", "workloads/pool.jsonl", "--search", "off"]
    done = opgauge("check", "solution.py", *arguments)
    assert done.stdout.startswith("RIGHT  solution.py: speedup "), done.stdout + done.stderr
    assert "2x8" in done.stdout


def test_a_builder_that_raises_and_weights_that_are_fixed_are_told_of(folder):
    broken = {"init": "def _init(*, rows):\n    import flashinfer_which_is_absent"}
    inputs = {"inputs": SHIFTING["inputs"] | {"by": tensor("float32", "width")}}
    (folder / "shift.json").write_text(json.dumps(SHIFTING | broken | inputs))
    report = check("solution.py:in_place", "shift.json", only="accuracy", search=0)
    assert (report.verdict, "builder's call ended in ModuleNotFoundError" in report.notes[0]) == ("passed", True)
    axes = {"axes": SHIFTING["axes"] | {"height": {"type": "const", "value": 2**20}}}
    inputs = {"inputs": SHIFTING["inputs"] | {"by": tensor("float32", "height", "width")}}
    reference = {"reference": "def run(hidden, by):\n    return hidden + by[-1]"}
    (folder / "shift.json").write_text(json.dumps(SHIFTING | axes | inputs | reference))
    (folder / "large.py").write_text(reference["reference"].replace("-1", "-2"))
    report = check("large.py", "shift.json", only="accuracy")
    assert (report.verdict, "by kept one set of values" in report.notes[1]) == ("failed", True), report.reason


@pytest.mark.parametrize(
    ("line", "more", "message"),
    [
        ("{", {}, "line 1 is no workload: Invalid JSON"),
        (workload().replace('"pool"', '"other"'), {}, "has no workload of pool"),
        (workload().replace("num_pages", "num_page"), {}, "did you mean 'num_pages'"),
        (workload().replace(": 5", ": 100000000"), {}, "more than 268,435,456 elements"),
        (workload().replace("a.safetensors", "b"), {}, "no folder above it has ./blob/b"),
        (workload().replace("a.safetensors", "pointer"), {}, "git lfs pull"),
        (workload(), {"overrides": {"widht": 4}}, "did you mean 'width'"),
        (workload(), {"overrides": {"width": 2**32}}, "shorten an axis with --set"),
        (workload(), {"dtype": "float16"}, "a definition gives the inputs"),
    ],
)
def test_a_mistake_is_named(folder, line, more, message):
    (folder / "workloads/pool.jsonl").write_text(line)
    with pytest.raises(OpgaugeError, match=message):
        check("solution.py", "pool.json", workloads="workloads/pool.jsonl", **more)


def test_a_definition_without_a_reference_is_refused(folder):
    (folder / "pool.json").write_text(json.dumps({key: POOLING[key] for key in POOLING if key != "reference"}))
    with pytest.raises(OpgaugeError, match="reference: Field required"):
        check("solution.py", "pool.json")
