"""What the probe asks of Linux and its C library. Elsewhere most of these do nothing."""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import os
import re
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

_LINUX = sys.platform == "linux"
_libc: Any = ctypes.CDLL(None) if os.name == "posix" else None
_PR_SET_PDEATHSIG, _PR_SET_PTRACER = 1, 0x59616D61
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_PERTURB = -1, -3, -6


def die_with_parent() -> None:
    if _LINUX:
        _libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        return

    def watch(parent: int) -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os.kill(os.getpid(), signal.SIGKILL)

    threading.Thread(target=watch, args=[os.getppid()], daemon=True).start()


def can_fork(*, has_threads: bool = False) -> bool:
    """Whether no pool of workers has started and no device is open, either of which a fork would lose.

    It `has_threads` where the child can do without them.
    """
    files = (os.path.realpath(each) for each in Path("/proc/self/fd").glob("*"))
    has_device = any(re.match(r"/dev/(?!null|tty|pts|u?random|shm)", each) for each in files)
    return (has_threads or len(list(Path("/proc/self/task").glob("*"))) == 1) and not has_device


def allow_tracing_by(pid: int) -> None:
    """And by its descendants. Many systems let a process be traced only by its ancestors, unless it asks for this."""
    if _LINUX:
        _libc.prctl(_PR_SET_PTRACER, ctypes.c_ulong(pid), 0, 0, 0)


def volunteer_for_the_oom_killer() -> None:
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


def steady_allocator() -> None:
    """glibc adapts these limits to past allocations, so one kernel's change would alter another's speed."""
    if hasattr(_libc, "mallopt"):
        _libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        _libc.mallopt(_M_TRIM_THRESHOLD, 1 << 30)


def release_free_memory() -> None:
    if hasattr(_libc, "malloc_trim"):
        _libc.malloc_trim(0)


def can_poison() -> bool:
    return hasattr(_libc, "gnu_get_libc_version")


def poison_new_memory() -> None:
    """An output that a kernel forgets to write must not hold the right answer from an earlier call."""
    if hasattr(_libc, "mallopt"):
        _libc.mallopt(_M_PERTURB, 0x80)  # new memory is filled with the complement, 0x7f


def untouched(size: int) -> mmap.mmap:
    """Zeros that need no memory until they are written."""
    return mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)


def pin_to(core: int) -> None:
    if _LINUX:
        os.sched_setaffinity(0, {core})


def pin_process_to(core: int) -> None:
    """Also the threads that a framework has started already."""
    for thread in Path("/proc/self/task").glob("*"):
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread.name), {core})


@contextlib.contextmanager
def pinned_to(core: int | None) -> Iterator[None]:
    if core is None or not _LINUX:
        yield
        return
    before = os.sched_getaffinity(0)
    pin_to(core)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def queue_clock() -> Callable[[], int]:
    """Reads the nanoseconds that this thread was ready to run while another process had its core."""
    return _second_field("/proc/thread-self/schedstat")


def resident_gauge() -> Callable[[], int]:
    """Reads the pages that this process holds."""
    return _second_field("/proc/self/statm")


def _second_field(path: str) -> Callable[[], int]:
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except OSError:
        return lambda: 0
    return lambda: int(os.pread(descriptor, 128, 0).split()[1])


def peak_growth(call: Callable[[], object]) -> int | None:
    """How far resident memory rises during the call."""

    def kilobytes(field: str) -> int:
        return int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0])

    try:
        _libc.malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")
    except (OSError, AttributeError):
        return None
    before = kilobytes("VmRSS")
    call()
    return max(0, kilobytes("VmHWM") - before) * 1024
