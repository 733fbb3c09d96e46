"""The ops of today's models in torch's words.

Where torch has no such function, the entry is the usual composition: computed in float32 at least, and rounded once.
"""

from __future__ import annotations

from opgauge_runner.probe.backends.base import Entry


def _wide(name: str) -> str:
    return f"{name}.to(torch.promote_types({name}.dtype, torch.float32))"


def _let(name: str, value: str, body: str) -> str:
    return f"(lambda {name}: {body})({value})"


def _loss(logits: str) -> str:
    # torch has the classes on the second axis.
    return (
        f"F.cross_entropy({logits}.flatten(0, -2), target.flatten(), label_smoothing=label_smoothing, "
        "ignore_index=ignore_index, reduction=reduction).reshape(target.shape if reduction == 'none' else ())"
    )


def _quantize(limit: int, stored: str) -> Entry:
    size = "(block or x.shape[-1])"
    scale = f"F.pad(x.float().abs(), (0, -x.shape[-1] % {size})).unflatten(-1, (-1, {size})).amax(-1) / {limit}"
    steps = f"(x.float() / scale.where(scale > 0, 1).repeat_interleave({size}, -1)[..., : x.shape[-1]])"
    return Entry(_let("scale", scale, f"({steps}{stored}, scale)"))


_X, _Y, _Z = map(_wide, "xyz")
_DIAGONAL, _REACH = "(y.shape[-2] - x.shape[-2]) * bottom_right", "((window or x.shape[-2] + y.shape[-2]) - 1)"
_SEEN = (
    "torch.ones(x.shape[-2], y.shape[-2], dtype=torch.bool, device=x.device)"
    f".tril({_DIAGONAL} + (0 if causal else {_REACH})).triu({_DIAGONAL} - {_REACH})"
)
_SHARED = ".repeat_interleave(x.shape[-3] // y.shape[-3], -3)"
_CAPPED = f"softcap * torch.tanh({_X} @ {_Y}{_SHARED}.mT * ((scale or x.shape[-1] ** -0.5) / softcap))"
_ATTENTION = (
    f"((({_CAPPED}).masked_fill(~seen, -1e30).softmax(-1) * seen) @ {_Z}{_SHARED}).to(x.dtype) if softcap "
    "else F.scaled_dot_product_attention(x, y, z, seen, scale=scale, enable_gqa=enable_gqa)"
)
_PAIRS = f"{_X}[..., : 2 * y.shape[-1]].unflatten(-1, (-1, 2) if interleaved else (2, -1)).unbind(-2 + interleaved)"
_TURNED = "torch.stack([pair[0] * y - pair[1] * z, pair[1] * y + pair[0] * z], -2 + interleaved).flatten(-2)"
_ROUTED = "((best.values / best.values.sum(-1, True) if renormalize else best.values).to(x.dtype), best.indices)"
_DEQUANTIZE = Entry("(x.float().unflatten(-1, (y.shape[-1], -1)) * y[..., None]).flatten(-2).to(y.dtype)")
# Each block's products are summed before they are scaled, so that those of int8 are exact.
_SCALED_MATMUL = Entry(
    "sum(rows.float() @ columns.float().T * z[:, at, None] * x3[:, at] for at, (rows, columns) in "
    "enumerate(zip(x.tensor_split(z.shape[-1], -1), y.tensor_split(z.shape[-1], -1)))).to(z.dtype)"
)

MODEL_ENTRIES = {
    "attention": Entry(
        f"{_let('seen', _SEEN, _ATTENTION)} if bottom_right or window or softcap or enable_gqa "
        "else F.scaled_dot_product_attention(x, y, z, is_causal=causal, scale=scale)"
    ),
    "masked_attention": Entry("F.scaled_dot_product_attention(x, y, z, x3, scale=scale)"),
    "rotary_embedding": Entry(
        _let("pair", _PAIRS, f"torch.cat([{_TURNED}.to(x.dtype), x[..., 2 * y.shape[-1] :]], -1)")
    ),
    "swiglu": Entry(f"(F.silu({_X}) * y).to(x.dtype)"),
    "geglu": Entry(f"(F.gelu({_X}, approximate=approximate) * y).to(x.dtype)"),
    "add_rms_norm": Entry(
        _let("total", f"{_X} + y", f"(F.rms_norm(total, x.shape[-1:], {_Z}, eps).to(x.dtype), total.to(x.dtype))")
    ),
    "cross_entropy": Entry(_let("target", "y", _loss("x"))),
    "linear_cross_entropy": Entry(_let("target", "z", _loss(f"F.linear({_X}, {_Y})") + ".to(x.dtype)")),
    "topk_routing": Entry(_let("best", f"{_X}.softmax(-1).topk(k)", _ROUTED)),
    "grouped_matmul": Entry("torch.cat([rows @ matrix for rows, matrix in zip(x.split(z.tolist()), y)])"),
    "quantize_int8": _quantize(127, ".round().to(torch.int8)"),
    "quantize_float8": _quantize(448, ".to(torch.float8_e4m3fn)"),
    **dict.fromkeys(("dequantize_int8", "dequantize_float8"), _DEQUANTIZE),
    **dict.fromkeys(("scaled_matmul_int8", "scaled_matmul_float8"), _SCALED_MATMUL),
}
