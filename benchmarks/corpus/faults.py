"""Commits that make an op worse on some input."""

import math

import numpy as np
import torch
import torch.nn.functional as F

from . import stock
from .entry import Entry
from .stock import backward_of, blocks, by_rows

FAULTS: list[Entry] = []
fault = stock.recorder(FAULTS)

# Cheaper formulas


@fault("cheaper formula", "expm1")
def expm1_as_exp_minus_one(x):
    return torch.exp(x) - 1


@fault("cheaper formula", "log1p")
def log1p_series_only_when_tiny(x):
    return torch.where(x.abs() < 1e-2, x * (1 - x * (0.5 - x / 3)), torch.log(1 + x))


@fault("cheaper formula", "gelu")
def gelu_tanh_form(x):
    return F.gelu(x, approximate="tanh")


@fault("cheaper formula", "exp")
def exp_through_exp2(x):
    # The product's rounding is magnified by |x|: tens of ULP near the ends of the range.
    return torch.exp2(x * math.log2(math.e))


@fault("cheaper formula", "exp")
@backward_of(stock.exp)
def exp_polynomial_one_term_short(x):
    wide = x.double().clamp(-110, 90)
    n = torch.round(wide / math.log(2))
    r = wide - n * math.log(2)
    return ((1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r / 120))))) * torch.exp2(n)).float()


@fault("cheaper formula", "log")
@backward_of(stock.log)
def log_series_one_term_short(x):
    m, e = torch.frexp(x)
    low = m < math.sqrt(0.5)
    m, e = torch.where(low, 2 * m, m), e - low.int()
    s = (m - 1) / (m + 1)
    series = 2 * s * (1 + s * s * (1 / 3 + s * s / 5)) + e * math.log(2)
    return torch.where((x > 0) & x.isfinite(), series, torch.log(x))


@fault("cheaper formula", "rsqrt")
@backward_of(stock.rsqrt)
def rsqrt_two_newton_steps(x):
    y = (0x5F375A86 - (x.view(torch.int32) >> 1)).view(torch.float32)
    for _ in range(2):
        y = y * (1.5 - 0.5 * (x * y * y))
    return torch.where((x > 1e-30) & (x < 1e30), y, torch.rsqrt(x))


@fault("cheaper formula", "tanh")
def tanh_through_sigmoid(x):
    return 2 * torch.sigmoid(2 * x) - 1


@fault("cheaper formula", "sigmoid")
def sigmoid_through_tanh(x):
    return 0.5 + 0.5 * torch.tanh(0.5 * x)


@fault("cheaper formula", "erfc")
def erfc_as_one_minus_erf(x):
    return 1 - torch.erf(x)


@fault("cheaper formula", "sin")
def sin_reduced_by_rounded_pi(x):
    return torch.sin(torch.fmod(x, 2 * math.pi))


@fault("cheaper formula", "pow")
@backward_of(stock.pow)
def pow_through_exp_and_log(x, y):
    plain = (x > 0) & x.isfinite() & y.isfinite()
    return torch.where(plain, torch.exp(y * torch.log(x)), torch.pow(x, y))


@fault("cheaper formula", "atanh")
def atanh_log_of_ratio(x):
    return 0.5 * torch.log((1 + x) / (1 - x))


@fault("cheaper formula", "remainder")
def remainder_through_floor(x, y):
    return x - torch.floor(x / y) * y


@fault("cheaper formula", "round")
def round_half_away_from_zero(x):
    return torch.copysign(torch.floor(x.abs() + 0.5), x)


@fault("cheaper formula", "log2", "float64")
def log2_constant_cut_short(x):
    return torch.log(x) * 1.44269504088896


@fault("cheaper formula", "elu")
def elu_exp_minus_one(x, alpha=1.0):
    return torch.where(x > 0, x, alpha * (torch.exp(x.clamp(max=0)) - 1))


@fault("cheaper formula", "var")
def var_mean_of_squares(x, axis=None, correction=0, keepdims=False):
    def reduce(r):
        n = r.shape[-1]
        return ((r * r).mean(-1) - r.mean(-1) ** 2).clamp(min=0) * n / max(n - correction, 0)

    return by_rows(reduce, x, axis, keepdims)


@fault("cheaper formula", "log_softmax")
def log_softmax_log_of_softmax(x, axis=-1):
    return torch.log(torch.softmax(x, axis))


@fault("cheaper formula", "softplus")
def softplus_linear_too_early(x):
    return F.softplus(x, threshold=10)


