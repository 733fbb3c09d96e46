"""From a kernel's outputs to the charts that explain them."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dashboards.browsing import case_ids, figures, text_of
from opgauge import dtypes
from opgauge.calls.call import Operand
from opgauge.calls.results import Tensor
from opgauge.cases.case import Case
from opgauge.cases.trial import Trial
from opgauge.catalogue.ops import CATALOGUE
from opgauge.evidence import CaseEvidence
from opgauge.numerics.errors import errors_of
from opgauge.oracles.catalogue import framework_op
from opgauge.records import Report
from opgauge.scoring.evidence import error_evidence
from opgauge.suite.op_plan import Abilities
from opgauge.suite.planning import plan_suite
from opgauge.suite.reading import parse_suite
from opgauge_dashboards.addresses import commit_on_forge
from opgauge_dashboards.charts.case import accuracy_charts
from opgauge_dashboards.charts.figures import log_axis, number
from opgauge_dashboards.report_file import report_html
from service.samples import regressed_report


def trial_of(op, *inputs, **keywords):
    operands = tuple(Operand("float32", np.shape(each)) for each in inputs)
    literal = tuple(np.asarray(each).tolist() for each in inputs)
    return Trial.of(Case(framework_op(op), "float32", operands, "literal", keywords, literal=literal), 0)


def evidence_of(trial, spoil=lambda values: values):
    """Of a kernel that is right but for what `spoil` does to its first output."""
    expected = list(trial.case.op.oracle.expected(trial).values())
    with np.errstate(all="ignore"):
        outputs = [dtypes.rounded(each.values, each.dtype) for each in expected]
        outputs[0] = spoil(outputs[0].copy())
    return error_evidence(
        trial, [errors_of(Tensor.of(each).numbers(), own) for each, own in zip(outputs, expected, strict=True)]
    )


def spoiling(where, factor):
    return lambda values: np.where(where, values * np.float32(factor), values)


def test_errors_are_placed_by_the_size_of_their_input():
    x = np.geomspace(1e-6, 1e6, 500)
    magnitude = evidence_of(trial_of("sqrt", x), spoiling(x > 1000, 1.001))["magnitude"]
    assert (magnitude["of"], sum(each["outputs"] for each in magnitude["bins"])) == ("input", 500)
    assert all((each["max"] > 1000) == (each["to"] > 1000) for each in magnitude["bins"])


@pytest.mark.parametrize(
    ("op", "inputs", "keywords", "measure"),
    [
        ("sum", [[[1, 2], [-300, 4]]], {"axis": 1}, "largest"),
        ("add", [[[1], [-300]], [2]], {}, "largest"),
        ("matmul", [[[1], [-150]], [[2]]], {}, "reference"),
    ],
)
def test_an_output_of_several_inputs_is_placed_by_the_largest_or_by_its_own_size(op, inputs, keywords, measure):
    evidence = evidence_of(trial_of(op, *inputs, **keywords), lambda values: np.where(values < 0, np.nan, values))
    assert evidence["magnitude"]["of"] == measure
    assert [(each["to"], each["wrong_kind"]) for each in evidence["magnitude"]["bins"]] == [(2, 0), (300, 1)]


def test_a_fault_at_zero_is_counted_though_it_cannot_be_drawn():
    evidence = evidence_of(trial_of("exp", [0, 1]), spoiling([True, False], np.nan))
    assert "Not drawn: 1 wrong output at 0" in accuracy_charts(CaseEvidence(head=evidence))[0].summary


def test_a_broken_vector_tail_shows_in_the_last_columns():
    evidence = evidence_of(trial_of("exp", np.ones((4, 10, 67))), spoiling(np.arange(67) >= 64, 1.001))
    grid = np.array(evidence["map"]["errors"])
    assert (evidence["map"]["rows"][:2], grid.shape) == ([0, 3], (14, 67))
    assert (grid[:, :64] < 1).all()
    assert (grid[:, 64:] > 1000).all()


def test_one_nan_in_a_long_row_keeps_its_place():
    evidence = evidence_of(trial_of("exp", np.ones(7200)), spoiling(np.arange(7200) == 4321, np.nan))
    (row,) = evidence["map"]["errors"]
    assert [start for start, error in zip(evidence["map"]["columns"], row, strict=True) if error is None] == [4300]
    assert evidence["worst"][0]["index"] == [4321]


def test_every_kind_of_case_in_the_catalogue_gives_evidence_that_can_be_drawn():
    abilities = Abilities(("float64", "bfloat16", "int64", "complex64", "bool"), gradients=True)
    cases = plan_suite(parse_suite("framework: torch").suite, abilities, None, ("accuracy",)).cases.values()
    small = [case for case in cases if not case.must_raise and max(map(np.prod, case.shapes)) * case.draws < 3000]
    kinds = {(case.op.name, case.gradient): case for case in small}
    kinds |= {
        (id(case.op.family), case.shapes, repr(case.keywords.get("axis"))): case for case in small if not case.gradient
    }
    kinds |= {(case.dtype, case.values): case for case in small if not case.gradient}
    assert len(kinds) > len(CATALOGUE)
    for case in set(kinds.values()):
        stored = json.loads(json.dumps(evidence_of(Trial.of(case, 0), np.zeros_like), allow_nan=False))
        read = CaseEvidence.model_validate({"head": stored})
        assert all(getattr(read.head, part) is not None for part in stored), case.id
        json.dumps([chart.figure for chart in accuracy_charts(read)], allow_nan=False)


@given(st.lists(st.floats(0, allow_infinity=False), max_size=3), st.sampled_from([1.001, 1.5, 10]))
def test_a_logarithmic_axis_has_a_few_distinct_ticks(values, span):
    labels = log_axis("", values, number, span=span)["ticktext"]
    assert 2 <= len(set(labels)) == len(labels) <= 8


@pytest.mark.parametrize(
    ("repository", "address"),
    [
        ("https://bot:secret@git.invalid:8443/org/kernels.git", "https://git.invalid:8443/org/kernels/commit/ab"),
        ("git@git.invalid:org/kernels.git", "https://git.invalid/org/kernels/commit/ab"),
        ("ssh://git@git.invalid:2222/org/kernels", "https://git.invalid/org/kernels/commit/ab"),
        ("/srv/kernels", None),
    ],
)
def test_a_commit_is_linked_on_its_forge_without_credentials(repository, address):
    assert commit_on_forge(repository, "ab") == address


def test_a_file_is_written_of_a_report_with_no_evidence_or_no_cases():
    page = report_html(regressed_report(), {}, {})
    assert case_ids(page)[0] == "softmax/float32/256x67/large"
    assert set(figures(page)) == {"Speed change", "Speed against error"}
    failed = report_html(Report(verdict="error", reason="the build failed"), {}, {})
    assert ("the build failed" in text_of(failed), len(failed) < 100_000) == (True, True)
