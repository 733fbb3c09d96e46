"""A git repository of two commits: sound kernels on the device, and then the same with a fault planted in each."""

import textwrap
from collections.abc import Mapping
from pathlib import Path

from opgauge.calls.call import variables
from opgauge_runner.revisions.sources import git
from opgauge_runner.self_test.survey import DeviceSurvey

SOUND = "return op(*inputs)"
# Each is the body of a function of `inputs`. A fault that spoils its process spares inputs of one axis.
FAULTS = {
    "wrong_values": """
        values, dtype = to_numpy(op(*inputs))
        values = values.copy()
        values.reshape(-1)[-1:] = 1.25 * values.reshape(-1)[-1:] + 0.25
        return to_native(values, dtype)
    """,
    "crash": """
        if len(inputs[0].shape) > 1:
            os.abort()
        return op(*inputs)
    """,
}
_OP = """
def op(*inputs):
    result = call(*inputs)
    return result[0] if isinstance(result, (list, tuple)) else result  # as a graph gives it
"""
BASE_CALLS = 10
TIMED_CALLS = {"same_work": 10, "tenth_more": 11, "twice_as_much": 20}


def plant(folder: Path, survey: DeviceSurvey) -> None:
    faults = FAULTS | survey.faults
    sound = dict.fromkeys(["identical", *faults], SOUND) | dict.fromkeys(TIMED_CALLS, _repeated(BASE_CALLS))
    planted = sound | faults | {name: _repeated(calls) for name, calls in TIMED_CALLS.items()}
    git(folder, "init")
    for subject, bodies in (("Write sound kernels", sound), ("Plant faults", planted)):
        (folder / "planted.py").write_text(_module(survey, bodies), encoding="utf-8")
        git(folder, "add", "--all", "--force")
        identity = ["-c", "user.name=opgauge", "-c", "user.email=self-test@example.invalid"]
        git(folder, *identity, "commit", "--no-gpg-sign", "--no-verify", "--message", subject)


def _repeated(calls: int) -> str:
    return f"for _ in range({calls - 1}):\n    op(*inputs)\n{SOUND}"


def _module(survey: DeviceSurvey, bodies: Mapping[str, str]) -> str:
    names = ", ".join(variables(len(survey.case.operands)))
    kernels = [
        f"def {name}({names}):\n    inputs = [{names}]\n{textwrap.indent(textwrap.dedent(body).strip(), '    ')}\n"
        for name, body in bodies.items()
    ]
    imports = ["import os", "import numpy as np", *survey.source.imports]
    return "\n".join([survey.script, *imports, f"call = {survey.source.source}", _OP, *kernels])