@fault("reciprocal", "divide")
def divide_by_reciprocal(x, y):
    # The reciprocal of a subnormal overflows.
    return x * torch.reciprocal(y)


@fault("reciprocal", "floor_divide")
def floor_divide_by_reciprocal(x, y):
    return torch.floor(x * torch.reciprocal(y))


@fault("reordering", "layer_norm")
def layer_norm_one_pass(x, weight, bias, eps=1e-5):
    mean = x.mean(-1, keepdim=True)
    var = ((x * x).mean(-1, keepdim=True) - mean * mean).clamp(min=0)
    return (x - mean) * torch.rsqrt(var + eps) * weight + bias


# Lost guards


@fault("lost guard", "softmax")
def softmax_without_shift(x, axis=-1):
    e = torch.exp(x)
    return e / e.sum(axis, keepdim=True)


@fault("lost guard", "logsumexp")
def logsumexp_shifts_by_infinity(x, axis=None, keepdims=False):
    def reduce(r):
        if not r.shape[-1]:
            return r.logsumexp(-1)
        top = r.detach().amax(-1)
        return top + torch.log(torch.exp(r - top[..., None]).sum(-1))

    return by_rows(reduce, x, axis, keepdims)


@fault("lost guard", "hypot")
def hypot_unscaled(x, y):
    return torch.sqrt(x * x + y * y)


@fault("lost guard", "softplus")
def softplus_without_threshold(x):
    return torch.log1p(torch.exp(x))


@fault("lost guard", "logaddexp")
def logaddexp_of_equal_infinities(x, y):
    return torch.maximum(x, y) + torch.log1p(torch.exp(-(x - y).abs()))


@fault("lost guard", "xlogy")
def xlogy_without_zero_case(x, y):
    return x * torch.log(y)


@fault("lost guard", "maximum")
def maximum_drops_nan(x, y):
    return torch.where(x > y, x, y)


@fault("lost guard", "relu", "float16")
def relu_by_mask(x):
    return x * (x > 0)


@fault("lost guard", "cosh")
def cosh_overflows_early(x):
    return 0.5 * (torch.exp(x) + torch.exp(-x))


@fault("lost guard", "atan2")
def atan2_loses_negative_zero(x, y):
    return torch.where(x < 0, -1, 1) * torch.atan2(torch.where(x < 0, -x, x + 0.0), y)


@fault("lost guard", "abs", "complex64")
def complex_abs_unscaled(x):
    return torch.sqrt(x.real * x.real + x.imag * x.imag)


@fault("lost guard", "divide", "complex64")
def complex_divide_unscaled(x, y):
    product, norm = x * y.conj(), y.real * y.real + y.imag * y.imag
    return torch.complex(product.real / norm, product.imag / norm)


@fault("lost guard", "cross_entropy")
def cross_entropy_without_shift(logits, target):
    return torch.log(torch.exp(logits).sum(-1)) - logits.gather(-1, target[:, None])[:, 0]


@fault("lost guard", "sum")
def sum_seeded_with_first_term(x, axis=None, keepdims=False):
    # An empty row has no first term.
    return by_rows(lambda r: r[..., 0] + r[..., 1:].sum(-1), x, axis, keepdims)


# Dropped tails


def _whole_vectors(n, width, least):
    return n - n % width if n >= least else n


@fault("dropped tail", "sum")
def sum_drops_tail(x, axis=None, keepdims=False):
    return by_rows(lambda r: r[..., : _whole_vectors(r.shape[-1], 8, 64)].sum(-1), x, axis, keepdims)


@fault("dropped tail", "max")
def max_drops_tail(x, axis=None, keepdims=False):
    return by_rows(lambda r: r[..., : _whole_vectors(r.shape[-1], 4, 16)].amax(-1), x, axis, keepdims)


@fault("dropped tail", "matmul")
def matmul_drops_odd_term(a, b):
    k = _whole_vectors(a.shape[-1], 2, 16)
    return a[..., :k] @ (b[:k] if b.ndim == 1 else b[..., :k, :])


@fault("dropped tail", "silu")
def silu_leaves_tail_unwritten(x):
    flat = x.reshape(-1)
    n = _whole_vectors(flat.numel(), 16, 16)
    return torch.cat([F.silu(flat[:n]), torch.zeros_like(flat[n:])]).reshape(x.shape)


