"""The devices that a worker registers."""

import logging
import os
import shutil
import subprocess
from collections.abc import Sequence

from opgauge.api.protocol import Device

log = logging.getLogger(__name__)


def devices_of_machine(declared: Sequence[str]) -> list[Device]:
    """The processor, and those `declared` as NAME or NAME=MODEL; with none declared, the visible NVIDIA GPUs."""
    pairs = [each.partition("=")[::2] for each in declared] or _nvidia_gpus()
    accelerators = [Device(name=name.strip(), model=model.strip() or None) for name, model in pairs if name != "cpu"]
    return [Device(name="cpu"), *accelerators]


def _nvidia_gpus() -> list[tuple[str, str]]:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible == "" or not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader", *([f"--id={visible}"] if visible else [])]
    listed = subprocess.run(query, capture_output=True, text=True)
    if listed.returncode:
        log.warning("no GPU is registered, since nvidia-smi failed: %s", (listed.stderr or listed.stdout).strip())
    models = [] if listed.returncode else listed.stdout.splitlines()
    return [(f"cuda:{index}", model) for index, model in enumerate(models)]
