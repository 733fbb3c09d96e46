import pytest
from hypothesis import given
from hypothesis import strategies as st

from opgauge.layer_names import LayerCase, layers_in_words
from opgauge.verdicts.blame import Errors, exceeds, layers_that_grew, most_telling, score_of


def errors(rms, outputs=1000, **more):
    return Errors(rms, 4 * rms, rms * 2**-23, outputs, **more)


def test_a_large_harmless_error_does_not_hide_a_fault_beside_it():
    pairs = {"bias": (errors(900), errors(1100)), "weight": (errors(1), errors(9))}
    scores = {what: tuple(score_of(what, each, pair[0], "float32") for each in pair) for what, pair in pairs.items()}
    assert most_telling(scores) == "weight"


@pytest.mark.parametrize(
    ("percent", "outputs", "is_fault"), [(0.1, 1000, False), (3, 64, False), (5, 1000, True), (25, 4, True)]
)
def test_a_rare_flipped_choice_is_no_fault(percent, outputs, is_fault):
    assert exceeds(errors(percent, outputs, exact=True), errors(0, outputs, exact=True), "float32") is is_fault


def test_a_layer_grew_only_if_its_best_run_did():
    base = {"slower": [1, 1, 1.1], "disturbed": [5, 5, 5], "slightly": [0.01] * 3}
    head = {"slower": [2, 2.2, 2], "disturbed": [9, 5, 30], "slightly": [0.02] * 3}
    assert layers_that_grew(base, head) == ["slower"]


@given(st.sampled_from(["", "model", "timed", "grad", "a.0.b", "layer:x"]), st.booleans())
def test_an_id_gives_its_layer_back(layer, gradient):
    case = LayerCase("net", "float32", layer, gradient)
    assert LayerCase.of(case.id) == case


def test_other_ids_name_no_layer():
    assert [LayerCase.of(each) for each in ("net/float32/timed", "exp/float32/9/normal")] == [None, None]


def test_the_same_layer_of_many_blocks_is_named_once():
    names = ["", *(f"h.{index}.fc2" for index in range(24)), "h.3"]
    assert layers_in_words(names) == "the model's own code, h.*.fc2 (24 layers), h.3"
