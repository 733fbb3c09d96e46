"""A proposal as the text of a suite file, with comments that say what to change."""

from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

import yaml

from opgauge_runner.init.proposal import PIP_BUILD, KernelProposal, Proposal

_INTERPRETING = {"TRITON_INTERPRET": "1", "TORCHDYNAMO_DISABLE": "1"}  # torch.compile cannot trace the interpreter


def suite_text(proposal: Proposal) -> str:
    sections = (_head(proposal), _building(proposal), _kernels(proposal), _tests(proposal), _rest(proposal))
    return "\n\n".join("\n".join(lines) for lines in sections) + "\n"


def settings_of(proposal: Proposal) -> dict[str, Any]:
    """All but what is checked."""
    named = ("framework", "device", "build", "requirements", "python_path")
    variables = _INTERPRETING if proposal.interprets else {}
    return {name: getattr(proposal, name) for name in named} | {"dtypes": ["float32"], "variables": variables}


def entry_of(kernel: KernelProposal) -> dict[str, Any]:
    entry: dict[str, Any] = {"call": kernel.function.path}
    if kernel.op not in (None, kernel.name):
        entry["op"] = kernel.op
    if kernel.baseline:
        entry["baseline"] = kernel.baseline
    if kernel.test:
        entry["examples"] = inline(kernel.test)
    if kernel.is_half:
        entry["dtypes"] = ["float16"]
    for shapes, keywords, init in kernel.arguments[:1]:
        entry |= {"init": init} if init is not None else {}
        entry |= {"shapes": [shapes]} | ({"keywords": keywords} if keywords else {})
    return entry if kernel.gradients else entry | {"gradients": False}


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def inline(value: Any) -> str:
    return yaml.dump([value], Dumper=_Dumper, default_flow_style=True, sort_keys=False, width=10**6).strip()[1:-1]


def _head(proposal: Proposal) -> Iterator[str]:
    yield "# `opgauge run` checks this on the working tree, and `opgauge compare HEAD .` looks for regressions."
    yield "# For completion in an editor, save `opgauge schema` as opgauge.schema.json, and start this file with"
    yield "# the comment 'yaml-language-server: $schema=opgauge.schema.json'."
    yield ""
    yield "# The kind of array that the kernels take, and where."
    yield f"framework: {proposal.framework}"
    yield f"device: {proposal.device}"
    if proposal.interprets:
        yield "# With a GPU, make the device cuda and remove this line. The interpreter is slow."
        yield f"variables: {inline(_INTERPRETING)}"
    yield "# Add those that the kernels support: float64, float16, bfloat16, complex64, int32 and others."
    yield "dtypes: [float32]"


def _building(proposal: Proposal) -> Iterator[str]:
    yield "# A shell command, run once in a checkout of each revision. Without it, the checkout is imported as it is."
    yield f"build: {proposal.build}" if proposal.build else f"# build: {PIP_BUILD}"
    yield "# Installed for each revision, over the packages that the Python has already."
    yield f"requirements: {inline(proposal.requirements)}" if proposal.requirements else "# requirements: [scipy]"
    if proposal.python_path:
        yield "# Folders to import from, beside the root and src/."
        yield f"python_path: {inline(proposal.python_path)}"


def _kernels(proposal: Proposal) -> Iterator[str]:
    if any(each.op for each in proposal.kept):
        yield "# A kernel with no baseline is named after an op of the catalogue (`opgauge ops`), and is held to that."
    if any(each.test for each in proposal.kept):
        yield "# A baseline is the plain version of a kernel. The examples are the calls that a test makes to it."
    if any(each.arguments for each in proposal.kept):
        yield "# The shapes are small guesses: put in your real ones."
    if any(each.is_own_baseline for each in proposal.kept):
        yield "# A kernel that is its own baseline is held to what the base revision gives in float64. That shows what"
        yield "# a change breaks (`opgauge compare`), but not whether the formula was right to begin with."
    yield "kernels:"
    for kernel in proposal.kept:
        yield from (f"  {line}" for line in _entry_lines(kernel))
    for kernel in proposal.kernels:
        if kernel.obstacle:
            lines, why = _entry_lines(kernel), " ".join(kernel.obstacle.split())
            yield from (f"  # {line}" for line in (f"{lines[0]}  # {why}", *lines[1:]))
    yield "  # Any other function needs a baseline: the same op in the plain framework."
    yield "  # my_kernel:"
    yield "  #   call: mylib.kernels:my_kernel"
    yield "  #   baseline: mylib.plain:my_kernel"
    yield "  #   shapes: [[[256, 67], [256, 67]]]"


def _entry_lines(kernel: KernelProposal) -> list[str]:
    entry, name = entry_of(kernel), inline(kernel.name)
    if len(entry) == 1:
        return [f"{name}: {entry['call']}"]
    return [
        f"{name}:",
        *(f"  {key}: {value if isinstance(value, str) else inline(value)}" for key, value in entry.items()),
    ]


def _tests(proposal: Proposal) -> Iterator[str]:
    yield "# Each numerical assertion of these tests is a case too, and their parametrize rows are searched."
    lines = ["pytest:", "  tests:", *(f"    - {inline(each)}" for each in _gathered(proposal) or ["tests"])]
    lines += [f"    # - {name}  # {' '.join(why.split())}" for name, why in proposal.tests_left_out.items()]
    lines += [f"  assertions: {inline(proposal.assertions)}"] if proposal.assertions else []
    if proposal.tests_obstacle:
        lines[0] += f"  # {' '.join(proposal.tests_obstacle.split())}"
    yield from lines if proposal.tests and not proposal.tests_obstacle else (f"# {line}" for line in lines)


def _gathered(proposal: Proposal) -> list[str]:
    """A folder of tests stands for its files, where none of them is left out, so that new ones count too."""

    def widest(name: str) -> str:
        folders = [each.as_posix() for each in PurePosixPath(name).parents if {"test", "tests"} & set(each.parts)]
        unwanted = [each for each in proposal.all_test_files if each not in proposal.tests]
        return next(
            (each for each in reversed(folders) if not any(own.startswith(f"{each}/") for own in unwanted)), name
        )

    return sorted(set(map(widest, proposal.tests)))


def _rest(proposal: Proposal) -> Iterator[str]:
    if not (proposal.kept or (proposal.tests and not proposal.tests_obstacle)):
        if not proposal.packages:
            yield from ("# The framework's own ops, until there is a kernel above.", "include: [smoke]", "")
        else:
            yield from ("# The framework's own ops would say nothing of this repository.", "ops: []", "")
    yield "# A profile's name (torch, numpy and others), {ulp: 4}, or {rtol: 1e-5, atol: 1e-8}."
    yield "# tolerance: default"
    yield ""
    yield "latency:"
    yield "  threshold: 0.03  # the least slowdown that counts"
