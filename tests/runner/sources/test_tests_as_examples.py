"""A kernel whose `examples` are the calls that a test makes to it."""

import pytest

from opgauge.errors import OpgaugeError

KERNELS = """
    import numpy as np

    def total(x, scale=1.0, squares=False):
        x = x * x if squares else x
        return x.sum(-1) * np.float32(scale)

    def through_a_wrapper(x, **keywords):
        return total(x, **keywords)
"""
FILES = {
    "plain.py": "def total(x, scale=1.0, squares=False):\n    return (x * x if squares else x).sum(-1) * scale",
    "tests/test_total.py": """
        import numpy as np, pytest

        @pytest.mark.parametrize("scale", [0.5, 2.0])
        @pytest.mark.parametrize(("rows", "width"), [(4, 64), (2, 16)])
        def test_total(rows, width, scale):
            from kernels import through_a_wrapper
            assert through_a_wrapper(np.random.randn(rows, width).astype("float32"), scale=scale).shape == (rows,)

        def test_nothing(): pass
    """,
}
SUITE = """
    framework: numpy
    checks: [accuracy]
    kernels:
      total:
        call: kernels:total
        baseline: plain:total
        examples: tests/test_total.py::test_total
"""


@pytest.fixture(autouse=True)
def _no_other_plugins(monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")


def test_each_row_is_an_example_and_the_parameters_are_axes(repository):
    repository.write(KERNELS, SUITE, FILES)
    assert {case.id for case in repository.run(pattern="/given").cases} == {
        "total/float32/2x16/given/scale=0.5",
        "total/float32/2x16/given/scale=2.0/at:row=3",
        "total/float32/4x64/given/scale=0.5/at:row=0",
        "total/float32/4x64/given/scale=2.0/at:row=1",
    }
    sized = repository.run(pattern="/given", sizes={"width": [100]})
    assert [case.id for case in sized.cases] == ["total/float32/2x100/given/scale=0.5/at:width=100"]


def test_a_test_that_compares_nothing_gives_its_kernel_an_oracle_and_a_search(repository):
    repository.commit(KERNELS, SUITE, FILES)
    repository.commit(KERNELS.replace("x.sum(-1)", "x[..., :128].sum(-1)"))
    (finding,) = repository.compare().findings
    assert "129" in finding.summary


@pytest.mark.parametrize(
    ("test", "error"),
    [
        ("tests/test_total.py::test_totl", "did you mean"),
        ("tests/test_total.py::test_nothing", "gives no call of kernels:total"),
        ("tests/test_other.py::test_total", "no such file"),
    ],
)
def test_a_test_that_gives_no_example_is_an_error(repository, test, error):
    repository.write(KERNELS, SUITE.replace("tests/test_total.py::test_total", test), FILES)
    report = repository.run()
    assert (report.verdict, error in report.reason) == ("error", True), report.reason


def test_a_file_without_a_test_is_refused(repository):
    repository.write(KERNELS, SUITE.replace("::test_total", ""), FILES)
    with pytest.raises(OpgaugeError, match=r"test_file\.py::test_name"):
        repository.run()


def test_an_interpreter_shrinks_a_row_only_to_a_size_that_the_kernel_takes(repository):
    pytest.importorskip("triton")
    kernels = KERNELS.replace("x = x * x", "assert x.shape[1] % 256 == 0; x = x * x")
    files = {name: text.replace("(4, 64), (2, 16)", "(64, 256)") for name, text in FILES.items()}
    repository.write(kernels, SUITE + "    variables: {TRITON_INTERPRET: 1}\n", files)
    report = repository.run(pattern="/given")
    assert (report.verdict, [case.id for case in report.cases]) == ("passed", ["total/float32/64x256/given/scale=0.5"])
