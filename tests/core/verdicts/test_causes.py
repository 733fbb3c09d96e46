"""Subtracting one profile from another, on profiles written out here."""

import pytest

from opgauge.evidence import Profile, Stack
from opgauge.reporting.costs import cause_text
from opgauge.verdicts.causes import causes_of, is_explained_by_calls

KERNEL = "softmax (kernels.py)"


def sampled(*rows, samples=1000):
    stacks = [Stack(frames=[KERNEL, *frames], base=base * 1e-6, head=head * 1e-6) for frames, base, head in rows]
    return Profile(kind="samples", stacks=stacks, samples=(samples, samples))


def ops(*rows):
    keys = ("base", "head", "base_calls", "head_calls")
    stacks = [
        Stack(frames=frames, **dict(zip(keys, (base * 1e-6, head * 1e-6, *calls), strict=True)))
        for frames, base, head, *calls in rows
    ]
    return Profile(kind="ops", stacks=stacks)


def texts(op_profile, sampled_profile):
    growth = sum(stack.head - stack.base for stack in (sampled_profile or op_profile).stacks)
    return [cause_text(cause) for cause in causes_of(op_profile, sampled_profile, growth)]


def test_an_op_is_summed_over_its_callers_and_ranked_by_growth():
    profile = ops(
        (["aten::exp"], 500, 505, 1, 1),
        (["aten::to", "aten::copy_"], 100, 210, 1, 2),
        (["aten::clone", "aten::copy_"], 0, 200, 0, 1),
        (["aten::mul"], 0, 40, 0, 1),
    )
    assert texts(profile, None) == ["aten::copy_ +310 µs, 3 calls (was 1)", "aten::mul +40 µs, 1 call (was 0)"]
    assert is_explained_by_calls(profile, 355e-6)


@pytest.mark.parametrize("row", [(["aten::sum"], 100, 300, 1, 1), (["mine::fused"], 0, 200, 0, 1)])
def test_an_op_that_got_slower_inside_or_is_the_user_s_own_needs_the_sampler(row):
    assert not is_explained_by_calls(ops(row), 200e-6)


def test_time_in_the_c_library_is_its_caller_s():
    profile = sampled((["scale (libown.so)"], 100, 100), (["checksum (libown.so)", "sinf (libm.so.6)"], 0, 300))
    assert texts(None, profile) == ["checksum in softmax (kernels.py) +300 µs (new)"]


def test_below_a_stripped_library_the_c_library_s_function_is_named():
    profile = sampled((["unnamed code (rt.so)"], 100, 100), (["unnamed code (rt.so)", "powf (libm.so.6)"], 0, 300))
    assert texts(None, profile) == ["powf in softmax (kernels.py) +300 µs (new)"]


def test_many_small_native_functions_count_as_the_python_function_that_called_them():
    small = [(["validate (kernels.py)", f"f{number} (_umath.so)"], 0, 10) for number in range(20)]
    loop = (["validate (kernels.py)", "validate.<locals>.<genexpr> (kernels.py)"], 0, 50)
    assert texts(None, sampled((["exp (_umath.so)"], 500, 500), loop, *small)) == [
        "validate (kernels.py) +250 µs (new)"
    ]


def test_a_renamed_caller_does_not_make_its_ops_look_new():
    moved = [(["old (kernels.py)", "exp (_umath.so)"], 500, 0), (["new (kernels.py)", "exp (_umath.so)"], 0, 500)]
    assert texts(None, sampled(*moved, (["cast (_umath.so)"], 0, 100))) == [
        "cast in softmax (kernels.py) +100 µs (new)"
    ]


def test_growth_that_chance_explains_is_no_cause():
    rows = [(["exp (_umath.so)"], 500, 560), (["sum (_umath.so)"], 500, 490)]
    assert texts(None, sampled(*rows, samples=100)) == []
    assert len(texts(None, sampled(*rows, samples=100_000))) == 1


def test_time_inside_an_op_is_not_counted_twice():
    inside = sampled((["cascade_sum (libtorch_cpu.so)"], 100, 300))
    assert texts(ops((["aten::sum"], 100, 300, 1, 1)), inside) == ["aten::sum +200 µs, 1 call (as before)"]


def test_the_driver_is_not_counted_twice_and_the_profiler_is_no_cause():
    inside = sampled((["unnamed code (libcuda.so.580.178.04)"], 28, 61), (["unnamed code (libcupti.so.13)"], 14, 31))
    assert texts(ops((["cudaLaunchKernel"], 29, 73, 10, 20)), inside) == ["cudaLaunchKernel +44 µs, 20 calls (was 10)"]
