"""The devices that a worker registers."""

from collections.abc import Sequence

from opgauge.api.protocol import Device
from opgauge_runner.probe.devices import nvidia_models


def devices_of_machine(declared: Sequence[str]) -> list[Device]:
    """The processor, and those `declared` as NAME or NAME=MODEL; with none declared, the visible NVIDIA GPUs."""
    pairs = [each.partition("=")[::2] for each in declared] or [
        (f"cuda:{index}", model) for index, model in enumerate(nvidia_models())
    ]
    accelerators = [Device(name=name.strip(), model=model.strip() or None) for name, model in pairs if name != "cpu"]
    return [Device(name="cpu"), *accelerators]
