"""RMS norm over the last axis, in Pallas. A CPU runs it in Pallas's interpreter."""

from functools import partial

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl

ROWS = 8


def _kernel(x_ref, weight_ref, y_ref, *, length, eps):
    x = x_ref[...].astype(jnp.float32)
    inside = jax.lax.broadcasted_iota(jnp.int32, x.shape, 1) < length  # the block is wider than a row
    squares = jnp.sum(jnp.where(inside, x * x, 0), axis=1, keepdims=True)
    y = x * jax.lax.rsqrt(squares.astype(jnp.float32) / length + eps) * weight_ref[...].astype(jnp.float32)
    y_ref[...] = y.astype(y_ref.dtype)


@partial(jax.jit, static_argnames="eps")
def rms_norm(x, weight, eps=1e-6):
    if x.size == 0:
        return x
    rows = x.reshape(-1, x.shape[-1])
    width = pl.next_power_of_2(rows.shape[1])
    block = pl.BlockSpec((ROWS, width), lambda step: (step, 0))
    y = pl.pallas_call(
        partial(_kernel, length=rows.shape[1], eps=eps),
        out_shape=jax.ShapeDtypeStruct(rows.shape, x.dtype),
        grid=(pl.cdiv(len(rows), ROWS),),
        in_specs=[block, pl.BlockSpec((1, width), lambda step: (0, 0))],
        out_specs=block,
        interpret=jax.default_backend() == "cpu",
    )(rows, weight[None])
    return y.reshape(x.shape)
