"""Which revision's baseline, examples and validator a kernel is held to."""

from collections.abc import Sequence

from opgauge.catalogue.definition import Op
from opgauge.errors import OpgaugeError
from opgauge.suite.kernel_ops import RepositoryCode
from opgauge.suite.model import Suite
from opgauge_runner.probe_client.side import Side
from opgauge_runner.sources.baselines.ops import ops_for
from opgauge_runner.sources.baselines.yardstick import Yardstick, YardstickProbe


class Baselines:
    """Takes them from the first of `sides` where they work, so that a head cannot bend its own yardstick."""

    def __init__(self, sides: Sequence[Side], code: RepositoryCode) -> None:
        self._probes, self._code = [YardstickProbe(side) for side in sides], code
        self.yardsticks: dict[str, Yardstick] = {}

    def ops(self, suite: Suite) -> dict[str, list[Op]]:
        return {name: self._ops(name, suite) for name, kernel in suite.kernels.items() if kernel.has_signature}

    def _ops(self, name: str, suite: Suite) -> list[Op]:
        errors = []
        for probe in self._probes:
            entry = probe.side.prepared.suite.kernels.get(name)
            yardstick = Yardstick(probe, entry if entry and entry.has_signature else suite.kernels[name])
            try:
                ops = ops_for(name, suite, yardstick, self._code)
            except OpgaugeError as error:
                errors.append(error)
                continue
            self.yardsticks.setdefault(name, yardstick)
            return ops
        raise errors[-1]

    def close(self) -> None:
        for probe in self._probes:
            probe.close()
