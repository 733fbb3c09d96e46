"""`include: [torch-opinfo]`, with kernels that replace PyTorch's own as a vendor's plugin does."""

import pytest

from opgauge.errors import OpgaugeError
from opgauge_runner.progress import silent
from opgauge_runner.repro.reproduce import reproduce

SUITE = "framework: torch\ninclude: torch-opinfo\nkernels: {relu: 'kernels:relu'}\ngradients: false\n"
STOCK = """
    import os, torch
    relu = torch.relu
    library = torch.library.Library("aten", "IMPL")
"""
FAULTY = f"""{STOCK}
    library.impl("erf", lambda x: (1 - torch.erfc(x.double())).to(x.dtype) * (1 + 1e-6), "CPU")
    library.impl("expm1", lambda x: (torch.exp(x.double()) - 1).to(x.dtype), "CPU")
    library.impl("tanh", lambda x: torch.sigmoid(x), "CPU")
    library.impl("sinh", lambda x: os.abort(), "CPU")
"""
NAMES = ("erf", "expm1", "tanh", "sinh", "cosh", "linalg.svd", "sum", "special.zeta", "randn", "empty_like")


def test_planted_faults_are_found_and_the_rest_is_left_alone(repository):
    repository.commit(STOCK, SUITE)
    repository.commit(FAULTY)
    report = repository.compare(case_ids=frozenset(f"torch-opinfo/{name}/float32" for name in NAMES))
    found = {case.op: (case.accuracy.verdict, case.accuracy.head and case.accuracy.head.fault) for case in report.cases}
    assert found == {
        "torch.erf": ("regressed", None),  # drift, inside the tolerance
        "torch.tanh": ("regressed", "tolerance"),  # wrong in float64 too
        "torch.sinh": ("regressed", "crash"),
        "torch.expm1": ("same", None),
        "torch.cosh": ("same", None),
        "torch.linalg.svd": ("same", None),
        "torch.sum": ("same", None),
        "torch.special.zeta": ("unsupported", None),  # PyTorch expects it to fail
    }

    script = reproduce(report, "torch.erf", None, silent)  # which has run it on both sides
    assert ("op.full_name == 'erf'" in script, "along=worst" in script, "opgauge" in script) == (True, True, False)


def test_a_first_run_takes_its_references_from_a_process_without_the_kernels(repository):
    repository.write(FAULTY, SUITE)
    report = repository.run(case_ids=frozenset(f"torch-opinfo/{name}/float32" for name in ("tanh", "cosh")))
    assert {case.op: case.accuracy.verdict for case in report.cases} == {"torch.tanh": "failed", "torch.cosh": "passed"}


def test_a_budget_that_ends_before_the_database_is_read_is_an_error(repository):
    repository.write(suite="framework: torch\ninclude: torch-opinfo\n")
    report = repository.run(budget=0.01)
    assert (report.verdict, "the time budget was spent" in report.reason) == ("error", True)


def test_another_framework_is_refused(repository):
    repository.write(suite="framework: numpy\ninclude: torch-opinfo\n")
    with pytest.raises(OpgaugeError, match="needs 'framework: torch'"):
        repository.run()
