"""A timing as a rate, and as a share of what the device was seen to do at best."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

from opgauge.records import Timing
from opgauge_runner.cache import key_of, made_once
from opgauge_runner.hardware import describe_hardware
from opgauge_runner.probe import messages
from opgauge_runner.probe_client.launcher import Launcher
from opgauge_runner.probe_client.processes import ProbeFailed
from opgauge_runner.probe_client.side import Side
from opgauge_runner.timing.series import Samples
from opgauge_runner.timing.workload import Arithmetic


def device_peak(side: Side, dtypes: Collection[str]) -> dict[str, Any]:
    """Measured once for each machine, framework and thread count. Empty where the backend cannot."""
    suite = side.suite

    def measure(folder: Path) -> None:
        with Launcher(side) as launcher:
            reply = launcher.ask(messages.MeasurePeak(sorted(dtypes)))
        (folder / "peak.json").write_text(json.dumps(reply))

    machine = describe_hardware(side.description.accelerator).fingerprint
    key = key_of(machine, suite.framework, side.description.software, suite.latency.threads, sorted(dtypes))
    try:
        peak: dict[str, Any] = json.loads((made_once("peaks", key, measure) / "peak.json").read_text())
    except ProbeFailed as lost:
        return {"failure": lost.detail}
    return peak


def timing_of(arithmetic: Arithmetic | None, samples: Samples, seconds: float, peak: dict[str, Any]) -> Timing | None:
    if not samples.blocks:
        return None
    rate = samples.bytes_moved / seconds
    flops = arithmetic.operations / seconds if arithmetic else None
    share = None
    if flops and arithmetic and arithmetic.dtype in peak.get("flops", ()):
        share = flops / peak["flops"][arithmetic.dtype]
    elif "bandwidth" in peak and not flops:
        # Smaller working sets fit faster caches, so only those of about this size and above are a fair peak.
        least = min(samples.bytes_moved / 4, peak["bandwidth"][-1][0])
        share = rate / max(bandwidth for size, bandwidth in peak["bandwidth"] if size >= least)
    return Timing(seconds=seconds, bytes_per_second=rate, flops=flops, share_of_peak=share, details=samples.details)