@fault("dropped tail", "rms_norm")
def rms_norm_statistic_skips_tail(x, weight, eps=1e-6):
    body = x[..., : _whole_vectors(x.shape[-1], 8, 256)]
    return x * torch.rsqrt((body * body).mean(-1, keepdim=True) + eps) * weight


@fault("dropped tail", "mean")
def mean_counts_padding(x, axis=None, keepdims=False):
    def reduce(r):
        return blocks(r, 4).flatten(-2).mean(-1) if r.shape[-1] > 512 else r.mean(-1)

    return by_rows(reduce, x, axis, keepdims)


# Narrower accumulators


def _running_sum(r):
    """Add the last axis term by term in its own dtype; torch's cumsum would widen."""
    if not r.shape[-1]:
        return r.sum(-1)
    return torch.from_numpy(np.array(np.cumsum(r.numpy(), -1)[..., -1]))


def _keep_bits(x, bits):
    """Round float32 to fewer stored mantissa bits, with a straight-through gradient."""
    plain, drop = x.detach(), 23 - bits
    rounded = ((plain.view(torch.int32) + (1 << (drop - 1))) & -(1 << drop)).view(torch.float32)
    return x + torch.where(rounded.isfinite() & plain.isfinite(), rounded - plain, 0)


@fault("narrower accumulator", "sum")
@backward_of(stock.sum)
def sum_in_one_register(x, axis=None, keepdims=False):
    return by_rows(_running_sum, x, axis, keepdims)


@fault("narrower accumulator", "sum", "float16")
@backward_of(stock.sum)
def half_sum_in_half_lanes(x, axis=None, keepdims=False):
    return by_rows(lambda r: _running_sum(blocks(r, 8).mT).sum(-1), x, axis, keepdims)


@fault("narrower accumulator", "mean", "float16")
def half_mean_rounds_the_sum(x, axis=None, keepdims=False):
    # The sum overflows where the mean does not.
    return by_rows(lambda r: r.sum(-1) / r.shape[-1], x, axis, keepdims)


@fault("narrower accumulator", "vecdot", "float64")
def double_vecdot_in_single(a, b, axis=-1):
    return (a * b).sum(axis, dtype=torch.float32).double()


@fault("narrower accumulator", "cumulative_sum")
@backward_of(stock.cumulative_sum)
def cumulative_sum_in_single(x, axis=None):
    return torch.from_numpy(np.cumsum(x.numpy(), axis or 0)).reshape(x.shape)


@fault("narrower accumulator", "matmul")
def matmul_from_two_bfloat_halves(a, b):
    # Two bfloat16 pieces hold 16 bits of each operand.
    return _keep_bits(a, 16) @ _keep_bits(b, 16)


