"""A softmax over the last axis, in Triton."""

import torch
import triton
import triton.language as tl


@triton.autotune(
    configs=[triton.Config({"BLOCK": block}, num_warps=warps) for block, warps in ((256, 2), (1024, 4), (4096, 8))],
    key=["length"],
)
@triton.jit
def _softmax_row(source, target, length, BLOCK: tl.constexpr):
    start = tl.program_id(0).to(tl.int64) * length
    lanes = tl.arange(0, BLOCK)

    tops = tl.full([BLOCK], -float("inf"), tl.float32)
    for offset in range(0, length, BLOCK):
        x = tl.load(source + start + offset + lanes, offset + lanes < length, -float("inf"))
        tops = tl.maximum(tops, x.to(tl.float32))
    top = tl.max(tops, 0)

    totals = tl.zeros([BLOCK], tl.float32)
    for offset in range(0, length, BLOCK):
        x = tl.load(source + start + offset + lanes, offset + lanes < length, -float("inf"))
        totals += tl.exp(x.to(tl.float32) - top)
    total = tl.sum(totals, 0)

    for offset in range(0, length, BLOCK):
        inside = offset + lanes < length
        x = tl.load(source + start + offset + lanes, inside)
        tl.store(target + start + offset + lanes, tl.exp(x.to(tl.float32) - top) / total, inside)


def softmax(x: torch.Tensor) -> torch.Tensor:
    x = x.contiguous()
    result = torch.empty_like(x)
    if x.numel():
        _softmax_row[(x.numel() // x.shape[-1],)](x, result, x.shape[-1])
    return result
