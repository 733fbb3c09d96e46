"""A call as a script that needs only the framework and the code under test."""

import textwrap
from collections.abc import Sequence

import numpy as np

from opgauge.calls import layouts
from opgauge.numerics.errors import Errors
from opgauge.numerics.formats import Array
from opgauge_runner.probe import messages
from opgauge_runner.scripts.helpers import helpers_for
from opgauge_runner.scripts.parts import STATUSES, array_source, import_guard, script_ending

_ELEMENTS_CHECKED = 4
_CHECK = """
def check(value, expected, allowed, dtype, zero_signs=False, any_sign=False, along=np.asarray):
    actual, actual_dtype = to_numpy(value) if hasattr(value, "shape") else (np.asarray(value), dtype)
    actual = along(actual)
    if dtype not in (None, actual_dtype) or actual.shape != expected.shape:
        return f"got {actual_dtype} {actual.shape}, expected {dtype} {expected.shape}"
    if any_sign:
        actual, expected = abs(actual), abs(expected)
    right = (actual == expected) | np.isinf(allowed)
    if expected.dtype.kind in "fc":
        right |= (abs(actual - expected) <= allowed) | (np.isnan(actual) & np.isnan(expected))
    else:
        right |= (allowed >= 1) & (abs(actual.astype(float) - expected) <= allowed)
    if zero_signs:
        right &= (actual != 0) | (np.signbit(actual) == np.signbit(expected)) | np.isinf(allowed)
    if not right.all():
        at = np.unravel_index(np.argmin(right), right.shape)
        return f"got {actual[at]}, expected {expected[at]} within {allowed[at]:.3g}"
"""


def worst_elements_check(value: str, errors: Errors, allowed: Array) -> str | None:
    """Last lines for a result too large to be written out. None if no absolute error is beyond `allowed`."""
    expected = errors.expected
    excess = np.where(errors.wrong_kind, np.inf, np.nan_to_num(errors.ulp * expected.unit / allowed))
    places = [int(each) for each in np.argsort(-excess, axis=None)[:_ELEMENTS_CHECKED] if excess.flat[each] > 1]
    if not places:
        return None
    limits = np.nan_to_num(np.asarray(allowed).flat[places], posinf=0).astype(np.float32)
    return (
        f"worst = lambda array: array.reshape(-1)[{places}]  # the elements that are most wrong\n"
        f"expected = {array_source(expected.values.flat[places])}\n"
        f"allowed = {array_source(limits)}\n"
        f"return check({value}, expected, allowed, None, along=worst)"
    )


def write_script(
    title: str,
    function: messages.CallSource,
    lines: Sequence[str],
    prelude: str,
    fault: str | None,
    timeout: float,
    detail: str = "",
    around: Sequence[str] = (),
) -> str:
    """`function` is the probe's description of the call, `lines` the rest of `main`, `prelude` the backend's
    helpers, and `detail` the fault's.

    `around` is source that has `main` run under other circumstances.
    """
    body = "\n".join(lines)
    ending = script_ending(fault, timeout)
    modules = [
        name
        for name in ("base64", "os", "subprocess", "sys", "zlib")
        if name in ("os", "sys") or f"{name}." in "".join([body, ending, *around])
    ]
    header = [*textwrap.wrap(title, 115), STATUSES]
    already = {"import numpy as np", *prelude.splitlines()}
    statements = (each.splitlines() if "def " not in each else [each] for each in function.imports)
    imports = [each for listed in statements for each in listed if each not in already]
    main = f"\ndef main():\n    call = {function.source}\n{textwrap.indent(body, '    ')}\n"
    helpers = helpers_for("\n".join([main, *(each for each in around if each.startswith("def earlier"))]))
    header = [f"# {line}" for line in header] + ["from __future__ import annotations\n"]
    parts = [
        "\n".join([*header, *(f"import {name}" for name in modules)]),
        import_guard(detail),
        "import numpy as np\nfrom numpy import inf, nan",
        "\n".join(["sys.path.append(os.getcwd())", *dict.fromkeys(imports)]),
        main,
        prelude.strip() + "\n",
        *([layouts.BROADCAST.strip() + "\n"] if " = broadcast(" in "".join([body, *around]) else []),
        *(each + "\n" for each in helpers),
        *([_CHECK.strip() + "\n"] if "check(" in body else []),
        *(each.strip() + "\n" for each in around),
        ending.lstrip(),
    ]
    return "\n\n".join(parts)
