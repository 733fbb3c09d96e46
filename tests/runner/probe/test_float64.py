import numpy as np
import pytest
import torch

from opgauge_runner.probe.float64 import WideArray, jax_in_float64, numpy_in_float64, torch_in_float64

X = np.random.default_rng(0).standard_normal((4, 33))
TABLE = torch.arange(33.0) / 8


def exact(x):
    return x / np.sqrt((x * x).mean(-1, keepdims=True))


def test_torch_casts_are_lifted_in_both_passes():
    def norm(x):
        narrow = x.to(torch.float32)
        total = torch.zeros(4, 1, dtype=torch.bfloat16)
        total += narrow.pow(2).mean(-1, keepdim=True, dtype=torch.float32)
        return (narrow * total.rsqrt()).half() * TABLE[:33] * (torch.arange(1) + 1) / 3

    x, plain = torch.tensor(X, requires_grad=True), torch.tensor(X, requires_grad=True)
    with torch_in_float64():
        result = norm(x)
        result.sum().backward()
    wanted = plain * plain.pow(2).mean(-1, keepdim=True).rsqrt() * TABLE / 3
    wanted.sum().backward()
    torch.testing.assert_close((result, x.grad), (wanted, plain.grad), rtol=0, atol=1e-14)
    assert torch.get_default_dtype() == torch.float32


def test_a_cast_to_float8_is_part_of_the_op():
    with torch_in_float64():
        assert torch.tensor(1.03).to(torch.float8_e4m3fn).float().item() == 1


def test_jax_casts_are_lifted_inside_jit():
    jax = pytest.importorskip("jax")
    jnp = jax.numpy

    @jax.jit
    def norm(x):
        narrow = x.astype(jnp.float32)
        return (narrow * jax.lax.rsqrt(jnp.mean(narrow**2, -1, keepdims=True, dtype=jnp.float32))).astype(jnp.bfloat16)

    with jax_in_float64():
        result, slope = norm(jnp.asarray(X)), jax.grad(lambda x: (norm(x) ** 2).sum())(jnp.asarray(X))
    np.testing.assert_allclose(result, exact(X), rtol=1e-14)
    np.testing.assert_allclose(slope, 0, atol=1e-14)


def numpy_norm(x):
    narrow = np.asarray(x.astype("float16"), dtype=np.float32)
    return narrow / np.sqrt((narrow * narrow).mean(-1, keepdims=True, dtype=np.float32))


def test_numpy_casts_are_lifted():
    with numpy_in_float64(numpy_norm):
        result = numpy_norm(X.view(WideArray))
    np.testing.assert_allclose(result, exact(X), rtol=1e-15)
    assert numpy_norm(X).dtype == np.float32
