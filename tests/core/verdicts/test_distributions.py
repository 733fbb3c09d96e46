import numpy as np
import pytest

from opgauge.numerics.distributions import difference

X = np.random.default_rng(0).standard_normal((32, 64))
EPS = 2.0**-23


def calls(op, salt):
    return np.stack([op(np.random.default_rng([salt, seed])) for seed in [*range(65), 0]])


def dropout(rng, p=0.1, shape=X.shape):
    return X * (rng.random(shape) >= p) / (1 - p)


@pytest.mark.parametrize(
    "op",
    [
        dropout,
        lambda rng: dropout(rng, shape=(32, 1)),  # whole rows, so that a call's elements are far from independent
        lambda rng: rng.multinomial(3, [0.5, 0.3, 0.2]).astype(float),
        lambda rng: X + rng.standard_cauchy(X.shape),
    ],
)
def test_other_draws_of_one_distribution_pass(op):
    baseline = calls(op, 0)
    assert [difference(calls(op, salt) * (1 + EPS), baseline, EPS) for salt in range(1, 21)] == [None] * 20


@pytest.mark.parametrize(
    ("op", "said"),
    [
        (lambda rng: dropout(rng) * 0.9, "spread"),
        (lambda rng: dropout(rng, 0.12) * (0.88 / 0.9) ** 0.5, "share of zeros"),
        (lambda rng: dropout(rng)[::-1], "agreement"),
        (lambda rng: dropout(np.random.default_rng(1)), "its "),
        (lambda rng: dropout(rng, shape=(64,)), "joint change of rows"),
        (lambda rng: dropout(np.random.default_rng()), "under the same seed"),
        (lambda rng: dropout(rng) * np.nan, "not finite"),
    ],
)
def test_another_distribution_is_told_apart(op, said):
    assert said in difference(calls(op, 1), calls(dropout, 0), EPS)[1]


def test_one_row_that_samples_from_another_row_s_tokens_is_told():
    tokens = np.random.default_rng(0).permutation(100_000)[:150].reshape(3, 50)

    def sampled(rng, rows=(0, 1, 2)):
        return tokens[rows, np.minimum(rng.geometric(0.1, 3), 49)].astype(float)

    baseline = calls(sampled, 0)
    assert [difference(calls(sampled, salt), baseline, 0) for salt in range(1, 21)] == [None] * 20
    assert "element 2 never" in difference(calls(lambda rng: sampled(rng, (0, 1, 1)), 1), baseline, 0)[1]
