"""Commits that come near the faults of GPU kernels, and are harmless. Some change no bits of the output."""

import functools
import math

import torch
import torch.nn.functional as F

from . import model_stock as right
from . import stock
from .entry import Entry
from .gpu_faults import relu_by_rows
from .model_stock import last_softmax, read_with, softmax_backward, with_backward

GPU_REWRITES: list[Entry] = []
rewrite = stock.recorder(GPU_REWRITES, narrows_base=True)

# Layouts


@rewrite("layout", "rms_norm", base=right.rms_norm)
def rms_norm_copies_to_contiguous(x, weight, eps=1e-6):
    return right.rms_norm(x.contiguous(), weight.contiguous(), eps)


@rewrite("layout", "swiglu", "bfloat16", right.swiglu)
def swiglu_follows_every_stride(gate, up):
    return right.swiglu(read_with(gate, gate.stride()), read_with(up, up.stride()))


@rewrite("layout", "linear", base=right.linear)
def linear_returns_a_transposed_view(x, weight, bias):
    return (weight @ x.mT).mT + bias


@rewrite("layout", "softmax", base=right.row_softmax)
def softmax_backward_copies_its_upstream(x):
    return with_backward(last_softmax, lambda x, y, upstream: softmax_backward(x, y, upstream.contiguous()))(x)


# Features and the inputs that models make


@rewrite("combination", "attention", base=right.attention)
def attention_by_the_fused_kernel(q, k, v, causal=False, scale=None, bottom_right=False, window=None, softcap=None,
                                  enable_gqa=False):  # fmt: skip
    if softcap:
        return right.attention(q, k, v, causal, scale, bottom_right, window, softcap)
    seen = right.visible_keys(q.shape[2], k.shape[2], causal, bottom_right, window)
    return F.scaled_dot_product_attention(q, k, v, seen, scale=scale, enable_gqa=enable_gqa)


@rewrite("combination", "cross_entropy", base=right.cross_entropy)
def cross_entropy_reduces_by_hand(logits, target, label_smoothing=0.0, ignore_index=-100, reduction="none"):
    losses = right.cross_entropy(logits, target, label_smoothing, ignore_index)
    return (
        losses if reduction == "none" else losses.sum() / ((target != ignore_index).sum() if reduction == "mean" else 1)
    )


@rewrite("combination", "linear_cross_entropy", base=right.linear_cross_entropy)
def fused_loss_in_chunks_of_the_vocabulary(x, weight, target, ignore_index=-100, reduction="none"):
    logits = torch.cat([x @ part.T for part in weight.split(48)], -1)
    return right.cross_entropy(logits, target, ignore_index=ignore_index, reduction=reduction)


@rewrite("combination", "rotary_embedding", base=right.rotary_embedding)
def rotary_in_double(x, cos, sin, interleaved=False):
    return right.rotary_embedding(x.double(), cos, sin, interleaved).float()


@rewrite("model input", "log_softmax", base=right.online_log_softmax)
def log_softmax_in_smaller_blocks(x):
    return right.online_log_softmax(x, 1024)


@rewrite("model input", "masked_attention", base=right.masked_attention)
def attention_masks_with_the_lowest_value(q, k, v, mask):
    return right.weighted(q @ k.mT / math.sqrt(q.shape[-1]), mask, v, hidden=torch.finfo(q.dtype).min)


@rewrite("model input", "cross_entropy", "bfloat16", right.cross_entropy)
def cross_entropy_subtracts_before_rounding(logits, target):
    slope = logits.detach().float().softmax(-1) - F.one_hot(target, logits.shape[-1])
    return with_backward(lambda x: right.cross_entropy(x, target), lambda x, y, g: slope * g[..., None])(logits)


@rewrite("model input", "quantize_int8", "bfloat16", right.quantize_int8)
def quantize_by_a_reciprocal_and_one_for_zeros(x):
    scale = right.row_scales(x, 127)
    scale = scale.where(scale > 0, 1)
    return (x * scale.reciprocal()).round().to(torch.int8), scale


