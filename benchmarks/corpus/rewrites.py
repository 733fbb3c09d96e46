"""Commits that change output bits and leave the error the same size, or lessen it."""

import math

import numpy as np
import scipy.special
import torch
import torch.nn.functional as F

from . import stock
from .entry import Entry
from .stock import backward_of, blocks, by_rows

REWRITES: list[Entry] = []
rewrite = stock.recorder(REWRITES)

# Reorderings: the error stays the same size


def _even_odd_sum(r):
    return r[..., ::2].sum(-1) + r[..., 1::2].sum(-1)


def _flip(x, axis):
    return x.flip(axis) if x.ndim else x


@rewrite("reordering", "sum")
def sum_reversed(x, axis=None, keepdims=False):
    return by_rows(lambda r: r.flip(-1).sum(-1), x, axis, keepdims)


@rewrite("reordering", "sum")
def sum_in_blocks(x, axis=None, keepdims=False):
    return by_rows(lambda r: blocks(r, 64).sum(-1).sum(-1), x, axis, keepdims)


@rewrite("reordering", "sum")
def sum_as_tree(x, axis=None, keepdims=False):
    def reduce(r):
        while r.shape[-1] > 1:
            r = blocks(r, 2).sum(-1)
        return r.sum(-1)

    return by_rows(reduce, x, axis, keepdims)


@rewrite("reordering", "sum", "float64")
def double_sum_rotated(x, axis=None, keepdims=False):
    return by_rows(lambda r: r.roll(1, -1).sum(-1), x, axis, keepdims)


@rewrite("reordering", "sum", "complex64")
def complex_sum_reversed(x, axis=None, keepdims=False):
    return by_rows(lambda r: r.flip(-1).sum(-1), x, axis, keepdims)


@rewrite("reordering", "sum", "float16")
def half_sum_in_single_blocks(x, axis=None, keepdims=False):
    return by_rows(lambda r: blocks(r.float(), 32).sum(-1).sum(-1).half(), x, axis, keepdims)


