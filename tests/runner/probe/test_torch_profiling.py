import pytest

from opgauge_runner.probe.backends.torch_profiling import kernel_name

# As torch 2.11 named it on an NVIDIA H200.
FUNCTOR = (
    "at::native::exp_kernel_cuda(at::TensorIteratorBase&)::{lambda()#2}::operator()() const::{lambda()#2}"
    "::operator()() const::{lambda(float)#1}"
)
EXP = (
    f"void at::native::vectorized_elementwise_kernel<4, {FUNCTOR}, std::array<char*, 2ul> >"
    f"(int, {FUNCTOR}, std::array<char*, 2ul>)"
)


@pytest.mark.parametrize(
    ("signature", "name"),
    [
        (EXP, "vectorized_elementwise_kernel<4, exp_kernel_cuda, array<char*, 2ul>>"),
        ("void (anonymous namespace)::softmax_warp<float, 10>(float*, int)", "softmax_warp<float, 10>"),
        ("Memcpy DtoH (Device -> Pageable)", "Memcpy DtoH"),
        ("_softmax_row", "_softmax_row"),
    ],
)
def test_a_device_kernel_has_a_name_that_fits_a_line(signature, name):
    assert kernel_name(signature) == name
