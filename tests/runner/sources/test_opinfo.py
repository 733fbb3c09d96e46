"""`include: [torch-opinfo]`, with kernels that replace PyTorch's own as a vendor's plugin does."""

import subprocess
import sys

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


def test_planted_faults_are_found_and_the_rest_is_left_alone(repository, tmp_path):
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

    script = tmp_path / "reproducer.py"
    script.write_text(reproduce(report, "torch.erf", None, silent))

    def outcome():
        command = [sys.executable, "-B", "-c", script.read_text()]
        return subprocess.run(command, cwd=repository.path, capture_output=True, text=True)

    assert "AssertionError: got" in outcome().stderr
    repository.write(STOCK)
    assert outcome().returncode == 0


def test_another_framework_is_refused(repository):
    repository.write(suite="framework: numpy\ninclude: torch-opinfo\n")
    with pytest.raises(OpgaugeError, match="needs 'framework: torch'"):
        repository.run()
