"""Real comparisons of small models: each fault is blamed on exactly its layers, and no rewrite on any."""

import subprocess
import sys

import pytest

from model_repositories import blamed, suite_of_models, switch, zoo_repository
from opgauge_runner.progress import silent
from opgauge_runner.repro.reproduce import reproduce

FAULTS = {
    "one_layer": ["blocks.1.mlp.1"],
    "every_block": ["blocks.0.norm2", "blocks.1.norm2", "blocks.2.norm2"],
    "between_children": ["blocks.2"],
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
    "raises": ["blocks.2.attn.k"],
    "crashes": ["blocks.1.attn.out"],
    "dropout_switched_on": ["blocks.0.mlp.1"],
}
REWRITES = ["other_formulas", "fused", "folded_weights", "channels_last", "in_place"]


@pytest.fixture(scope="module")
def compared(tmp_path_factory):
    repository = zoo_repository(tmp_path_factory.mktemp("zoo") / "models", suite_of_models(*FAULTS, *REWRITES))
    return repository, repository.compare()


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_one_finding_that_names_exactly_its_layers(compared, name):
    assert [finding.layers for finding in compared[1].findings if finding.op == name] == [FAULTS[name]]


@pytest.mark.parametrize("name", REWRITES)
def test_a_harmless_rewrite_moves_nothing_and_is_judged_both_ways(compared, name):
    report = compared[1]
    (covered,) = (each for each in report.coverage if each.op == name)
    assert name not in blamed(report)
    assert (covered.forward > 5, covered.gradients, covered.unjudged) == (True, covered.forward, 0)


def test_findings_and_notes_say_what_happened(compared):
    report = compared[1]
    summaries = {finding.op: finding.summary for finding in report.findings}
    assert "in blocks.*.norm2 (3 layers) (was" in summaries["every_block"]
    assert "in blocks.1.norm1, in the gradient" in summaries["backward_only"]
    assert "is not deterministic" in summaries["dropout_switched_on"]
    (fused,) = (note for note in report.notes if note.startswith("fused: modules"))
    assert fused.endswith("nearest common parent: blocks.*.attn (3 layers), blocks.*.mlp (3 layers).")
    assert any(note.startswith("folded_weights: these weights differ") for note in report.notes)
    (stopped,) = (each for each in report.coverage if each.op == "raises")
    assert "the head stopped: AttributeError" in stopped.reason


def test_a_reproducer_has_one_module_its_weights_and_one_token(compared, tmp_path):
    repository, report = compared
    script = reproduce(report, "outside_the_dispatcher", None, silent)
    assert "get_submodule('blocks.0.attn.v')" in script
    assert ("'weight': np." in script, "opgauge" in script) == (True, False)
    names = {}
    exec("import numpy as np\ndef tensor(array, dtype): return array\n" + _inputs_of(script), names)
    assert [each.shape for each in names["x"]] == [(1, 1, 32)]
    (tmp_path / "script.py").write_text(script)
    done = subprocess.run([sys.executable, tmp_path / "script.py"], cwd=repository.path, capture_output=True, text=True)
    assert (done.returncode, done.stderr.startswith("output 0: got ")) == (1, True)


def _inputs_of(script):
    return "x = " + script.partition("\n    x = ")[2].partition("\n    found = ")[0]


def test_in_16_bits_truncation_is_found_and_rewrites_pass(tmp_path):
    suite = suite_of_models("truncates", "other_formulas", more="dtypes: [bfloat16]\n")
    report = zoo_repository(tmp_path / "models", suite).compare()
    assert blamed(report) == {"truncates": ["blocks.2.mlp.1"]}
    assert "bfloat16: a bias of -0." in report.findings[0].summary


def test_a_base_that_cannot_be_loaded_leaves_the_head_held_to_its_tolerance(repository):
    zoo = zoo_repository(repository.path / "models", suite_of_models("convolution"))
    zoo.commit(files={"switch.py": "raise ImportError('no kernels yet')"})
    zoo.commit(files=switch(True))
    report = zoo.compare()
    assert blamed(report) == {"convolution": ["conv"]}
    assert any("nothing to be compared with" in note and "no kernels yet" in note for note in report.notes)
