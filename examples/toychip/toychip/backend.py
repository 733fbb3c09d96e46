"""All that opgauge needs to know of the chip."""

from typing import ClassVar

from opgauge_runner.probe.backends.torch_backend import TorchBackend
from toychip import kernels


class ToychipBackend(TorchBackend):
    dtypes = ("float32", "float16")
    has_views = False
    resizes_out = False
    measures_peak = False
    # Named here and not imported above: this module is loaded before the probes fork, and must not open the device.
    default_options: ClassVar = {**TorchBackend.default_options, "plugin": "toychip.device"}

    def software(self) -> dict[str, str]:
        return super().software() | {"toychip firmware": kernels.FIRMWARE}
