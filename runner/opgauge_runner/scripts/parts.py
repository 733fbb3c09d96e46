"""Pieces of a reproducer's source: its exit statuses, its arrays, and its ending."""

import base64
import zlib
from typing import Any

import numpy as np

from opgauge.numerics.formats import Array

STATUSES = "Exits with 1 while the fault is there, with 0 once it is gone, and with 2 where an import fails."
_MOST_WRITTEN_OUT = 128

_CANNOT_TELL = """
def cannot_tell(kind, error, trace):
    sys.__excepthook__(kind, error, trace)
    if {condition}:
        print("Cannot tell: run this in the checkout's root, with its packages installed.", file=sys.stderr, flush=True)
        os._exit(2)


sys.excepthook = cannot_tell
"""
_WATCH = """
if __name__ == "__main__":
    if sys.argv[1:] == ["--here"]:
        np.seterr(all="ignore")
        sys.exit(main())
    try:  # in a process of its own, so that a crash or a hang is status 1 too
        status = subprocess.run([sys.executable, __file__, "--here"], timeout={timeout}).returncode
    except subprocess.TimeoutExpired:
        sys.exit("no answer within {timeout} s")
    sys.exit(f"killed by signal {{-status}}" if status < 0 else min(status, 2))
"""
_DIRECT = """
if __name__ == "__main__":
    np.seterr(all="ignore")
    sys.exit(main())
"""


def import_guard(detail: str = "") -> str:
    """Source that keeps a failed import from passing for the fault, unless `detail` says that it is the fault."""
    kind, _, message = detail.partition(": ")
    condition = "issubclass(kind, ImportError)"
    # A function that its module has lost is an AttributeError in a probe, and an ImportError here.
    if kind in ("ImportError", "ModuleNotFoundError", "AttributeError"):
        condition = f"kind is ModuleNotFoundError and str(error) != {message!r}"
    return _CANNOT_TELL.format(condition=condition).rstrip()


def script_ending(fault: str | None, timeout: float) -> str:
    """Source that calls `main`, and exits with what it returns."""
    return _WATCH.format(timeout=round(timeout)) if fault in ("crash", "timeout") else _DIRECT


def array_source(array: Array) -> str:
    """Source for a NumPy array of the same values."""
    if array.dtype.kind not in "biuc" and array.dtype != np.float64:
        array = array.astype(np.float64 if array.itemsize > 8 else np.float32)
    elif array.dtype == np.clongdouble:
        array = array.astype(np.complex128)
    name, flat = array.dtype.name, array.reshape(-1)
    if array.size == 0 or (array.size > 4 and flat[:1].tobytes() * array.size == flat.tobytes()):
        return f'np.full({array.shape}, {number_source(flat[0]) if array.size else 0}, "{name}")'
    if array.size <= _MOST_WRITTEN_OUT:
        return f'np.array({_nested(array)}, "{name}")'
    packed = base64.b64encode(zlib.compress(flat.tobytes(), 9)).decode()
    return f'np.frombuffer(zlib.decompress(base64.b64decode("{packed}")), "{name}").reshape({array.shape}).copy()'


def _nested(array: Any) -> str:
    return f"[{', '.join(map(_nested, array))}]" if np.ndim(array) else number_source(np.asarray(array)[()])


def number_source(value: Any) -> str:
    return f"complex({value.real}, {value.imag})" if np.iscomplexobj(value) else str(value)
