"""From the two sides' profiles of a slow case to the few entries whose own time grew most."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from opgauge.evidence import Profile, Stack
from opgauge.records import Cause

MOST_CAUSES = 5
UNNAMED = "unnamed code"
_LEAST_SHARE_OF_GROWTH = 0.05
# A function of a library is an entry of its own above either share. Below both, its time counts as its caller's.
_SHARE_OF_GROWTH, _SHARE_OF_TIME = 0.25, 0.15
_EXPLAINED_SHARE = 0.7
_DEVIATIONS = 2  # by which a sampled growth must exceed chance

_FRAME = re.compile(r"(?P<name>.*) \((?P<file>[^()]*)\)")
_PYTHON_FILE = re.compile(r".*\.pyx?|<.*>")
_FRAMEWORK_FILE = re.compile(r"(numpy|scipy|torch|jax|jaxlib|paddle|onnxruntime|tvm|triton|python)/.*|<.*>")
# Nobody's slowdown lies in `memcpy` or in a binding; it lies in whoever called them.
_SYSTEM_FILE = re.compile(
    r"(.*/)?(lib(c|m|mvec|pthread|gcc_s|stdc\+\+|ffi|python[\d.]*|torch_python)|ld|_ctypes)[-.].*|\[vdso\]|\?"
)
_PLUMBING = re.compile(
    r"ufunc_generic_\w+|generic_wrapped_legacy_loop|dispatcher_vectorcall|pybind11::.*|.*<(genexpr|\w+comp)>"
)
# What the framework's profiler counts itself, and CUPTI, which that profiler leaves in the path of every launch.
_OP_LIBRARY = re.compile(r"(.*/)?lib(torch_(cpu|cuda|hip|xpu|npu)|c10\w*|cuda|cudart|cupti)\.so[.\d]*")


def causes_of(ops: Profile | None, samples: Profile | None, growth: float) -> list[Cause]:
    """`growth` is that of the whole call, in seconds."""
    found = [*(_op_causes(ops) if ops else ()), *(_sampled_causes(samples, growth, bool(ops)) if samples else ())]
    large = [cause for cause in found if growth_of(cause) > _LEAST_SHARE_OF_GROWTH * growth]
    return sorted(large, key=growth_of, reverse=True)[:MOST_CAUSES]


def growth_of(cause: Cause) -> float:
    return cause.head_seconds - cause.base_seconds


def is_explained_by_calls(ops: Profile, growth: float) -> bool:
    """Whether the head simply calls more of the framework's own ops, so that no sampler need look inside them."""
    more = [each for each in _op_causes(ops) if each.name.startswith("aten::") and each.head_calls != each.base_calls]
    return sum(map(growth_of, more)) > _EXPLAINED_SHARE * growth


def _op_causes(profile: Profile) -> Iterator[Cause]:
    by_op: dict[str, list[Stack]] = {}
    for stack in profile.stacks:
        by_op.setdefault(stack.frames[-1], []).append(stack)
    for name, stacks in by_op.items():
        # One overload of an op often calls another, which is no second call to its user.
        outermost = [stack for stack in stacks if stack.frames[-2:] != [name, name]]
        yield Cause(
            name=name,
            base_seconds=sum(stack.base for stack in stacks),
            head_seconds=sum(stack.head for stack in stacks),
            base_calls=round(sum(stack.base_calls or 0 for stack in outermost), 2),
            head_calls=round(sum(stack.head_calls or 0 for stack in outermost), 2),
        )


@dataclass
class _Claim:
    """A sampled stack, cut back to the frame that its time is counted for."""

    stack: Stack
    caller: str | None  # its innermost Python function outside the frameworks
    inner: list[str]  # the functions below that one: native ones, and a framework's Python

    @property
    def frame(self) -> str:
        return self.inner[-1] if self.inner else self.caller or ""


def _parts(frame: str) -> tuple[str, str]:
    match = _FRAME.fullmatch(frame)
    return (match["name"], match["file"]) if match else (frame, "")


def _claim(stack: Stack) -> _Claim:
    claim = _Claim(stack, None, [])
    for frame in stack.frames:
        name, file = _parts(frame)
        # Below a stripped library, the C library's name for what it called is the only clue.
        is_clue = claim.frame.startswith(UNNAMED) and name != UNNAMED
        if (_SYSTEM_FILE.fullmatch(file) and not is_clue) or _PLUMBING.fullmatch(name):
            continue
        if _PYTHON_FILE.fullmatch(file) and not _FRAMEWORK_FILE.fullmatch(file):
            claim.caller, claim.inner = frame, []
        else:
            claim.inner.append(frame)
    return claim


def _by_frame(claims: Sequence[_Claim]) -> dict[str, list[_Claim]]:
    groups: dict[str, list[_Claim]] = {}
    for claim in claims:
        groups.setdefault(claim.frame, []).append(claim)
    return groups


def _seconds(claims: Sequence[_Claim]) -> tuple[float, float]:
    return sum(claim.stack.base for claim in claims), sum(claim.stack.head for claim in claims)


def _sampled_causes(profile: Profile, growth: float, has_ops: bool) -> Iterator[Cause]:
    claims = [_claim(stack) for stack in profile.stacks]
    totals = _seconds(claims)
    if has_ops:  # their profiler has already counted this time, and by better names
        claims = [each for each in claims if not (each.inner and _OP_LIBRARY.fullmatch(_parts(each.frame)[1]))]
    for depth in range(max((len(claim.inner) for claim in claims), default=0), 0, -1):
        for group in _by_frame(claims).values():
            base, head = _seconds(group)
            is_large = base > _SHARE_OF_TIME * totals[0] or head > _SHARE_OF_TIME * totals[1]
            if abs(head - base) < _SHARE_OF_GROWTH * growth and not is_large:
                for claim in group:
                    if len(claim.inner) == depth and (depth > 1 or claim.caller):
                        claim.inner.pop()
    counts = profile.samples or (math.inf, math.inf)
    for frame, group in _by_frame(claims).items():
        base, head = seconds = _seconds(group)
        variance = sum(own * (all_ - own) / count for own, all_, count in zip(seconds, totals, counts, strict=True))
        if frame and head - base > _DEVIATIONS * math.sqrt(max(variance, 0)):
            yield Cause(name=_name(frame, group), base_seconds=base, head_seconds=head)


def _name(frame: str, claims: Sequence[_Claim]) -> str:
    """With the user's function under which it grew most, such as "quicksort_float in rank (kernels.py)"."""
    growth: dict[str | None, float] = defaultdict(float)
    for claim in claims:
        growth[claim.caller] += claim.stack.head - claim.stack.base
    caller = max(growth, key=growth.__getitem__)
    name, file = _parts(frame)
    if caller is None or caller == frame or name == UNNAMED:
        return f"{name} ({file if _PYTHON_FILE.fullmatch(file) else file.rpartition('/')[2]})" if file else name
    return f"{name} in {caller}"