@rewrite("reordering", "mean")
def mean_of_two_halves(x, axis=None, keepdims=False):
    def reduce(r):
        n = r.shape[-1]
        return (r[..., : n // 2].sum(-1) + r[..., n // 2 :].sum(-1)) / n

    return by_rows(reduce, x, axis, keepdims)


@rewrite("reordering", "mean", "float64")
def double_mean_in_blocks(x, axis=None, keepdims=False):
    return by_rows(lambda r: blocks(r, 32).sum(-1).sum(-1) / r.shape[-1], x, axis, keepdims)


@rewrite("reordering", "prod")
@backward_of(stock.prod)
def prod_reversed(x, axis=None, keepdims=False):
    return by_rows(lambda r: r.flip(-1).prod(-1), x, axis, keepdims)


@rewrite("reordering", "var", "float64")
@backward_of(stock.var)
def double_var_reversed(x, axis=None, correction=0, keepdims=False):
    return by_rows(lambda r: r.flip(-1).var(-1, correction=correction), x, axis, keepdims)


def _var_two_pass(x, axis=None, correction=0, keepdims=False, *, total=lambda r: r.sum(-1)):
    def reduce(r):
        centred = r - r.double().mean(-1, keepdim=True).float()
        return total(centred * centred) / max(r.shape[-1] - correction, 0)

    return by_rows(reduce, x, axis, keepdims)


def _var_plain(x, axis=None, correction=0, keepdims=False):
    return _var_two_pass(x, axis, correction, keepdims)


@rewrite("reordering", "var", base=_var_plain)
def var_two_accumulators(x, axis=None, correction=0, keepdims=False):
    return _var_two_pass(x, axis, correction, keepdims, total=_even_odd_sum)


@rewrite("reordering", "vector_norm")
def vector_norm_rotated(x, axis=None, keepdims=False, ord=2):
    return by_rows(lambda r: torch.linalg.vector_norm(r.roll(1, -1), ord, -1), x, axis, keepdims)


@rewrite("reordering", "logsumexp")
def logsumexp_reversed(x, axis=None, keepdims=False):
    return by_rows(lambda r: r.flip(-1).logsumexp(-1), x, axis, keepdims)


@rewrite("reordering", "softmax")
def softmax_reversed(x, axis=-1):
    return _flip(torch.softmax(_flip(x, axis), axis), axis)


@rewrite("reordering", "log_softmax")
def log_softmax_reversed(x, axis=-1):
    return _flip(torch.log_softmax(_flip(x, axis), axis), axis)


@rewrite("reordering", "cross_entropy")
def cross_entropy_classes_reversed(logits, target):
    return stock.cross_entropy(logits.flip(-1), logits.shape[-1] - 1 - target)


@rewrite("reordering", "vecdot")
def vecdot_even_and_odd(a, b, axis=-1):
    return _even_odd_sum((a * b).movedim(axis, -1))


@rewrite("reordering", "vecdot", "float64")
def double_vecdot_reversed(a, b, axis=-1):
    return (a * b).flip(axis).sum(axis)


def _split_k(a, b):
    k = a.shape[-1] // 2
    low, high = b.split([k, a.shape[-1] - k], 0 if b.ndim == 1 else -2)
    return a[..., :k] @ low + a[..., k:] @ high


@rewrite("reordering", "matmul")
def matmul_split_k(a, b):
    return _split_k(a, b)


@rewrite("reordering", "matmul")
def matmul_pairs_swapped(a, b):
    n = a.shape[-1]
    order = (torch.arange(n) ^ 1).clamp(max=n - 1)
    return a.index_select(-1, order) @ b.index_select(0 if b.ndim == 1 else -2, order)


@rewrite("reordering", "attention")
def attention_keys_reversed(q, k, v):
    return stock.attention(q, k.flip(-2), v.flip(-2))


@rewrite("reordering", "attention")
def attention_values_split(q, k, v):
    return _split_k(stock.scores(q, k).softmax(-1), v)


@rewrite("reordering", "rms_norm")
def rms_norm_reversed(x, weight, eps=1e-6):
    return stock.rms_norm(x.flip(-1), weight.flip(-1), eps).flip(-1)


# Harmless reciprocals: the error stays the same size


@rewrite("reciprocal", "mean")
@backward_of(stock.mean)
def mean_times_reciprocal(x, axis=None, keepdims=False):
    return by_rows(lambda r: r.sum(-1) * (1 / r.shape[-1] if r.shape[-1] else math.nan), x, axis, keepdims)


def _shifted_exp(x, axis):
    return torch.exp(x - x.detach().amax(axis, keepdim=True)) if x.numel() else x


def _softmax_divided(x, axis=-1):
    e = _shifted_exp(x, axis)
    return e / e.sum(axis, keepdim=True)


@rewrite("reciprocal", "softmax", base=backward_of(stock.softmax)(_softmax_divided))
@backward_of(stock.softmax)
def softmax_times_reciprocal(x, axis=-1):
    e = _shifted_exp(x, axis)
    return e * e.sum(axis, keepdim=True).reciprocal()


@backward_of(stock.rms_norm)
def _rms_norm_divided(x, weight, eps=1e-6):
    return x / torch.sqrt((x * x).mean(-1, keepdim=True) + eps) * weight


@rewrite("reciprocal", "rms_norm", base=_rms_norm_divided)
def rms_norm_times_rsqrt(x, weight, eps=1e-6):
    return stock.rms_norm(x, weight, eps)


def _centre(x, eps):
    centred = x - x.mean(-1, keepdim=True)
    return centred, (centred * centred).mean(-1, keepdim=True) + eps


@backward_of(stock.layer_norm)
def _layer_norm_divided(x, weight, bias, eps=1e-5):
    centred, var = _centre(x, eps)
    return centred / torch.sqrt(var) * weight + bias


@rewrite("reciprocal", "layer_norm", base=_layer_norm_divided)
@backward_of(stock.layer_norm)
def layer_norm_times_rsqrt(x, weight, bias, eps=1e-5):
    centred, var = _centre(x, eps)
    return centred * torch.rsqrt(var) * weight + bias


@rewrite("reordering", "layer_norm", base=_layer_norm_divided)
@backward_of(stock.layer_norm)
def layer_norm_squares_reversed(x, weight, bias, eps=1e-5):
    centred = x - x.mean(-1, keepdim=True)
    return centred / torch.sqrt((centred * centred).flip(-1).mean(-1, keepdim=True) + eps) * weight + bias


@rewrite("reciprocal", "attention")
def attention_times_scale(q, k, v):
    return (q @ k.mT * (q.shape[-1] or 1) ** -0.5).softmax(-1) @ v


@rewrite("reciprocal", "log2", base=lambda x: torch.log(x) / math.log(2))
def log2_times_reciprocal(x):
    return torch.log(x) * math.log2(math.e)


@rewrite("reciprocal", "ndtr")
def ndtr_times_reciprocal(x):
    return 0.5 * torch.erfc(-x * math.sqrt(0.5))


@rewrite("reciprocal", "gelu", base=lambda x: 0.5 * x * torch.erfc(-x / math.sqrt(2)))
def gelu_times_reciprocal(x):
    return 0.5 * x * torch.erfc(-x * math.sqrt(0.5))


@rewrite("reciprocal", "silu")
@backward_of(stock.silu)
def silu_times_sigmoid(x):
    # Far out the sigmoid is subnormal and has too few bits.
    return torch.where(x < -80, F.silu(x), x * torch.sigmoid(x))


# Equivalent formulas: the error stays the same size


@rewrite("equivalent formula", "sigmoid")
@backward_of(stock.sigmoid)
def sigmoid_two_branches(x):
    e = torch.exp(-x.abs())
    return torch.where(x < 0, e, 1) / (1 + e)


@rewrite("equivalent formula", "softplus")
@backward_of(stock.softplus)
def softplus_by_magnitude(x):
    return torch.relu(x) + torch.log1p(torch.exp(-x.abs()))


@rewrite("equivalent formula", "mish")
@backward_of(stock.mish)
def mish_rational(x):
    e = torch.exp(x.clamp(max=20))
    n = e * (e + 2)
    return x * (n / (n + 2))


@rewrite("equivalent formula", "elu")
@backward_of(stock.elu)
def elu_from_expm1(x, alpha=1.0):
    return torch.where(x > 0, x, alpha * torch.expm1(x))


@rewrite("equivalent formula", "logaddexp")
@backward_of(stock.logaddexp)
def logaddexp_from_primitives(x, y):
    gap = torch.where(x == y, 0, (x - y).abs())
    return torch.maximum(x, y) + torch.log1p(torch.exp(-gap))


@rewrite("equivalent formula", "xlogy")
@backward_of(stock.xlogy)
def xlogy_from_primitives(x, y):
    return torch.where((x == 0) & ~y.isnan(), 0, x * torch.log(y))


@rewrite("equivalent formula", "softmax")
@backward_of(stock.softmax)
def softmax_from_primitives(x, axis=-1):
    return _softmax_divided(x, axis)


@rewrite("equivalent formula", "log_softmax")
@backward_of(stock.log_softmax)
def log_softmax_from_primitives(x, axis=-1):
    shifted = x - x.amax(axis, keepdim=True) if x.numel() else x
    return shifted - torch.log(torch.exp(shifted).sum(axis, keepdim=True))


@rewrite("equivalent formula", "tanh")
@backward_of(stock.tanh)
def tanh_from_double_expm1(x):
    e = torch.expm1(2 * x.double().clamp(-20, 20))
    return (e / (e + 2)).float()


@rewrite("equivalent formula", "tan")
@backward_of(stock.tan)
def tan_from_double_ratio(x):
    return (torch.sin(x.double()) / torch.cos(x.double())).float()


@rewrite("equivalent formula", "exp")
@backward_of(stock.exp)
def exp_from_double_exp2(x):
    return torch.exp2(x.double() * math.log2(math.e)).float()


@rewrite("equivalent formula", "log")
@backward_of(stock.log)
def log_from_double_log2(x):
    return (torch.log2(x.double()) * math.log(2)).float()


@rewrite("equivalent formula", "cosh")
@backward_of(stock.cosh)
def cosh_from_double_exp(x):
    e = torch.exp(x.double().abs())
    return (0.5 * (e + 1 / e)).float()


@rewrite("equivalent formula", "add_relu")
def add_relu_fused(x, y, alpha=1):
    return torch.relu(torch.add(x, y, alpha=alpha))


# Another library's routine: the error stays the same size


def _call(routine, *arrays, **keywords):
    with np.errstate(all="ignore"):
        return torch.from_numpy(np.array(routine(*(a.numpy() for a in arrays), **keywords)))


@rewrite("other library", "exp", "float64")
@backward_of(stock.exp)
def double_exp_from_numpy(x):
    return _call(np.exp, x)


@rewrite("other library", "log1p", "float64")
@backward_of(stock.log1p)
def double_log1p_from_numpy(x):
    return _call(np.log1p, x)


@rewrite("other library", "sin", "float64")
@backward_of(stock.sin)
def double_sin_from_numpy(x):
    return _call(np.sin, x)


@rewrite("other library", "atan2", "float64")
@backward_of(stock.atan2)
def double_atan2_from_numpy(x, y):
    return _call(np.arctan2, x, y)


@rewrite("other library", "hypot")
@backward_of(stock.hypot)
def hypot_from_numpy(x, y):
    return _call(np.hypot, x, y)


@rewrite("other library", "erf")
@backward_of(stock.erf)
def erf_from_scipy(x):
    return _call(scipy.special.erf, x)


@rewrite("other library", "erfc")
@backward_of(stock.erfc)
def erfc_from_scipy(x):
    return _call(scipy.special.erfc, x)


@rewrite("other library", "sigmoid")
@backward_of(stock.sigmoid)
def sigmoid_from_scipy(x):
    return _call(scipy.special.expit, x)


@rewrite("other library", "logaddexp", "float64")
@backward_of(stock.logaddexp)
def double_logaddexp_from_numpy(x, y):
    return _call(np.logaddexp, x, y)


# Wider intermediates: the error lessens


@rewrite("wider accumulator", "sum")
def sum_in_double(x, axis=None, keepdims=False):
    return stock.sum(x.double(), axis, keepdims).float()


@rewrite("wider accumulator", "prod")
def prod_in_double(x, axis=None, keepdims=False):
    return stock.prod(x.double(), axis, keepdims).float()


@rewrite("wider accumulator", "vector_norm")
def vector_norm_in_double(x, axis=None, keepdims=False, ord=2):
    return stock.vector_norm(x.double(), axis, keepdims, ord).float()


@rewrite("wider accumulator", "matmul")
def matmul_in_double(a, b):
    return (a.double() @ b.double()).float()


@rewrite("wider accumulator", "vecdot", "bfloat16")
def bfloat_vecdot_products_in_single(a, b, axis=-1):
    return stock.vecdot(a.float(), b.float(), axis).bfloat16()


@rewrite("wider accumulator", "logsumexp", "float16")
def half_logsumexp_in_single(x, axis=None, keepdims=False):
    return stock.logsumexp(x.float(), axis, keepdims).half()


@rewrite("wider accumulator", "layer_norm")
def layer_norm_in_double(x, weight, bias, eps=1e-5):
    centred, var = _centre(x.double(), eps)
    return (centred * torch.rsqrt(var) * weight.double() + bias.double()).float()


@rewrite("wider accumulator", "cross_entropy")
def cross_entropy_in_double(logits, target):
    return stock.cross_entropy(logits.double(), target).float()


@rewrite("wider accumulator", "attention", "bfloat16")
def bfloat_attention_in_single(q, k, v):
    return stock.attention(q.float(), k.float(), v.float()).bfloat16()


@rewrite("wider intermediate", "rsqrt")
def rsqrt_in_double(x):
    return torch.rsqrt(x.double()).float()


@rewrite("wider intermediate", "pow")
def pow_in_double(x, y):
    return torch.pow(x.double(), y.double()).float()


@rewrite("wider intermediate", "logit")
def logit_in_double(x):
    return torch.logit(x.double()).float()


@rewrite("wider intermediate", "gammaln")
def gammaln_in_double(x):
    return torch.lgamma(x.double()).float()


@rewrite("wider intermediate", "asinh")
def asinh_in_double(x):
    return torch.asinh(x.double()).float()


@rewrite("wider intermediate", "leaky_relu")
def leaky_relu_slope_in_double(x, alpha=0.01):
    return F.leaky_relu(x.double(), alpha).float()


@rewrite("wider intermediate", "ndtr", "float16")
def half_ndtr_in_single(x):
    return stock.ndtr(x.float()).half()


@rewrite("wider intermediate", "multiply", "complex64")
def complex_multiply_in_double(x, y):
    return (x.to(torch.complex128) * y.to(torch.complex128)).to(torch.complex64)


# Guards added: the error lessens


@rewrite("guard added", "hypot", base=lambda x, y: torch.sqrt(x * x + y * y))
def hypot_scaled(x, y):
    return torch.hypot(x, y)


def _exp_minus_one(x):
    return torch.exp(x) - 1


@rewrite("guard added", "expm1", base=_exp_minus_one)
@backward_of(_exp_minus_one)
def expm1_exact_near_zero(x):
    return torch.where(x.abs() < 1, torch.expm1(x), torch.exp(x) - 1)


@rewrite("guard added", "softplus", base=lambda x: torch.log1p(torch.exp(x)))
def softplus_linear_when_large(x):
    return F.softplus(x)


def _int_floor_divide_in_single(x, y):
    return torch.floor(x.float() / y.float()).int()


@rewrite("wider intermediate", "floor_divide", "int32", base=_int_floor_divide_in_single)
def int_floor_divide_exact(x, y):
    return torch.floor(x.double() / y.double()).int()
