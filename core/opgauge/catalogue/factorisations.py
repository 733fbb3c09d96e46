"""Matrix factorisations in any precision. LAPACK stops at float64, which cannot judge float64."""

from typing import Any

import numpy as np

from opgauge.numerics.formats import Array


def transposed(matrices: Array) -> Array:
    return matrices.swapaxes(-1, -2)


def _eliminate(matrices: Array, right: Array) -> tuple[Array, Array]:
    """Gauss-Jordan with partial pivoting: the solutions, and pivots whose product is the determinant."""
    size = matrices.shape[-1]
    work = np.concatenate([matrices, right], axis=-1)
    work = work.reshape(-1, *work.shape[-2:])
    batch = np.arange(len(work))
    pivots = np.empty((len(work), size), work.dtype)
    for column in range(size):
        best = column + np.abs(work[:, column:, column]).argmax(axis=1)
        row = work[batch, best]
        work[batch, best] = work[:, column].copy()
        pivots[:, column] = np.where(best == column, 1, -1) * row[:, column]
        row = row / row[:, column, None]
        work -= work[:, :, column, None] * row[:, None, :]
        work[:, column] = row
    return work[..., size:].reshape(right.shape), pivots.reshape(matrices.shape[:-1])


def solve(matrices: Array, right: Array) -> Array:
    return _eliminate(matrices, right)[0]


def inv(matrices: Array) -> Array:
    return solve(matrices, np.broadcast_to(np.eye(matrices.shape[-1], dtype=matrices.dtype), matrices.shape))


def det(matrices: Array) -> Any:
    return _eliminate(matrices, matrices[..., :0])[1].prod(axis=-1)


def cholesky(matrices: Array) -> Array:
    lower = np.zeros_like(matrices)
    for column in range(matrices.shape[-1]):
        rest = matrices[..., column:, column] - (lower[..., column:, :] * lower[..., column, None, :]).sum(axis=-1)
        lower[..., column:, column] = rest / np.sqrt(rest[..., :1])
    return lower


def qr(matrices: Array) -> tuple[Array, Array]:
    """By way of the Gram matrix, which costs nothing on the well-conditioned inputs used here."""
    upper = transposed(cholesky(transposed(matrices) @ matrices))
    return matrices @ inv(upper), upper


def eigh(matrices: Array) -> tuple[Array, Array]:
    """LAPACK's vectors, after one step of first-order perturbation in the input's own precision."""
    symmetric = np.tril(matrices) + transposed(np.tril(matrices, -1))
    vectors = np.linalg.eigh(symmetric.astype(np.float64))[1].astype(matrices.dtype)
    identity = np.eye(matrices.shape[-1], dtype=bool)
    defect = identity - transposed(vectors) @ vectors
    projected = transposed(vectors) @ symmetric @ vectors
    values = np.diagonal(projected, axis1=-2, axis2=-1) / (1 - np.diagonal(defect, axis1=-2, axis2=-1))
    gaps = values[..., None, :] - values[..., :, None]
    step = np.where(gaps == 0, defect / 2, (projected + values[..., None, :] * defect) / np.where(gaps == 0, 1, gaps))
    return values, vectors + vectors @ step


def svd(matrices: Array) -> tuple[Array, Array, Array]:
    """The reduced form, for matrices at least as tall as they are wide."""
    squares, right = eigh(transposed(matrices) @ matrices)
    values, right = np.sqrt(squares[..., ::-1]), right[..., ::-1]
    return matrices @ right / values[..., None, :], values, transposed(right)
