"""What needs no probe: a layer's errors, its names, and inputs of another size."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from opgauge.layer_names import LayerCase, layers_in_words, printable
from opgauge_runner.probe.models.alone import module_at
from opgauge_runner.probe.models.resizing import axes_of, resized
from opgauge_runner.sources.models.layer_errors import layer_errors, layer_facts
from opgauge_runner.sources.models.timing import layers_that_grew

RIGHT = np.random.default_rng(0).standard_normal((64, 64), np.float32)
LOWEST = np.finfo(np.float32).min
CAUSAL = np.triu(np.ones((64, 64), bool), 1)


def fault(actual, right, dtype="float32"):
    return layer_errors(actual, right, dtype).score(None, layer_facts(dtype)).fault


@pytest.mark.parametrize(
    ("actual", "right", "dtype", "expected"),
    [
        (RIGHT + np.float32(2e-7), RIGHT, "float32", None),
        (RIGHT.astype(np.float16).astype(np.float32), RIGHT, "float32", "tolerance"),
        (RIGHT.astype(np.float16).astype(np.float32), RIGHT, "float16", None),
        (np.where(RIGHT.max() == RIGHT, np.nan, RIGHT), RIGHT, "float32", "nonfinite"),
        (np.where(CAUSAL, -np.inf, 0), np.where(CAUSAL, LOWEST, 0), "float32", None),
        (np.where(CAUSAL.T, -np.inf, 0), np.where(CAUSAL, LOWEST, 0), "float32", "tolerance"),
        (np.where(CAUSAL, -65504, RIGHT), np.where(CAUSAL, LOWEST, RIGHT), "float16", None),
        (np.where(CAUSAL, LOWEST, 2 * RIGHT), np.where(CAUSAL, LOWEST, RIGHT), "float32", "tolerance"),
        (RIGHT, np.where(CAUSAL, LOWEST, RIGHT), "float32", "tolerance"),
    ],
)
def test_rounding_and_any_masks_stand_in_pass_and_wrong_values_do_not(actual, right, dtype, expected):
    assert fault(actual, right, dtype) == expected


@pytest.mark.parametrize(
    ("flips", "outputs", "is_fault"), [(1, 1000, False), (2, 64, False), (50, 1000, True), (1, 4, True)]
)
def test_a_rare_flipped_choice_is_no_fault(flips, outputs, is_fault):
    assert bool(fault((np.arange(outputs) < flips).astype(int), np.zeros(outputs, int))) is is_fault


def test_a_layer_grew_only_if_its_best_run_did():
    base = {"slower": [1, 1, 1.1], "disturbed": [5, 5, 5], "slightly": [0.01] * 3}
    head = {"slower": [2, 2.2, 2], "disturbed": [9, 5, 30], "slightly": [0.02] * 3}
    assert layers_that_grew(base, head) == ["slower"]


NAMES = st.lists(
    st.sampled_from(["model", "timed", "/grad", "/searched", "/at:batch=1", "layer:", "\n", "\x1b", "\\", "é", "漢"])
)


@given(NAMES.map("".join), st.booleans(), st.sampled_from([(), (("batch", 2), ("length", 7))]))
def test_an_id_is_printable_and_gives_its_layer_back(name, gradient, lengths):
    case, model = LayerCase("net", "float32", printable(name), gradient, lengths), torch.nn.Module()
    model._modules[name] = torch.nn.Tanh()
    assert (case.id.isprintable(), LayerCase.of(case.id)) == (True, case)
    assert module_at(model, case.layer) is model.get_submodule(name)


def test_other_ids_name_no_layer():
    assert [LayerCase.of(each) for each in ("net/float32/timed", "exp/float32/9/normal")] == [None, None]


def test_the_same_layer_of_many_blocks_is_named_once():
    names = ["", *(f"h.{index}.fc2" for index in range(24)), "h.3"]
    assert layers_in_words(names) == "the model's own code, h.*.fc2 (24 layers), h.3"


def test_masks_move_with_the_tokens_and_new_rows_differ():
    inputs = (torch.arange(6)[None],), {"mask": torch.ones(1, 1, 6, 6).tril(), "scale": torch.ones(())}
    (tokens,), keywords = resized(inputs, (("batch", 2), ("length", 3)))
    assert tokens.tolist() == [[0, 1, 2], [2, 0, 1]]
    assert torch.equal(keywords["mask"], torch.ones(2, 1, 3, 3).tril())
    assert not axes_of(inputs)[1]["length"].can_grow


def test_an_axis_that_offsets_or_lengths_describe_stays():
    packed = axes_of(((torch.ones(9, 4), torch.tensor([0, 4, 9])), {}))[1]
    padded = axes_of(((torch.ones(2, 9, 4), torch.tensor([9, 4])), {}))[1]
    assert [bool(each.obstacle) for each in (packed["batch"], padded["batch"], padded["length"])] == [True, False, True]
