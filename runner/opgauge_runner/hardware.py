"""The machine that results belong to."""

import json
import platform
from functools import cache
from pathlib import Path

import cpuinfo
import psutil

from opgauge.records import Hardware
from opgauge_runner.cache import key_of, made_once

_VECTOR_PREFIXES = ("sse", "ssse", "avx", "fma", "f16c", "amx", "neon", "asimd", "sve", "bf16", "i8mm", "vsx", "rvv")


def describe_hardware(accelerator: str | None = None) -> Hardware:
    cpu, extensions = _processor()
    cores = psutil.cpu_count() or 1
    return Hardware(
        fingerprint=key_of(platform.machine(), cpu, cores, extensions, accelerator)[:12],
        cpu=cpu,
        cores=cores,
        vector_extensions=extensions,
        accelerator=accelerator,
    )


@cache
def _processor() -> tuple[str, list[str]]:
    def examine(folder: Path) -> None:
        info = cpuinfo.get_cpu_info()
        name = info.get("brand_raw") or platform.machine()
        # Virtual machines give every generation the same name.
        if "family" in info:
            name += f" (family {info['family']}, model {info.get('model', 0)})"
        extensions = sorted(flag for flag in info.get("flags", []) if flag.startswith(_VECTOR_PREFIXES))
        (folder / "cpu.json").write_text(json.dumps([name, extensions]))

    # Asking takes over a second, and the answer holds until the machine restarts.
    folder = made_once("machines", key_of(platform.node(), round(psutil.boot_time(), -1)), examine)
    name, extensions = json.loads((folder / "cpu.json").read_text())
    return name, extensions
