"""Importing this does, once for all probes, what takes each process ten seconds before its first compilation."""

from __future__ import annotations

import contextlib
from typing import Any

from torch._inductor import compile_fx, config, cpu_vec_isa  # noqa: F401

# A probe is one of many, and compiles one kernel at a time; a pool of workers would only have to start.
config.compile_threads = 1
# For each vector extension, Inductor builds a test library and then starts a new Python to see whether loading it
# crashes. A probe's crash is reported anyway.
_extension: Any = cpu_vec_isa.VecISA
_extension._probe_load = lambda self, path: True
with contextlib.suppress(RuntimeError):  # no C++ compiler, which each case will say
    cpu_vec_isa.valid_vec_isa_list()
