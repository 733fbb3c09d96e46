import pytest

from opgauge.catalogue.formulas import FORMULAS
from opgauge.catalogue.ops import CATALOGUE
from opgauge.errors import OpgaugeError
from opgauge.reporting.catalogue import op_lines, op_listing


def text_of(name):
    return " ".join(" ".join(line.text for line in op_lines(name)).split())


def test_every_op_has_a_formula_and_a_name_for_each_input():
    assert set(FORMULAS) == set(CATALOGUE)
    for name, op in CATALOGUE.items():
        assert len(set(FORMULAS[name].arguments)) == len(op.inputs), name
        assert FORMULAS[name].text in text_of(name), name


def test_an_op_is_shown_with_its_real_signature():
    signature = "cross_entropy(logits, target, label_smoothing=0.0, ignore_index=-100, reduction='none')"
    assert op_listing("cross_entropy")["signature"] == signature
    assert "reduction= default 'none'; also tried with 'mean', 'sum'" in text_of("cross_entropy")


def test_a_misspelt_op_is_answered_with_the_nearest():
    with pytest.raises(OpgaugeError, match="did you mean 'softmax'"):
        op_listing("sofmax")
