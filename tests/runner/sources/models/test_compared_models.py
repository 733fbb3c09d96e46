"""Real comparisons of small models: each fault is blamed on exactly its layers, and no rewrite on any."""

import numpy as np
import pytest

from model_repositories import blamed, suite_of_models, zoo_repository
from opgauge_runner.progress import silent
from opgauge_runner.repro.reproduce import reproduce

FAULTS = {
    "one_layer": ["blocks.1.mlp.1"],
    "every_block": ["blocks.0.norm2", "blocks.1.norm2"],
    "between_children": ["blocks.1"],
    "outside_the_dispatcher": ["blocks.0.attn.v"],
    "backward_only": ["blocks.1.norm1"],
    "no_backward": ["blocks.1.mlp.1"],
    "tied_weight": ["head"],
    "gross_in_two": ["blocks.0.norm1", "blocks.0.norm2"],
    "overwrites_its_input": ["blocks.1.norm2"],
    "cache_in_half": ["model.blocks.1.attn"],
    "shared_in_place": ["relu"],
    "fused_and_wrong": ["blocks.1.attn"],
    "reused_buffer": [""],
    "assorted": ["experts.1"],
    "raises": ["blocks.1.attn.k"],
    "crashes": ["blocks.1.attn.out"],
    "dropout_switched_on": ["blocks.0.mlp.1"],
    "ignores_its_weight": ["1"],
    "oddly_named": [r"a\nb\x1b[2J"],
    "truncates": ["blocks.1.mlp.1"],
    "new_in_the_head": ["conv"],
    "dropped": ["conv"],
    "drops_its_tail": ["2"],
    "refuses_a_tail": ["2"],
}
REWRITES = ["other_formulas", "fused", "folded_weights", "channels_last", "in_place", "narrow", "gains_a_backward"]
OWN_KEYS = {
    "ignores_its_weight": {"gradients": False},
    "copies_its_weight": {"gradients": False, "search": False},
    "truncates": {"dtypes": "bfloat16"},
    "narrow": {"load": "zoo:other_formulas", "dtypes": "bfloat16", "search": False},
    "dropped": {"load": "zoo:convolution"},
    "drops_its_tail": {},
    "refuses_a_tail": {},
    "channels_last": {},
}


@pytest.fixture(scope="module")
def compared(tmp_path_factory):
    suite = suite_of_models(*FAULTS, *REWRITES, **OWN_KEYS)
    head_suite = "".join(line for line in suite.splitlines(keepends=True) if not line.startswith("  dropped:"))
    return zoo_repository(tmp_path_factory.mktemp("zoo") / "models", suite, head_suite).compare()


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_one_finding_that_names_exactly_its_layers(compared, name):
    assert [finding.layers for finding in compared.findings if finding.op == name] == [FAULTS[name]]


@pytest.mark.parametrize("name", REWRITES)
def test_a_harmless_rewrite_moves_nothing_and_is_judged_both_ways(compared, name):
    (covered,) = (each for each in compared.coverage if each.op == name)
    assert name not in blamed(compared)
    assert (covered.forward > 2, covered.gradients, covered.unjudged) == (True, covered.forward, 0)


def lead_of(report, name):
    (finding,) = (each for each in report.findings if each.op == name)
    return next(case for case in report.cases if case.id == finding.cases[0]).accuracy


def test_findings_and_notes_say_what_happened(compared):
    summaries = {finding.op: finding.summary for finding in compared.findings}
    assert "in blocks.0.norm2, blocks.1.norm2 (was" in summaries["every_block"]
    assert "is not deterministic" in summaries["dropout_switched_on"]
    assert "bfloat16: a bias of -0." in summaries["truncates"]
    assert all(each.isprintable() for each in [*summaries.values(), *(case.id for case in compared.cases)])
    (fused,) = (note for note in compared.notes if note.startswith("fused: modules"))
    assert fused.endswith("nearest common parent: blocks.0.attn, blocks.1.attn, blocks.0.mlp, blocks.1.mlp.")
    assert any(note.startswith("folded_weights: these weights differ") for note in compared.notes)
    assert any("nothing to be compared with" in note and "no kernels yet" in note for note in compared.notes)
    (stopped,) = (each for each in compared.coverage if each.op == "raises")
    assert "the head stopped: AttributeError" in stopped.reason


@pytest.mark.parametrize(
    ("name", "result", "rule"),
    [
        ("one_layer", "out", "tolerance"),
        ("between_children", "x of norm2", "tolerance"),
        ("tied_weight", "grad weight", "tolerance"),
        ("no_backward", "grad input", "tolerance"),
        ("truncates", "out", "bias"),
        ("raises", None, "does_not_run"),
    ],
)
def test_a_case_names_its_wrong_result_and_the_rule(compared, name, result, rule):
    assert (lead_of(compared, name).result, lead_of(compared, name).rule) == (result, rule)


def test_only_the_changed_layer_has_changed_bits(compared):
    own = [case for case in compared.cases if case.op == "outside_the_dispatcher" and not case.id.endswith("/grad")]
    changed = {
        case.id.rpartition(":")[2]: case.accuracy.bits_changed for case in own if case.accuracy.bits_changed != 0
    }
    assert changed == {"blocks.0.attn.v": pytest.approx(1, abs=0.01)}


def test_a_weight_that_the_head_has_copied_gets_no_noise_and_a_note_says_so(compared):
    assert "copies_its_weight" not in blamed(compared)
    assert any(note.startswith("copies_its_weight: these weights are constant") for note in compared.notes)


def test_searched_cases_are_counted_and_kept_only_where_they_fail(compared):
    searched = {each.op: each.searched for each in compared.coverage}
    assert (searched["channels_last"] > 50, searched["fused"]) == (True, 0)
    assert {(case.op, case.accuracy.verdict) for case in compared.cases if case.searched} == {
        ("drops_its_tail", "regressed"),
        ("refuses_a_tail", "regressed"),  # which the base took
    }


def test_a_reproducer_has_one_module_and_the_least_input_of_the_searched_case(compared):
    script = reproduce(compared, "drops_its_tail", None, silent)  # which has run it on both sides
    assert ("module_at(load()[0], '2')" in script, "opgauge" in script) == (True, False)
    inputs = script.partition("\n    x = ")[2].partition("\n    results = ")[0]
    assert [each.shape for each in eval(inputs, {"np": np, "to_native": lambda array, dtype: array})] == [(1, 9, 1)]
