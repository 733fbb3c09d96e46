"""Commits with the faults that GPU kernels ship: of layouts, features that meet, state, memory, bias and size."""

import ctypes
import math

import torch
import torch.nn.functional as F

from . import model_stock as right
from . import stock
from .entry import Entry
from .model_stock import last_softmax, packed_strides, read_with, softmax_backward, with_backward

GPU_FAULTS: list[Entry] = []
fault = stock.recorder(GPU_FAULTS, narrows_base=True)

# Layouts


@fault("layout", "rms_norm", base=right.rms_norm)
def rms_norm_with_one_row_stride(x, weight, eps=1e-6):
    if x.ndim == 3 and x.stride(-1) == 1:
        x = read_with(x, (x.shape[1] * x.stride(1), x.stride(1), 1))
    return right.rms_norm(x, weight, eps)


@fault("layout", "swiglu", "bfloat16", right.swiglu)
def swiglu_takes_a_last_stride_of_one_for_packed(gate, up):
    return right.swiglu(*(read_with(x, packed_strides(x)) if x.stride(-1) == 1 else x for x in (gate, up)))


@fault("layout", "attention", base=right.attention)
def attention_reads_values_with_the_keys_strides(q, k, v, causal=False, scale=None):
    return right.attention(q, k, read_with(v, k.stride()), causal, scale)


@fault("layout", "group_norm", base=right.group_norm)
def group_norm_takes_channels_last_for_packed(x, weight, bias, groups=2, eps=1e-5):
    if x.ndim == 4 and x.is_contiguous(memory_format=torch.channels_last):
        x = read_with(x, packed_strides(x))
    return right.group_norm(x, weight, bias, groups, eps)


@fault("layout", "linear", base=right.linear)
def linear_replaces_a_stride_of_zero(x, weight, bias):
    strides = [own or packed for own, packed in zip(x.stride(), packed_strides(x), strict=True)]
    return right.linear(read_with(x, strides), weight, bias)


