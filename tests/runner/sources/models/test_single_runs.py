"""`run`: a model against its float64 self or its baseline, and the models that cannot be judged."""

import pytest

from model_repositories import blamed, suite_of_models, zoo_repository


def test_against_its_float64_self_only_lost_precision_fails(tmp_path):
    suite = suite_of_models("between_children", "channels_last", more="dtypes: [float32, float16]\n")
    report = zoo_repository(tmp_path / "models", suite).run()
    assert (report.verdict, blamed(report)) == ("failed", {"between_children": ["blocks.2"]})
    assert {case.split("/")[1] for case in report.findings[0].cases} == {"float32"}


def test_against_a_baseline_another_function_fails_too(tmp_path):
    report = zoo_repository(tmp_path / "models", suite_of_models("one_layer", "fused", baseline="unchanged")).run()
    assert blamed(report) == {"one_layer": ["blocks.1.mlp.1"]}
    lead = next(case for case in report.cases if case.id == report.findings[0].cases[0])
    assert "where its baseline has" in lead.accuracy.reason


@pytest.fixture(scope="module")
def unjudged(tmp_path_factory):
    suite = suite_of_models("channels_last", "unloadable", "dropout_left_on", "float32_only", "all_nan")
    return zoo_repository(tmp_path_factory.mktemp("zoo") / "models", suite).run()


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("unloadable", ["cannot be loaded", "zoo:unloadable", "FileNotFoundError: weights.safetensors"]),
        ("dropout_left_on", ["not deterministic", ".eval()", "the module blocks.0.mlp.3"]),
        ("float32_only", ["cannot run in float64", "this kernel takes float32", "the module blocks.0.mlp.1"]),
    ],
)
def test_a_model_that_cannot_be_judged_is_an_error_that_names_cause_and_module(unjudged, name, words):
    (covered,) = (each for each in unjudged.coverage if each.op == name)
    assert (unjudged.verdict, covered.missing, name in unjudged.reason) == ("error", True, True)
    assert [each for each in words if each not in covered.reason] == []


def test_a_layer_whose_right_output_is_nan_is_not_counted_as_right(unjudged):
    (covered,) = (each for each in unjudged.coverage if each.op == "all_nan")
    assert (covered.forward, "its right results are empty, NaN" in covered.reason) == (0, True)