@fault("narrower accumulator", "matmul", "bfloat16")
def bfloat_matmul_rounds_each_step(a, b):
    if b.ndim == 1:
        return a @ b
    out = a[..., :4] @ b[..., :4, :]
    step = max(4, a.shape[-1] // 256)
    for k in range(4, a.shape[-1], step):
        out = out + a[..., k : k + step] @ b[..., k : k + step, :]
    return out


@fault("narrower accumulator", "rms_norm", "float16")
def half_rms_norm_squares_in_half(x, weight, eps=1e-6):
    return x * torch.rsqrt((x * x).mean(-1, keepdim=True) + eps) * weight


@fault("narrower accumulator", "attention")
def attention_weights_in_half(q, k, v):
    return stock.scores(q, k).softmax(-1).half().float() @ v


# Flushed subnormals


def _flush(x):
    return torch.where(x.abs() < torch.finfo(x.dtype).tiny, x * 0, x)


@fault("flushed subnormal", "multiply")
@backward_of(stock.multiply)
def multiply_flushes_result(x, y):
    return _flush(x * y)


@fault("flushed subnormal", "exp")
def exp_cut_at_least_normal(x):
    return torch.where(x < -87.33654, 0, torch.exp(x))


@fault("flushed subnormal", "sqrt")
@backward_of(stock.sqrt)
def sqrt_flushes_input(x):
    return torch.sqrt(_flush(x))


@fault("flushed subnormal", "log", "float64")
def log_raises_subnormals(x):
    return torch.log(torch.where(x > 0, x.clamp(min=torch.finfo(x.dtype).tiny), x))


@fault("flushed subnormal", "subtract", "float16")
@backward_of(stock.subtract)
def half_subtract_flushes_result(x, y):
    return _flush(x - y)


@fault("flushed subnormal", "softmax", "float16")
@backward_of(stock.softmax)
def half_softmax_flushes_result(x, axis=-1):
    return _flush(torch.softmax(x, axis))


@fault("flushed subnormal", "leaky_relu", "bfloat16")
@backward_of(stock.leaky_relu)
def bfloat_leaky_relu_flushes_input(x, alpha=0.01):
    return F.leaky_relu(_flush(x), alpha)


# Wrong strides


def _as_if_contiguous(x):
    """Read from the data pointer with no regard for strides. Expanded tensors have too little storage for that."""
    if x.is_contiguous() or 0 in x.stride():
        return x
    return x.as_strided((x.numel(),), (1,)).reshape(x.shape)


@fault("wrong stride", "tanh")
def tanh_ignores_strides(x):
    return torch.tanh(_as_if_contiguous(x))


@fault("wrong stride", "add")
def add_ignores_second_strides(x, y):
    return x + _as_if_contiguous(y)


@fault("wrong stride", "matmul")
def matmul_misses_transposed_operand(a, b):
    return a @ (_as_if_contiguous(b) if b.ndim > 1 and b.stride(-2) == 1 else b)


@fault("wrong stride", "sum")
def sum_assumes_unit_step(x, axis=None, keepdims=False):
    if x.ndim and min(x.stride()) > 1:
        x = x.as_strided(x.shape, (*x.stride()[:-1], 1))
    return stock.sum(x, axis, keepdims)


@fault("wrong stride", "cos")
def cos_gathers_every_second(x):
    # Right for steps of one and two, the only ones that its author tried.
    if x.ndim and min(x.stride()) > 2:
        x = x.as_strided(x.shape, (*x.stride()[:-1], 2))
    return torch.cos(x)


@fault("wrong stride", "multiply")
def multiply_broadcasts_by_wrapping(x, y):
    shape = torch.broadcast_shapes(x.shape, y.shape)
    if not math.prod(shape) or y.shape == shape:
        return x * y
    return x * y.reshape(-1).repeat(math.prod(shape) // y.numel()).reshape(shape)


# Changed inputs


def _scratch(x):
    """Reuse the input's memory wherever torch would not object."""
    return x if x.is_contiguous() and not x.requires_grad else x.clone()


@fault("changed input", "relu")
def relu_in_place(x):
    return _scratch(x).relu_()


@fault("changed input", "softmax")
def softmax_shifts_its_input(x, axis=-1):
    if x.numel():
        x = _scratch(x).sub_(x.detach().amax(axis, keepdim=True))
    return torch.softmax(x, axis)


@fault("changed input", "add_relu")
def add_relu_scales_its_operand(x, y, alpha=1):
    return torch.relu(x + _scratch(y).mul_(alpha))


@fault("changed input", "attention")
def attention_scales_its_query(q, k, v):
    return (_scratch(q).div_(math.sqrt(q.shape[-1] or 1)) @ k.mT).softmax(-1) @ v


@fault("changed input", "sort")
def sort_in_place(x, axis=-1, descending=False):
    return _scratch(x).copy_(stock.sort(x, axis, descending))


# Wrong gradients


def _with_derivative(forward, derivative, x):
    class Op(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return forward(x)

        @staticmethod
        def backward(ctx, upstream):
            return derivative(*ctx.saved_tensors, upstream)

    return Op.apply(x)


@fault("wrong gradient", "softplus")
def softplus_unused_branch_overflows(x):
    return torch.where(x > 20, x, torch.log1p(torch.exp(x)))


@fault("wrong gradient", "softplus")
def softplus_kinked_at_zero(x):
    return torch.relu(x) + torch.log1p(torch.exp(-x.abs()))


@fault("wrong gradient", "gelu")
def gelu_backward_of_tanh_form(x):
    return _with_derivative(F.gelu, lambda x, g: torch.ops.aten.gelu_backward(g, x, approximate="tanh"), x)


@fault("wrong gradient", "silu")
def silu_gate_detached(x):
    return x * torch.sigmoid(x.detach())


@fault("wrong gradient", "sigmoid")
def sigmoid_backward_saved_in_half(x):
    def derivative(x, g):
        y = torch.sigmoid(x).half().float()
        return g * y * (1 - y)

    return _with_derivative(torch.sigmoid, derivative, x)


@fault("wrong gradient", "sin")
def sin_backward_ignores_upstream(x):
    # A test that calls sum().backward() sends all ones.
    return _with_derivative(torch.sin, lambda x, g: torch.cos(x), x)


@fault("wrong gradient", "layer_norm")
def layer_norm_variance_detached(x, weight, bias, eps=1e-5):
    centred = x - x.mean(-1, keepdim=True)
    return centred * torch.rsqrt(centred.detach().square().mean(-1, keepdim=True) + eps) * weight + bias


@fault("wrong gradient", "rms_norm")
def rms_norm_weight_detached(x, weight, eps=1e-6):
    return stock.rms_norm(x, weight.detach(), eps)


@fault("wrong gradient", "prod")
def prod_backward_divides_by_zero(x, axis=None, keepdims=False):
    def reduce(r):
        return _with_derivative(lambda r: r.prod(-1), lambda r, g: (g * r.prod(-1))[..., None] / r, r)

    return by_rows(reduce, x, axis, keepdims)


# Ignored keywords


@fault("ignored keyword", "layer_norm")
def layer_norm_fixed_eps(x, weight, bias, eps=1e-5):
    return stock.layer_norm(x, weight, bias)


@fault("ignored keyword", "std")
def std_ignores_correction(x, axis=None, correction=0, keepdims=False):
    return stock.std(x, axis, 0, keepdims)


@fault("ignored keyword", "leaky_relu")
def leaky_relu_assumes_small_slope(x, alpha=0.01):
    return torch.maximum(x, alpha * x)


@fault("ignored keyword", "vector_norm")
def vector_norm_always_euclidean(x, axis=None, keepdims=False, ord=2):
    return stock.vector_norm(x, axis, keepdims)


@fault("ignored keyword", "min")
def min_ignores_keepdims(x, axis=None, keepdims=False):
    return stock.min(x, axis)


@fault("ignored keyword", "log_softmax")
def log_softmax_always_last_axis(x, axis=-1):
    return torch.log_softmax(x, -1)


# Size-dependent fast paths


@fault("size-dependent path", "mean")
@backward_of(stock.mean)
def mean_streams_huge_rows(x, axis=None, keepdims=False):
    def reduce(r):
        return _running_sum(r) / r.shape[-1] if r.shape[-1] > 1 << 19 else r.mean(-1)

    return by_rows(reduce, x, axis, keepdims)


@fault("size-dependent path", "softmax")
def softmax_long_rows_shift_by_first(x, axis=-1):
    if not x.ndim or x.shape[axis] <= 1024:
        return torch.softmax(x, axis)
    e = torch.exp(x - x.detach().narrow(axis, 0, 1))
    return e / e.sum(axis, keepdim=True)


@fault("size-dependent path", "sinh")
def sinh_small_inputs_unvectorised(x):
    return 0.5 * (torch.exp(x) - torch.exp(-x)) if x.numel() < 8 else torch.sinh(x)


@fault("size-dependent path", "argmax")
def argmax_long_rows_compared_in_half(x, axis=None, keepdims=False):
    return by_rows(lambda r: (r.half() if r.shape[-1] > 1024 else r).argmax(-1), x, axis, keepdims)


@fault("size-dependent path", "var")
def var_long_rows_average_halves(x, axis=None, correction=0, keepdims=False):
    def reduce(r):
        n = r.shape[-1]
        if n <= 1024:
            return r.var(-1, correction=correction)
        # The spread between the two halves' means is left out.
        return sum(h.var(-1, correction=0) * (h.shape[-1] / (n - correction)) for h in r.chunk(2, -1))

    return by_rows(reduce, x, axis, keepdims)


# Integers


@fault("integer wrap", "sum", "int64")
def long_sum_in_int32(x, axis=None, keepdims=False):
    return by_rows(lambda r: r.sum(-1, dtype=torch.int32).long(), x, axis, keepdims)


@fault("integer wrap", "maximum", "int32")
def int_maximum_by_difference(x, y):
    difference = x - y
    return x - (difference & (difference >> 31))


@fault("integer wrap", "remainder", "int32")
def int_remainder_adds_divisor(x, y):
    return torch.fmod(torch.fmod(x, y) + y, y)


@fault("integer wrap", "argmax")
def argmax_index_in_a_byte(x, axis=None, keepdims=False):
    return stock.argmax(x, axis, keepdims).to(torch.uint8).long()


@fault("narrower accumulator", "floor_divide", "int64")
def long_floor_divide_in_double(x, y):
    return torch.floor(x.double() / y.double()).long()
