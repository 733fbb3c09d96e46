"""Right kernels for the ops of today's models. Each has the seams at which a commit may change it."""

import math

import torch
import torch.nn.functional as F


def read_with(x, strides):
    """What a kernel reads that is handed x's first element and these strides. Past the buffer it finds zeros."""
    memory = x.detach().as_strided((x.untyped_storage().nbytes() // x.element_size(),), (1,), 0)
    places = torch.tensor(x.storage_offset())
    for length, stride in zip(x.shape, strides, strict=True):
        places = places[..., None] + stride * torch.arange(length)
    values = F.pad(memory, (0, 1))[places.clamp(max=len(memory))]
    return torch.where(values == x, x, values)  # keeps the gradient where the read was right


def packed_strides(x):
    return [math.prod(x.shape[axis + 1 :]) for axis in range(x.ndim)]


def with_backward(forward, backward):
    """A kernel of one input with a hand-written backward(x, y, upstream), where y is a private copy of the output."""

    class Op(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            y = forward(x)
            ctx.saved = x.detach(), y.clone()
            return y

        @staticmethod
        def backward(ctx, upstream):
            return backward(*ctx.saved, upstream)

    return lambda x: Op.apply(x)


def softmax_backward(x, y, upstream):
    return y * (upstream - (upstream * y).sum(-1, keepdim=True))


def last_softmax(x):
    return x.softmax(-1)


row_softmax = with_backward(last_softmax, softmax_backward)


def rms_norm(x, weight, eps=1e-6, store=torch.Tensor.to):
    wide = x.float()
    return store(wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + eps) * weight.float(), x.dtype)


def group_norm(x, weight, bias, groups=2, eps=1e-5):
    return F.group_norm(x.contiguous(), groups, weight.contiguous(), bias.contiguous(), eps)


def online_logsumexp(x, block, start=-math.inf, guarded=True):
    """The largest of each row, and the logarithm of the sum beside it."""
    top = torch.full((*x.shape[:-1], 1), start)
    total = torch.zeros_like(top)
    for part in x.float().split(block, -1):
        new = torch.maximum(top, part.detach().amax(-1, keepdim=True))
        shift = new.masked_fill(new == -math.inf, 0) if guarded else new
        total = total * (top - shift).exp() + (part - shift).exp().sum(-1, keepdim=True)
        top = new
    return top, total.log()


def online_log_softmax(x, block=4096, **changes):
    top, rest = online_logsumexp(x, block, **changes)
    return ((x - top) - rest).to(x.dtype)


def visible_keys(queries, keys, causal, bottom_right, window):
    behind = torch.arange(queries)[:, None] + (keys - queries) * bottom_right - torch.arange(keys)
    return ((behind >= 0) | (not causal)) & (behind.abs() < (window or math.inf))


def weighted(scores, seen, v, hidden=-math.inf):
    sees_any = seen.any(-1, keepdim=True)
    return (scores.masked_fill(~seen & sees_any, hidden).softmax(-1) * sees_any) @ v


def attention(q, k, v, causal=False, scale=None, bottom_right=False, window=None, softcap=None, enable_gqa=False):
    k, v = (each.repeat_interleave(q.shape[1] // each.shape[1], 1) for each in (k, v))
    scores = q @ k.mT * (scale or q.shape[-1] ** -0.5)
    scores = softcap * torch.tanh(scores / softcap) if softcap else scores
    return weighted(scores, visible_keys(*scores.shape[-2:], causal, bottom_right, window), v)


def masked_attention(q, k, v, mask):
    return weighted(q @ k.mT * q.shape[-1] ** -0.5, mask, v)


def cross_entropy(logits, target, label_smoothing=0.0, ignore_index=-100, reduction="none"):
    losses = F.cross_entropy(
        logits.float().flatten(0, -2),
        target.flatten(),
        label_smoothing=label_smoothing,
        ignore_index=ignore_index,
        reduction=reduction,
    )
    return losses.reshape(target.shape if reduction == "none" else ()).to(logits.dtype)


def linear_cross_entropy(x, weight, target, ignore_index=-100, reduction="none"):
    return cross_entropy(x @ weight.T, target, ignore_index=ignore_index, reduction=reduction)


def rotary_embedding(x, cos, sin, interleaved=False):
    width = 2 * cos.shape[-1]
    a, b = x[..., :width].unflatten(-1, (-1, 2) if interleaved else (2, -1)).unbind(interleaved - 2)
    turned = torch.stack([a * cos - b * sin, b * cos + a * sin], interleaved - 2)
    return torch.cat([turned.flatten(-2), x[..., width:]], -1)


def swiglu(gate, up):
    return (F.silu(gate.float()) * up).to(gate.dtype)


def add_rms_norm(x, residual, weight, eps=1e-6):
    return rms_norm(x + residual, weight, eps), x + residual


def topk_routing(logits, k=2, renormalize=True):
    weights, indices = logits.softmax(-1).topk(k)
    return weights / weights.sum(-1, keepdim=True) if renormalize else weights, indices


def grouped_matmul(x, weight, sizes):
    return torch.cat([rows @ matrix for rows, matrix in zip(x.split(sizes.tolist()), weight, strict=True)])


def linear(x, weight, bias):
    return x @ weight.T + bias


def row_scales(x, limit):
    return x.float().abs().amax(-1, keepdim=True) / limit


def quantize_float8(x):
    scale = row_scales(x, 448)
    return (x / scale.clamp(min=1e-30)).to(torch.float8_e4m3fn), scale


def quantize_int8(x):
    scale = row_scales(x, 127)
    return (x / scale.clamp(min=1e-30)).round().to(torch.int8), scale


def scaled_matmul_int8(x, weight, x_scale, weight_scale, total=torch.int32):
    blocks = zip(*(each.int().tensor_split(x_scale.shape[-1], -1) for each in (x, weight)), strict=True)
    return sum((a @ b.T).to(total) * x_scale[:, at, None] * weight_scale[:, at] for at, (a, b) in enumerate(blocks))


def logit(p):
    return torch.logit(p.double()).to(p.dtype)


def pow(x, y):
    # With an exponent for each element, torch takes none of its own short cuts.
    x, y = torch.broadcast_tensors(x, torch.as_tensor(y, dtype=x.dtype))
    return torch.pow(x, y.contiguous())


def complex_in_double(function):
    return lambda z: function(z.to(torch.complex128)).to(z.dtype)
