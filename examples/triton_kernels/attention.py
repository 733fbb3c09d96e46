"""The forward pass of attention, a block of keys at a time, so that the scores are never stored."""

import torch
import triton
import triton.language as tl


@triton.jit
def _attention(q_ptr, k_ptr, v_ptr, out_ptr, queries, keys, width, v_width, scale,
               q_head, q_row, q_column, k_head, k_row, k_column, v_head, v_row, v_column,
               CAUSAL: tl.constexpr, BLOCK: tl.constexpr, WIDTH: tl.constexpr):  # fmt: skip
    head = tl.program_id(0).to(tl.int64)
    rows = (tl.program_id(1) * BLOCK + tl.arange(0, BLOCK))[:, None]
    lanes = tl.arange(0, WIDTH)[None, :]
    q = tl.load(q_ptr + head * q_head + rows * q_row + lanes * q_column, (rows < queries) & (lanes < width), 0.0)

    top = tl.full([BLOCK], -float("inf"), tl.float32)
    total = tl.zeros([BLOCK], tl.float32)
    sums = tl.zeros([BLOCK, WIDTH], tl.float32)
    for start in range(0, keys, BLOCK):
        at = start + tl.arange(0, BLOCK)
        there = at[:, None] < keys
        k = tl.load(k_ptr + head * k_head + at[:, None] * k_row + lanes * k_column, there & (lanes < width), 0.0)
        v = tl.load(v_ptr + head * v_head + at[:, None] * v_row + lanes * v_column, there & (lanes < v_width), 0.0)
        scores = tl.dot(q, tl.trans(k), input_precision="ieee") * scale
        scores = tl.where(at[None, :] < keys, scores, -float("inf"))
        if CAUSAL:
            scores = tl.where(at[None, :] <= rows, scores, -float("inf"))
        new_top = tl.maximum(top, tl.max(scores, 1))
        weights, fading = tl.exp(scores - new_top[:, None]), tl.exp(top - new_top)
        total = total * fading + tl.sum(weights, 1)
        more = tl.dot(weights, v.to(tl.float32), input_precision="ieee")
        sums = (sums * fading[:, None] + more).to(sums.dtype)
        top = new_top
    place = out_ptr + (head * queries + rows) * v_width + lanes
    tl.store(place, sums / total[:, None], (rows < queries) & (lanes < v_width))


def attention(q, k, v, causal: bool = False, scale: float | None = None) -> torch.Tensor:
    out = q.new_empty((*q.shape[:-1], v.shape[-1]))
    if out.numel():
        q, k, v = (each.reshape(-1, *each.shape[-2:]) for each in (q, k, v))
        (heads, queries, width), (keys, v_width) = q.shape, v.shape[1:]
        _attention[(heads, triton.cdiv(queries, 32))](
            q, k, v, out, queries, keys, width, v_width, width**-0.5 if scale is None else scale,
            *q.stride(), *k.stride(), *v.stride(),
            CAUSAL=causal, BLOCK=32, WIDTH=max(16, triton.next_power_of_2(max(width, v_width))),
        )  # fmt: skip
    return out
