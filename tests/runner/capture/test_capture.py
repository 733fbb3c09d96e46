import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from model_repositories import ZOO, switch
from opgauge.calls import layouts
from opgauge.calls.results import Tensor
from opgauge_runner.capture.strides import layout_of
from repositories import opgauge

BOTH = """
    import torch, zoo

    class Both(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.text, self.image = zoo.Transformer(2), zoo.Convolutional()

        def forward(self, tokens, pixels):
            return 1 - self.text(tokens).logits.softmax(-1), torch.lerp(self.image(pixels), pixels[:, 0, 0, :10], 0.5)

    def load():
        return Both().eval(), (*zoo.tokens(), torch.randn(4, 3, 12, 12)), {}
"""


def test_the_printed_suite_runs_as_it_is_and_lists_what_it_leaves_out(repository):
    repository.commit(files={"zoo.py": ZOO, "both.py": BOTH, **switch(False)})
    done = opgauge("capture", "both:load", cwd=repository.path)
    assert done.returncode == 0, done.stderr
    grids = yaml.safe_load(done.stdout)["grids"]
    (attention,) = (each for each in grids if each["ops"] == "attention")  # of two calls
    assert attention["shapes"] == [[[2, 4, 17, 8]] * 3]
    assert (attention["layouts"], attention["keywords"]) == (["swap1-2"] * 3, {"causal": True})
    assert {
        "ops": "conv2d",
        "dtypes": "float32",
        "shapes": [[[4, 8, 10, 10], [8, 8, 3, 3]]],
        "keywords": {"padding": 1},
    } in grids
    shares = [float(line.split()[1].rstrip("%")) for line in done.stdout.splitlines() if line.startswith("  # ")]
    assert (len(shares), shares) == (len(grids), sorted(shares, reverse=True))
    left = done.stdout.partition("# Not mapped")[2]
    assert ("lerp(self=float32[4, 10]" in left, "takes no running statistics" in left) == (True, True)

    report = repository.run(suite_text=done.stdout)
    assert (report.verdict, [case.accuracy.verdict for case in report.cases]) == ("passed", ["passed"] * len(grids))


def test_a_model_that_cannot_be_loaded_says_why(repository):
    repository.commit(files={"both.py": "def load():\n    return 1"})
    done = opgauge("capture", "both:load", cwd=repository.path)
    assert (done.returncode, done.stdout) == (2, "")
    assert "must return (model, args, keywords)" in done.stderr


@given(
    st.lists(st.integers(2, 4), min_size=4, max_size=4),
    st.sampled_from(["contiguous", "transposed", "swap1-2", "channels_last", "fortran", "step3", "margin0-1-0-2"]),
)
def test_a_layout_is_recognised_by_its_strides(shape, layout):
    buffer = layouts.buffer_for(Tensor("float32", np.zeros(shape, np.float32)), layout)
    strides = [each // 4 for each in layouts.view(buffer, layout, tuple(shape)).strides]
    assert layout_of(shape, strides) == (layout, True)


@pytest.mark.parametrize(
    ("shape", "strides", "found"),
    [
        ([1, 12, 128, 64], [294912, 64, 2304, 1], ("swap1-2", False)),  # one of three parts of a fused projection
        ([1, 128, 1], [7, 1, 9], ("contiguous", True)),
        ([8, 5], [0, 1], ("broadcast", True)),
    ],
)
def test_strides_of_real_models(shape, strides, found):
    assert layout_of(shape, strides) == found
