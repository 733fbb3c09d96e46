"""The ops outside the catalogue, as a user would write them. Frameworks are imported by the kernel that needs one."""

import numpy as np


def matmul_in_fortran_order(x, y):
    return np.matmul(x, y, order="F")


def weighted_logsumexp(x, weights):
    from scipy import special

    return special.logsumexp(x, axis=-1, b=weights)


def weighted_logsumexp_reference(x, weights):
    top = x.max(axis=-1, keepdims=True)
    total = (weights * np.exp(x - top)).sum(axis=-1)
    return np.log(total) + top[..., 0]


def exp_of_nan_multiple(x):
    import jax.numpy as jnp

    return jnp.exp(x * float("nan"))


def exp_of_nan_multiple_reference(x):
    return x * np.nan


def squared_lengths(rows, matrix):
    import jax

    return jax.vmap(lambda row: ((matrix @ row) ** 2).sum())(rows)


def squared_lengths_reference(rows, matrix):
    return ((rows @ matrix.T) ** 2).sum(axis=-1)


def looped_maximum(values):
    import jax

    return jax.lax.fori_loop(0, values.size, lambda index, best: jax.numpy.maximum(best, values[index]), values[0])


def looped_maximum_reference(values):
    return values.max()


def chained_products(matrices):
    import jax

    return jax.lax.scan(lambda state, matrix: (jax.numpy.tanh(state @ matrix), None), jax.numpy.eye(3), matrices)[0]


def chained_products_reference(matrices):
    state = np.eye(3)
    for matrix in matrices:
        state = np.tanh(state @ matrix)
    return state


def roughness(x):
    import jax.numpy as jnp

    return sum((jnp.diff(x, axis=axis) ** 2).sum() for axis in range(3))


def roughness_reference(x):
    return sum((np.diff(x, axis=axis) ** 2).sum() for axis in range(3))
