"""What was left out of an op is counted by its own reason."""

from opgauge.records import Accuracy, CaseResult
from opgauge.verdicts.coverage import _gaps


def gaps(*reasons):
    accuracies = [Accuracy(verdict="unsupported", reason=reason) for reason in reasons]
    return [str(gap) for gap in _gaps([CaseResult.model_construct(accuracy=each) for each in accuracies])]


def test_a_missing_backward_pass_is_not_hidden_behind_a_commoner_reason():
    assert gaps(*["softmax takes no keyword 'axis'"] * 3, *["the result has no gradient"] * 2) == [
        "3 cases unsupported (softmax takes no keyword 'axis')",
        "2 cases unsupported (the result has no gradient)",
    ]


def test_reasons_that_differ_only_in_their_details_are_one_gap():
    widths = [f"no kernel for a width of {width}" for width in (7, 7, 1024)]
    assert gaps(*widths, "NotImplementedError: odd rows", "NotImplementedError: a view") == [
        "3 cases unsupported (no kernel for a width of 7, or the like)",
        "2 cases unsupported (NotImplementedError: odd rows, or the like)",
    ]
