"""RMS norm over the last axis, with its backward pass. One block holds a whole row."""

import torch
import triton
import triton.language as tl


@triton.jit
def _forward(x_ptr, w_ptr, y_ptr, scale_ptr, length, x_row, x_column, eps, BLOCK: tl.constexpr):
    row, columns = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    inside = columns < length
    x = tl.load(x_ptr + row * x_row + columns * x_column, inside, other=0.0)
    w = tl.load(w_ptr + columns, inside)
    squares = x.to(tl.float32) * x.to(tl.float32)
    scale = 1 / tl.sqrt(tl.sum(squares, 0).to(tl.float32) / length + eps)
    tl.store(scale_ptr + row, scale)
    tl.store(y_ptr + row * length + columns, x.to(tl.float32) * scale * w.to(tl.float32), inside)


@triton.jit
def _backward(x_ptr, w_ptr, scale_ptr, g_ptr, dx_ptr, dw_ptr, length, x_row, x_column, g_row, g_column,
              BLOCK: tl.constexpr):  # fmt: skip
    row, columns = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    inside = columns < length
    scale = tl.load(scale_ptr + row)
    normed = tl.load(x_ptr + row * x_row + columns * x_column, inside, other=0.0).to(tl.float32) * scale
    g = tl.load(g_ptr + row * g_row + columns * g_column, inside, other=0.0).to(tl.float32)
    weighted = g * tl.load(w_ptr + columns, inside, other=0.0).to(tl.float32)
    along = tl.sum(weighted * normed, 0) / length
    tl.store(dx_ptr + row * length + columns, (weighted - normed * along) * scale, inside)
    tl.store(dw_ptr + row * length + columns, g * normed, inside)


class _RmsNorm(torch.autograd.Function):
    @staticmethod
    def forward(context, x, weight, eps):
        rows, weight = x.flatten(0, -2) if x.ndim > 1 else x[None], weight.contiguous()
        count, length = rows.shape
        y, scale = x.new_empty(x.shape), x.new_empty(count, dtype=torch.float32)
        if x.numel():
            block = triton.next_power_of_2(length)
            _forward[(count,)](rows, weight, y, scale, length, *rows.stride(), eps, BLOCK=block)
        context.save_for_backward(rows, weight, scale)
        return y

    @staticmethod
    def backward(context, upstream):
        rows, weight, scale = context.saved_tensors
        g, (count, length) = upstream.reshape(rows.shape), rows.shape
        dx, dw = rows.new_empty(upstream.shape), scale.new_empty(rows.shape)
        if rows.numel():
            block = triton.next_power_of_2(length)
            _backward[(count,)](rows, weight, scale, g, dx, dw, length, *rows.stride(), *g.stride(), BLOCK=block)
        return dx, dw.sum(0).to(weight.dtype), None


def rms_norm(x: torch.Tensor, weight: torch.Tensor, eps: float = 1e-6) -> torch.Tensor:
    return _RmsNorm.apply(x, weight, eps)