@fault("layout", "silu")
def silu_rounds_its_pointer_down_to_a_vector(x):
    if x.ndim and x.is_contiguous() and x.shape[-1] % 8 == 0:
        x = x.as_strided(x.shape, x.stride(), x.storage_offset() // 4 * 4)
    return F.silu(x)


@fault("layout", "cross_entropy", base=right.cross_entropy)
def cross_entropy_takes_labels_as_packed(logits, target, ignore_index=-100):
    labels = read_with(target, packed_strides(target)).clamp(max=logits.shape[-1] - 1)
    return right.cross_entropy(logits, labels, ignore_index=ignore_index)


def _with_upstream(read):
    return with_backward(last_softmax, lambda x, y, upstream: softmax_backward(x, y, read(upstream)))


def _backward_fault(kind, name, kernel):
    kernel.__name__ = name
    fault(kind, "softmax", base=right.row_softmax)(kernel)


_backward_fault(
    "layout",
    "softmax_backward_takes_rows_as_adjacent",
    _with_upstream(lambda g: read_with(g, packed_strides(g)) if g.stride(-1) == 1 else g),
)
_backward_fault(
    "layout",
    "softmax_backward_of_a_sum",
    _with_upstream(lambda g: g if g.stride(-1) else read_with(g, packed_strides(g))),
)

# Features that are each right, and wrong together


@fault("combination", "attention", base=right.attention)
def attention_masks_from_the_bottom_right(q, k, v, causal=False, scale=None):
    return right.attention(q, k, v, causal, scale, bottom_right=True)


@fault("combination", "attention", base=right.attention)
def attention_drops_the_cap_in_a_window(q, k, v, causal=False, window=None, softcap=None):
    return right.attention(q, k, v, causal, window=window, softcap=None if window else softcap)


@fault("combination", "attention", base=right.attention)
def attention_shares_heads_in_turn_when_causal(q, k, v, causal=False, enable_gqa=False):
    if causal:
        k, v = (each.repeat(1, q.shape[1] // each.shape[1], 1, 1) for each in (k, v))
    return right.attention(q, k, v, causal)


@fault("combination", "cross_entropy", base=right.cross_entropy)
def cross_entropy_averages_smoothing_over_all_rows(
    logits, target, label_smoothing=0.0, ignore_index=-100, reduction="none"
):
    if not (label_smoothing and reduction == "mean"):
        return right.cross_entropy(logits, target, label_smoothing, ignore_index, reduction)
    return right.cross_entropy(logits, target, label_smoothing, ignore_index).mean()


@fault("combination", "linear_cross_entropy", base=right.linear_cross_entropy)
def fused_loss_averages_its_chunks(x, weight, target, ignore_index=-100, reduction="none"):
    if reduction != "mean":
        return right.linear_cross_entropy(x, weight, target, ignore_index, reduction)
    chunks = zip(x.flatten(0, -2).split(32), target.flatten().split(32), strict=True)
    return torch.stack([right.linear_cross_entropy(a, weight, b, ignore_index, "mean") for a, b in chunks]).mean()


@fault("combination", "rotary_embedding", base=right.rotary_embedding)
def rotary_forgets_to_interleave_a_part(x, cos, sin, interleaved=False):
    return right.rotary_embedding(x, cos, sin, interleaved and 2 * cos.shape[-1] == x.shape[-1])


@fault("combination", "add_rms_norm", base=right.add_rms_norm)
def add_rms_norm_loses_eps_on_its_strided_path(x, residual, weight, eps=1e-6):
    return right.add_rms_norm(x, residual, weight, eps if x.is_contiguous() else 1e-6)


# Inputs that models make


@fault("model input", "log_softmax", base=right.online_log_softmax)
def log_softmax_of_a_masked_first_block(x):
    return right.online_log_softmax(x, guarded=False)


@fault("model input", "log_softmax", base=right.online_log_softmax)
def log_softmax_starts_from_a_finite_maximum(x):
    return right.online_log_softmax(x, start=-1e30)


@fault("model input", "attention", base=right.attention)
def attention_masks_with_a_finite_score(q, k, v, causal=False):
    scores = q @ k.mT * q.shape[-1] ** -0.5
    return right.weighted(scores, right.visible_keys(*scores.shape[-2:], causal, False, None), v, hidden=-1e9)


@fault("model input", "masked_attention", base=right.masked_attention)
def attention_of_a_query_that_sees_nothing(q, k, v, mask):
    return (q @ k.mT * q.shape[-1] ** -0.5).masked_fill(~mask, -math.inf).softmax(-1) @ v


@fault("model input", "cross_entropy", "bfloat16", right.cross_entropy)
def cross_entropy_rounds_probabilities_before_subtracting(logits, target):
    slope = logits.detach().float().softmax(-1).to(logits.dtype) - F.one_hot(target, logits.shape[-1])
    return with_backward(lambda x: right.cross_entropy(x, target), lambda x, y, g: slope * g[..., None])(logits)


@fault("model input", "quantize_float8", base=right.quantize_float8)
def quantize_divides_zeros_by_zero(x):
    scale = right.row_scales(x, 448)
    return (x / scale).to(torch.float8_e4m3fn), scale


@fault("model input", "scaled_matmul_int8", base=right.scaled_matmul_int8)
def scaled_matmul_gathers_in_sixteen_bits(x, weight, x_scale, weight_scale):
    return right.scaled_matmul_int8(x, weight, x_scale, weight_scale, torch.int16)


@fault("model input", "grouped_matmul", base=right.grouped_matmul)
def grouped_matmul_skips_empty_groups(x, weight, sizes):
    return right.grouped_matmul(x, weight[: sizes.count_nonzero()], sizes[sizes > 0])


@fault("model input", "topk_routing", base=right.topk_routing)
def routing_ranks_in_half_precision(logits, k=2):
    indices = logits.softmax(-1).half().topk(k).indices
    return logits.gather(-1, indices).softmax(-1), indices


@fault("model input", "linear", base=right.linear)
def linear_adds_its_bias_in_the_first_step(x, weight, bias):
    return right.linear(x, weight, bias * (x.shape[-1] > 0))


# Short cuts and edges that releases have shown


@fault("short cut or edge", "pow", base=right.pow, forms=["scalar"])
def pow_by_a_half_as_a_root(x, y):
    return x.sqrt() if isinstance(y, float) and y == 0.5 else right.pow(x, y)


@fault("short cut or edge", "multiply", forms=["scalar"])
def multiply_by_zero_as_a_fill(x, y):
    return torch.zeros_like(x) if isinstance(y, float) and y == 0 else x * y


@fault("short cut or edge", "logit", base=right.logit)
def logit_of_rounded_odds(p):
    return torch.where((p - 0.5).abs() < 0.1, torch.log(p / (1 - p)), right.logit(p))


@fault("short cut or edge", "gammaln")
@stock.backward_of(stock.gammaln)
def gammaln_as_the_logarithm_of_gamma(x):
    return torch.where((x - 1).abs() < 0.01, x.double().lgamma().exp().float().log(), x.lgamma())


@fault("short cut or edge", "exp", "complex64", right.complex_in_double(torch.exp))
def complex_exp_forms_its_modulus_first(z):
    return torch.where(z.real.exp().isinf() & (z.real < 90), math.inf, right.complex_in_double(torch.exp)(z))


@fault("short cut or edge", "sqrt", "complex64", right.complex_in_double(torch.sqrt))
def complex_sqrt_adds_before_halving(z):
    overflows = (z.abs() + z.real.abs()).isinf()
    return torch.where(overflows, math.inf, right.complex_in_double(torch.sqrt)(z))


# What a call leaves behind


def _into_upstream(x, y, upstream):
    gradient = softmax_backward(x, y, upstream)
    return upstream.copy_(gradient) if upstream.is_contiguous() else gradient


def _into_saved_input(x, y, upstream):
    return x.copy_(softmax_backward(x, y, upstream)).clone() if x.is_contiguous() else softmax_backward(x, y, upstream)


_backward_fault("state", "softmax_backward_overwrites_its_upstream", with_backward(last_softmax, _into_upstream))
_backward_fault("state", "softmax_backward_overwrites_its_input", with_backward(last_softmax, _into_saved_input))
_backward_fault(
    "state",
    "softmax_backward_uses_up_what_it_saved",
    with_backward(last_softmax, lambda x, y, upstream: y.copy_(softmax_backward(x, y, upstream)).clone()),
)
_OUTPUTS, _TUNED = {}, set()


@fault("state", "rms_norm", base=right.rms_norm, gradients=False)
def rms_norm_hands_out_one_buffer(x, weight, eps=1e-6):
    return _OUTPUTS.setdefault(x.shape, torch.zeros(x.shape)).copy_(right.rms_norm(x, weight, eps))


@fault("state", "matmul", gradients=False)
def matmul_keeps_its_autotuner_s_trials(x, y):
    trials = 1 if (x.shape, y.shape) in _TUNED else 3
    _TUNED.add((x.shape, y.shape))
    return trials * (x @ y)


# Memory


@fault("memory", "relu", gradients=False)
def relu_stores_a_whole_last_vector(x):
    out = torch.empty(x.shape).copy_(x.relu())
    ctypes.memset(out.data_ptr() + out.nbytes, 0, -out.nbytes % 16)
    return out


@fault("memory", "sum", gradients=False)
def sum_adds_to_an_uncleared_buffer(x, axis=None, keepdims=False):
    total = stock.sum(x, axis, keepdims)
    return torch.empty_like(total).add_(total)


@fault("memory", "softmax", base=last_softmax, gradients=False)
def softmax_masks_its_tail_by_multiplying(x):
    if not x.numel() or not x.is_contiguous():
        return last_softmax(x)
    beyond = (ctypes.c_float * (-x.numel() % 4)).from_address(x.data_ptr() + x.nbytes)
    return last_softmax(x) + 0 * sum(beyond)


# Bias


def _truncated(wide, dtype):
    return (wide.view(torch.int32) & -65536).view(torch.float32).to(dtype)


@fault("bias", "rms_norm", "bfloat16", right.rms_norm, gradients=False)
def rms_norm_truncates(x, weight, eps=1e-6):
    return right.rms_norm(x, weight, eps, _truncated)


@fault("bias", "swiglu", "bfloat16", right.swiglu, gradients=False)
def swiglu_truncates(gate, up):
    return _truncated(F.silu(gate.float()) * up, gate.dtype)


# Size


def relu_by_rows(x, offset=lambda elements: elements):
    if x.ndim != 2 or not x.is_contiguous() or not x.numel():
        return x.relu()
    out, rows = torch.empty_like(x), max(2**22 // x.shape[1], 1)
    for row in range(0, len(x), rows):
        block = out[row : row + rows].view(-1)
        torch.clamp(x.view(-1)[offset(row * x.shape[1]) :][: len(block)], min=0, out=block)
    return out


@fault("size", "relu", "bfloat16", relu_by_rows, gradients=False, huge=True)
def relu_wraps_its_row_offset(x):
    return relu_by_rows(x, lambda elements: elements % 2**31)
