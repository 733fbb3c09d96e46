"""The kernels that most commits start from, named after their ops, and the plumbing that the commits share."""

import functools
import math

import torch
import torch.nn.functional as F

from .entry import Entry


def recorder(entries, *, narrows_base=False):
    """Make a decorator that adds its function to `entries` as a head; the base defaults to the op's stock kernel.

    With `narrows_base`, the base takes only the head's keywords, so that no commit is flagged for dropping one.
    """

    def record(kind, op, dtype="float32", base=None, **settings):
        def add_entry(head):
            whole = base or globals()[op]
            narrowed = functools.wraps(head)(lambda *arrays, **keywords: whole(*arrays, **keywords))
            entries.append(Entry(head.__name__, kind, op, dtype, narrowed if narrows_base else whole, head, settings))
            return head

        return add_entry

    return record


def by_rows(reduce, x, axis, keepdims):
    """Reduce over any axes with a function that only reduces the last."""
    axes = range(x.ndim) if axis is None else [axis] if isinstance(axis, int) else axis
    gone = sorted(a % x.ndim for a in axes) if x.ndim else []
    kept = [a for a in range(x.ndim) if a not in gone]
    rows = x.permute(kept + gone).reshape([x.shape[a] for a in kept] + [math.prod(x.shape[a] for a in gone)])
    out = reduce(rows)
    return out.reshape([1 if a in gone else n for a, n in enumerate(x.shape)]) if keepdims else out


def blocks(rows, size):
    """Cut the last axis into blocks, padded with zeros."""
    count = -(-rows.shape[-1] // size)
    return F.pad(rows, (0, count * size - rows.shape[-1])).reshape(*rows.shape[:-1], count, size)


def backward_of(old):
    """Pair a new forward kernel with the backward of `old`, as a commit that touches only the forward does."""

    def decorate(new):
        class Op(torch.autograd.Function):
            @staticmethod
            def forward(ctx, keywords, *arrays):
                ctx.keywords = keywords
                ctx.save_for_backward(*arrays)
                return new(*(a.detach() for a in arrays), **keywords)

            @staticmethod
            def backward(ctx, upstream):
                with torch.enable_grad():
                    arrays = [a.detach().requires_grad_() for a in ctx.saved_tensors]
                    return None, *torch.autograd.grad(old(*arrays, **ctx.keywords), arrays, upstream)

        @functools.wraps(new)
        def kernel(*arrays, **keywords):
            return Op.apply(keywords, *arrays)

        return kernel

    return decorate


# Torch's builtins have no signature to inspect, so a caller could not tell which keywords they take.
def _unary(function):
    return lambda x: function(x)


def _binary(function):
    return lambda x, y: function(x, y)


abs = _unary(torch.abs)
acosh = _unary(torch.acosh)
asinh = _unary(torch.asinh)
atanh = _unary(torch.atanh)
cos = _unary(torch.cos)
cosh = _unary(torch.cosh)
erf = _unary(torch.erf)
erfc = _unary(torch.erfc)
exp = _unary(torch.exp)
expm1 = _unary(torch.expm1)
log = _unary(torch.log)
log1p = _unary(torch.log1p)
log2 = _unary(torch.log2)
logit = _unary(torch.logit)
reciprocal = _unary(torch.reciprocal)
relu = _unary(torch.relu)
round = _unary(torch.round)
rsqrt = _unary(torch.rsqrt)
sigmoid = _unary(torch.sigmoid)
sin = _unary(torch.sin)
sinh = _unary(torch.sinh)
sqrt = _unary(torch.sqrt)
square = _unary(torch.square)
tan = _unary(torch.tan)
tanh = _unary(torch.tanh)
gelu = _unary(F.gelu)
mish = _unary(F.mish)
silu = _unary(F.silu)
softplus = _unary(F.softplus)
gammaln = _unary(torch.lgamma)
add = _binary(torch.add)
atan2 = _binary(torch.atan2)
divide = _binary(torch.divide)
floor_divide = _binary(torch.floor_divide)
hypot = _binary(torch.hypot)
logaddexp = _binary(torch.logaddexp)
maximum = _binary(torch.maximum)
minimum = _binary(torch.minimum)
multiply = _binary(torch.multiply)
pow = _binary(torch.pow)
remainder = _binary(torch.remainder)
subtract = _binary(torch.subtract)
xlogy = _binary(torch.xlogy)
matmul = _binary(torch.matmul)


def ndtr(x):
    return 0.5 * torch.erfc(-x / math.sqrt(2))


def elu(x, alpha=1.0):
    return F.elu(x, alpha)


def leaky_relu(x, alpha=0.01):
    return F.leaky_relu(x, alpha)


def add_relu(x, y, alpha=1):
    return torch.relu(x + alpha * y)


def softmax(x, axis=-1):
    return torch.softmax(x, axis)


def log_softmax(x, axis=-1):
    return torch.log_softmax(x, axis)


def logsumexp(x, axis=None, keepdims=False):
    return by_rows(lambda r: r.logsumexp(-1), x, axis, keepdims)


def sum(x, axis=None, keepdims=False):
    return by_rows(lambda r: r.sum(-1), x, axis, keepdims)


def mean(x, axis=None, keepdims=False):
    return by_rows(lambda r: r.mean(-1), x, axis, keepdims)


def prod(x, axis=None, keepdims=False):
    return by_rows(lambda r: r.prod(-1), x, axis, keepdims)


def max(x, axis=None, keepdims=False):
    return by_rows(lambda r: r.amax(-1), x, axis, keepdims)


def min(x, axis=None, keepdims=False):
    return by_rows(lambda r: r.amin(-1), x, axis, keepdims)


def argmax(x, axis=None, keepdims=False):
    return by_rows(lambda r: r.argmax(-1), x, axis, keepdims)


def var(x, axis=None, correction=0, keepdims=False):
    return by_rows(lambda r: r.var(-1, correction=correction), x, axis, keepdims)


def std(x, axis=None, correction=0, keepdims=False):
    return by_rows(lambda r: r.std(-1, correction=correction), x, axis, keepdims)


def vector_norm(x, axis=None, keepdims=False, ord=2):
    return by_rows(lambda r: torch.linalg.vector_norm(r, ord, -1), x, axis, keepdims)


def cumulative_sum(x, axis=None):
    return x.cumsum(axis or 0)


def sort(x, axis=-1, descending=False):
    return x.sort(dim=axis, descending=descending, stable=True).values


def vecdot(a, b, axis=-1):
    return (a.conj() * b).sum(axis)


def layer_norm(x, weight, bias, eps=1e-5):
    return F.layer_norm(x, x.shape[-1:], weight, bias, eps)


def rms_norm(x, weight, eps=1e-6):
    return F.rms_norm(x, x.shape[-1:], weight, eps)


def cross_entropy(logits, target):
    return F.cross_entropy(logits, target, reduction="none")


def scores(q, k):
    return q @ k.mT / math.sqrt(q.shape[-1] or 1)


def attention(q, k, v):
    return scores(q, k).softmax(-1) @ v