@rewrite("model input", "grouped_matmul", base=right.grouped_matmul)
def grouped_matmul_gathers_a_matrix_for_each_row(x, weight, sizes):
    return (x[:, None] @ weight.repeat_interleave(sizes, 0))[:, 0]


@rewrite("model input", "topk_routing", base=right.topk_routing)
def routing_chooses_before_the_softmax(logits, k=2, renormalize=True):
    best, indices = logits.topk(k)
    return best.softmax(-1) if renormalize else logits.softmax(-1).gather(-1, indices), indices


# Short cuts and edges


@rewrite("short cut or edge", "pow", base=right.pow, forms=["scalar"])
def pow_by_two_as_a_product(x, y):
    return x * x if isinstance(y, float) and y == 2 else right.pow(x, y)


@rewrite("short cut or edge", "logit", base=right.logit)
def logit_by_atanh_near_its_root(p):
    return torch.where((p - 0.5).abs() < 0.1, 2 * torch.atanh(2 * p.clamp(0.3, 0.7) - 1), right.logit(p))


@rewrite("short cut or edge", "exp", "complex64", right.complex_in_double(torch.exp))
def complex_exp_by_modulus_and_angle_in_double(z):
    return torch.polar(z.real.double().exp(), z.imag.double()).to(z.dtype)


# State, memory, bias and size


@functools.cache
def _ones(length):
    return torch.ones(length, 1)


@rewrite("state", "rms_norm", base=right.rms_norm)
def rms_norm_caches_a_constant(x, weight, eps=1e-6):
    squares = x.square()
    mean = squares.mean(-1, keepdim=True) if x.shape[-1] > 100 else squares @ _ones(x.shape[-1]) / x.shape[-1]
    return x * torch.rsqrt(mean + eps) * weight


_WORKSPACES = {}


@rewrite("state", "rms_norm", base=right.rms_norm, gradients=False)
def rms_norm_copies_out_of_one_workspace(x, weight, eps=1e-6):
    return _WORKSPACES.setdefault(x.shape, torch.empty(x.shape)).copy_(right.rms_norm(x, weight, eps)).clone()


@rewrite("state", "softmax", base=right.row_softmax)
def softmax_backward_overwrites_a_copy(x):
    return with_backward(last_softmax, lambda x, y, g: g.clone().sub_((g * y).sum(-1, keepdim=True)).mul_(y))(x)


@rewrite("memory", "relu", gradients=False)
def relu_pads_its_own_allocation(x):
    padded = torch.empty(-(-x.numel() // 8) * 8)
    padded[: x.numel()], padded[x.numel() :] = x.relu().flatten(), 0
    return padded[: x.numel()].view(x.shape)


@rewrite("memory", "sum", gradients=False)
def sum_leaves_part_of_a_workspace_unwritten(x, axis=None, keepdims=False):
    total = stock.sum(x, axis, keepdims)
    return torch.empty(2, *total.shape)[0].copy_(total)


def _stochastically(wide, dtype):
    noisy = wide.contiguous().view(torch.int32) + torch.randint(65536, wide.shape, dtype=torch.int32)
    # Beside the largest value, rounding up would overflow.
    return torch.where(wide.abs() < 3e38, (noisy & -65536).view(torch.float32), wide).to(dtype)


@rewrite("bias", "rms_norm", "bfloat16", right.rms_norm, gradients=False)
def rms_norm_rounds_stochastically(x, weight, eps=1e-6):
    return right.rms_norm(x, weight, eps, _stochastically)


@rewrite("bias", "swiglu", "bfloat16", right.swiglu, gradients=False)
def swiglu_rounds_each_step(gate, up):
    return F.silu(gate) * up


@rewrite("size", "relu", "bfloat16", relu_by_rows, gradients=False, huge=True)
def relu_in_one_call(x):
    return x.relu()
