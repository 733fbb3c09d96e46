from collections import defaultdict

import pytest

from opgauge.catalogue.ops import CATALOGUE
from opgauge.oracles.catalogue import framework_op
from opgauge.suite.generation import accuracy_cases
from opgauge_runner.audit.auditing import audit_op
from repositories import opgauge, strict_json

# Right answers that look like wrong kernels.
IS_IDENTITY = {"positive", "astype", "real"}


@pytest.mark.parametrize("name", CATALOGUE)
def test_the_default_cases_let_no_wrong_kernel_through(name):
    op = framework_op(name)
    cases = list(accuracy_cases(op, op.dtypes[0], (), gradients=True, exhaustive=False))
    audit = audit_op(op, op.dtypes[:1], cases, defaultdict(lambda: "default"), gradients=True)
    assert audit.through == []
    # An audit that found every wrong kernel harmless would pass too.
    needed = {"zeros", *CATALOGUE[name].wrong, *(f"{keyword}= ignored" for keyword in op.keywords)}
    needed -= {"dtype= ignored"} if name in ("sum", "prod") else set()  # it widens the half dtypes alone
    needed -= {"enable_gqa= ignored"}  # it only says that the kernel takes such shapes
    needed |= {"identity"} if op.family.elementwise and name not in IS_IDENTITY else set()
    assert needed <= set(audit.caught)


def test_a_blind_suite_is_told_what_gets_through(tmp_path):
    suite = tmp_path / "opgauge.yaml"
    suite.write_text("framework: numpy\nops: []\ncases:\n- {op: leaky_relu, inputs: [[0.25, 0.5]]}\n")
    done = opgauge("audit", "--json", cwd=tmp_path)
    (audit,) = strict_json(done.stdout)["ops"]
    assert done.returncode == 1
    assert {"identity", "alpha= ignored"} <= set(audit["through"])
    assert "zeros" in audit["caught"]

    suite.write_text("framework: numpy\nops: [leaky_relu]\n")
    assert opgauge("audit", cwd=tmp_path).returncode == 0


def test_a_loose_tolerance_lets_lower_precision_through(tmp_path):
    (tmp_path / "opgauge.yaml").write_text("framework: numpy\nops: [tanh]\ndtypes: [float32]\ntolerance: onnx\n")
    done = opgauge("audit", cwd=tmp_path)
    assert done.returncode == 1
    assert "lower precision" in done.stdout
