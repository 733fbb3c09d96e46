"""Inputs that neither a workload nor a builder gives. The format says what integers stand for by their names alone."""

from __future__ import annotations

import math
import re
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import torch

# NumPy has no such dtypes, so they travel as others of their size.
CARRIED = {"float4_e2m1": ("uint8", "float4_e2m1fn_x2"), "uint32": ("int32", "uint32")}
_OFFSETS = r"indptr|cu_seqlens"
_POOL = r"^num_pages|pool_size|cache_size|max_seq_len"  # axes that other inputs hold places in
_PLACES = r"indices$|_ids$|positions$|tables?$"
_WORKSPACE_BYTES = 128 << 20  # as FlashInfer's own examples give
_TILE = 1_048_573  # a prime, so that no two rows of a tiled weight are alike


def axis_lengths(definition: Mapping[str, Any], given: Mapping[str, int]) -> dict[str, int]:
    """Of every axis: those that are constant, given, or follow from others, and small ones for the rest."""
    specs = [*definition["inputs"].values(), *definition["outputs"].values()]
    names = dict.fromkeys([*definition["axes"], *(axis for spec in specs for axis in spec["shape"] or ())])
    lengths = {**definition["constants"], **given}
    formulas = formulas_of(definition, list(names))
    for name in [name for name in names if name not in lengths and name not in formulas]:
        is_const = definition["axes"].get(name, {}).get("type") == "const"
        usual = (128 if "head_dim" in name else 1) if is_const else usual_length(name)
        lengths[name] = int(name) if name.isdigit() else 1 if name == "one" else usual
    for name in [*formulas] * 2:  # one may need another
        if name not in lengths and {*re.findall(r"[A-Za-z_]\w*", formulas[name])} <= lengths.keys():
            lengths[name] = int(eval(formulas[name], dict(lengths)))
    return {name: lengths.get(name, 1) for name in names}


def usual_length(axis: str) -> int:
    """Small, since references loop in Python. Keys outnumber queries, and a pool has places to spare."""
    usual = {"^block_size": 128, "pool_size|cache_size": 5, _POOL: 13, "kv_(len|indices)|total_k": 11, "total|nnz": 7}
    return next((length for pattern, length in usual.items() if re.search(pattern, axis)), 3)


def formulas_of(definition: Mapping[str, Any], names: Sequence[str]) -> dict[str, str]:
    """Of the axes whose length follows from others', by a constraint or by their name."""
    found, known = {}, {*definition["axes"]}
    for name in names:
        whole, _, part = name.partition("_div_")
        if whole in known and part:
            found[name] = f"{whole} // {part if part in known or part.isdigit() else 128}"
    for name, spec in definition["inputs"].items():
        if re.search(_OFFSETS, name) and spec["shape"] and "batch_size" in known:
            found[spec["shape"][0]] = "batch_size + 1"
    for constraint in definition["constraints"]:
        if stated := re.fullmatch(r"(\w+) == ([\w +*/()-]+)", constraint):
            found[stated[1]] = stated[2]
    return {name: formula for name, formula in found.items() if name not in definition["constants"]}


def drawn(definition: Mapping[str, Any], name: str, lengths: Mapping[str, int]) -> Any:
    spec = definition["inputs"][name]
    if "workspace" in name:
        return torch.zeros(_WORKSPACE_BYTES, dtype=torch.uint8).view(getattr(torch, spec["dtype"], torch.uint8))
    if spec["shape"] is None:
        return _scalar(name, spec["dtype"], lengths)
    shape, generator = (
        [lengths[axis] for axis in spec["shape"]],
        torch.Generator().manual_seed(zlib.crc32(name.encode())),
    )
    count, kind = math.prod(shape), CARRIED.get(spec["dtype"], [spec["dtype"]])[0]
    if kind == "unknown":
        kind = "int32" if re.search(f"{_OFFSETS}|{_PLACES}|top_k", name) else "float32"
    dtype, size = getattr(torch, kind), min(count, _TILE)
    if "semaphores" in name:
        values = torch.zeros(size)
    elif dtype.is_floating_point:
        values = _floats(name, size, shape, generator).clamp(-448, 448)
    elif dtype.itemsize > 1:
        values = _integers(definition, name, count, lengths, generator)
    elif re.search(r"scale|_sf", name):  # exponents of 2, biased by 127
        values = torch.randint(124, 127, [size], generator=generator)
    else:
        values = torch.randint(2 if dtype == torch.bool else 256, [size], generator=generator)
    return values.to(dtype).repeat(-(-count // max(len(values), 1)))[:count].view(shape)


def _scalar(name: str, dtype: str, lengths: Mapping[str, int]) -> Any:
    if name in lengths:
        return lengths[name]
    if "dtype" in name:
        return torch.bfloat16
    if dtype.startswith("float"):
        width = next((length for axis, length in lengths.items() if re.match(r"head_(dim|size)|qk_dim", axis)), 1)
        return 0.75 if name.endswith("_p") else width**-0.5 if re.fullmatch(r"(sm_|softmax_)?scale", name) else 1.0
    if dtype == "bool":
        return False
    if "int" not in dtype:
        raise ValueError(f"nothing gives a value for {name}")
    return 0 if "offset" in name else 5 if name == "top_k" else 1


def _floats(name: str, size: int, shape: Sequence[int], generator: torch.Generator) -> torch.Tensor:
    normal = torch.randn(size, generator=generator)
    if name.endswith("probs"):
        return (3 * torch.randn(*shape, generator=generator)).softmax(-1).flatten()
    if re.search(r"scale|_sf|_p$", name):
        return 0.25 + normal.sigmoid() / 2
    return normal


def _integers(
    definition: Mapping[str, Any], name: str, count: int, lengths: Mapping[str, int], generator: torch.Generator
) -> torch.Tensor:
    ends = (re.fullmatch(rf"(\w+) == {name}\[-1\].*", each) for each in definition["constraints"])
    if re.search(_OFFSETS, name) and (end := next(filter(None, ends), None)):
        return torch.arange(count) * lengths[end[1]] // max(count - 1, 1)
    pool = next((length for axis, length in lengths.items() if re.search(_POOL, axis)), 0)
    page = lengths.get("page_size", 1)
    if re.search(_PLACES, name) and pool:
        if definition["inputs"][name]["shape"][-1] == "topk":  # of all the pool's tokens, and -1 for none
            places = torch.rand(count // lengths["topk"], lengths["topk"], generator=generator).argsort()
            return places.where(places < pool * page, -1).flatten()
        if count > pool:
            raise ValueError(f"{name} would have to repeat")
        return torch.randperm(pool, generator=generator)[:count]
    most = {
        "last_page_len": page,
        "seq_lens": page * lengths.get("max_pages_per_seq", lengths.get("max_num_pages", 1)),
        "top_k": 8,
    }
    if limit := next((limit for ending, limit in most.items() if name.endswith(ending)), 0):
        return torch.randint(1, limit + 1, [count], generator=generator)
    raise ValueError(f"nothing says what the integers of {name} stand for; give them with --workloads")
