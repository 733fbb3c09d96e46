"""A softmax over the last axis, in one pass for the maximum and the sum, and one to write."""

import torch
import triton
import triton.language as tl


@triton.autotune([triton.Config({"BLOCK": 1024}), triton.Config({"BLOCK": 4096}, num_warps=8)], key=["length"])
@triton.jit
def _softmax(source, target, length, row_stride, column_stride, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    source += row * row_stride
    target += row * length

    top, total = -float("inf"), 0.0
    for start in range(0, length, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        x = tl.load(source + columns * column_stride, columns < length, other=-float("inf")).to(tl.float32)
        new_top = tl.maximum(top, tl.max(x, 0))
        shift = tl.where(new_top == -float("inf"), 0.0, new_top)  # all may be masked so far
        total = total * tl.exp(top - shift) + tl.sum(tl.exp(x - shift), 0)
        top = new_top

    for start in range(0, length, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        x = tl.load(source + columns * column_stride, columns < length).to(tl.float32)
        tl.store(target + columns, tl.exp(x - top) / total, columns < length)


def softmax(x: torch.Tensor) -> torch.Tensor:
    result = torch.empty(x.shape, dtype=x.dtype, device=x.device)
    if x.numel():
        rows = x.reshape(-1, x.shape[-1] if x.ndim else 1)
        _softmax[(len(rows),)](rows, result, rows.shape[1], *rows.stride())
    return result
