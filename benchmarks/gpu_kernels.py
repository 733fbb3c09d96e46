"""Triton kernels for gpu_all.py: right ones, and ones with a fault that only a GPU, or only one check, can show."""

import torch
import triton
import triton.language as tl


@triton.autotune([triton.Config({"BLOCK": block}, num_warps=2) for block in (64, 128, 256)], key=[])
@triton.jit
def _row_sums(x, out, width, MOST: tl.constexpr, BAD_BLOCK: tl.constexpr, BLOCK: tl.constexpr):
    total = tl.zeros([BLOCK], tl.float32)
    end = width - width % BLOCK if BLOCK == BAD_BLOCK else tl.minimum(width, MOST)
    for start in range(0, end, BLOCK):
        at = start + tl.arange(0, BLOCK)
        total += tl.load(x + tl.program_id(0) * width + at, at < width, 0.0)
    tl.store(out + tl.program_id(0), tl.sum(total, 0))


def sums(x, most=2**30, bad_block=0):
    x, out = x.contiguous(), x.new_empty(x.shape[:-1])
    _row_sums[out.numel(),](x, out, x.shape[-1], most, bad_block)
    return out


def short_rows_only(x):
    return sums(x, most=1024)


def one_bad_configuration(x):
    return sums(x, bad_block=128)


def waits_for_the_host(x):
    return sums(x) + 0 * x.flatten()[0].item()


def plain_sums(x):
    return x.sum(-1)


@triton.jit
def _square(x, out, PRECISION: tl.constexpr):
    at = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)
    tl.store(out + at, tl.dot(tl.load(x + at), tl.load(x + at), input_precision=PRECISION))


def square(x, precision="ieee"):
    _square[1,](x.contiguous(), out := x.new_empty(32, 32), precision)
    return out


def square_in_tf32(x):
    return square(x, "tf32")


def plain_square(x):
    return x @ x


def model():
    layers = torch.nn.Conv2d(8, 32, 3), torch.nn.GELU(), torch.nn.Flatten(), torch.nn.Linear(32 * 14 * 14, 10)
    return torch.nn.Sequential(*layers).eval(), (torch.randn(4, 8, 16, 16),), {}
