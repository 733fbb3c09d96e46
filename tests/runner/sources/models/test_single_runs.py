"""`run`: a model against its float64 self or its baseline, and the models that cannot be judged."""

import pytest

from model_repositories import blamed, suite_of_models, zoo_repository
from opgauge.verdicts.overall import overall

BASELINE, SMALL = {"baseline": "zoo:unchanged", "search": False}, {"baseline": "zoo:small_unchanged"}
MODELS = {
    "between_children": {"dtypes": ["float32", "float16"], "search": False},
    "channels_last": {"dtypes": ["float32", "float16"], "search": False},
    "one_layer": BASELINE,
    "fused": BASELINE,
    "ignores_its_weight": {**SMALL, "gradients": False},
    "drops_its_tail": SMALL,
    "reads_the_first_row": SMALL,
    "crashes_on_one_token": {},
    "refuses_a_tail": SMALL,
    "within_its_limit": {**SMALL, "load": "zoo:drops_its_tail", "sizes": {"length": {"multiple_of": 8}}},
    "unsearched": {**SMALL, "load": "zoo:drops_its_tail", "search": False},
}
UNJUDGED = {
    "unloadable": ["cannot be loaded", "zoo:unloadable", "FileNotFoundError: weights.safetensors"],
    "dropout_left_on": ["not deterministic", ".eval()", "the module blocks.0.mlp.3"],
    "float32_only": ["cannot run in float64", "this kernel takes float32", "the module blocks.0.mlp.1"],
    "all_nan": ["its right results are empty, NaN"],
    "without_backward": ["cannot run in float64", "ZeroDivisionError"],
}


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    return zoo_repository(tmp_path_factory.mktemp("zoo") / "models", suite_of_models(*UNJUDGED, **MODELS)).run()


def of(name, items):
    return next(each for each in items if each.op == name)


def test_the_wrong_models_fail_in_their_layers_and_no_others(report):
    assert blamed(report) == {
        "between_children": ["blocks.1"],
        "one_layer": ["blocks.1.mlp.1"],
        "ignores_its_weight": ["1"],
        "drops_its_tail": ["2"],
        "reads_the_first_row": ["2"],
        "crashes_on_one_token": ["2"],
    }
    assert {case.split("/")[1] for case in of("between_children", report.findings).cases} == {"float32"}


def test_a_first_run_has_the_rules_of_a_kernels(report):
    lead = next(case for case in report.cases if case.id == of("one_layer", report.findings).cases[0]).accuracy
    assert (lead.rule, lead.result, "where its baseline has" in lead.reason) == ("gross", "out", True)


@pytest.mark.parametrize(
    ("name", "depends_on", "limit"),
    [
        ("drops_its_tail", "length is no multiple of 8; smallest: 1x9x32", "sizes: {length: {multiple_of: 8}}"),
        ("reads_the_first_row", "batch is above 1 and length is above 1; smallest: 2x2x32", "sizes: {batch: {max: 1}}"),
        ("crashes_on_one_token", "length is 1; smallest: 1x1x32", "sizes: {length: {min: 2}}"),
    ],
)
def test_a_fault_at_another_size_says_what_it_depends_on(report, name, depends_on, limit):
    finding = of(name, report.findings)
    assert (finding.depends_on, finding.limit) == (f"wrong where {depends_on}", limit)


def test_a_refusal_and_a_stated_limit_leave_the_other_sizes_searched(report):
    refusing, limited, unsearched = (of(name, report.coverage) for name in list(MODELS)[-3:])
    assert (refusing.searched > 0, limited.searched > 0, unsearched.searched) == (True, True, 0)
    assert "it refuses inputs of 1x7x32" in refusing.reason


@pytest.mark.parametrize("name", UNJUDGED)
def test_a_model_or_a_direction_that_cannot_be_judged_is_an_error_that_names_the_cause(report, name):
    covered = of(name, report.coverage)
    verdict, reason = overall(
        [case for case in report.cases if case.op == name], [], [covered], "ordinary", compared=False
    )
    assert (verdict, name in reason) == ("error", True)
    assert [each for each in UNJUDGED[name] if each not in covered.reason] == []


def test_a_model_that_hangs_cannot_outlast_the_budget_and_the_run_is_an_error(tmp_path):
    report = zoo_repository(tmp_path / "models", suite_of_models("small_unchanged", "hangs")).run(budget=1)
    assert (report.verdict, "hangs" in report.reason, "the time budget was spent" in report.reason) == (
        "error",
        True,
        True,
    )
