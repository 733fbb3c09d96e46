"""Which revision's baseline, examples and validator a kernel is held to."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from opgauge.catalogue.definition import Op
from opgauge.suite.kernel_ops import RepositoryCode
from opgauge.suite.model import Kernel, Suite
from opgauge_runner.probe_client.baselines.ops import ops_for
from opgauge_runner.probe_client.baselines.yardstick import Yardstick, YardstickProbe
from opgauge_runner.probe_client.repository_code import defining_side
from opgauge_runner.probe_client.side import Side


def with_kernels(side: Side, kernels: Mapping[str, Kernel]) -> Side:
    """The same revision and device, with other kernels in place of its suite's."""
    prepared, changes = side.prepared, {"kernels": kernels, "models": {}}
    suite_file = replace(prepared.suite_file, suite=prepared.suite.model_copy(update=changes))
    return Side(replace(prepared, suite_file=suite_file), side.suite.model_copy(update=changes), side.parents)


class Baselines:
    """A kernel's functions come from the first of `sides` whose suite has that kernel."""

    def __init__(self, sides: Sequence[Side], code: RepositoryCode) -> None:
        self._probes, self._code = {side: YardstickProbe(side) for side in sides}, code
        self.yardsticks: dict[str, Yardstick] = {}
        self._sides: dict[Side, Side] = {}

    def ops(self, suite: Suite, name: str) -> list[Op]:
        yardstick = Yardstick(self._probes[defining_side(list(self._probes), name)], suite.kernels[name])
        ops = ops_for(name, suite, yardstick, self._code)
        self.yardsticks.setdefault(name, yardstick)
        return ops

    def side_of(self, name: str) -> Side:
        """A side whose kernel of that name is the baseline. Its probes never import the kernel itself."""
        probe = self.yardsticks[name].probe
        if probe.side not in self._sides:
            entries = {name: each.entry for name, each in self.yardsticks.items() if each.probe is probe}
            kernels = {name: Kernel(call=entry.baseline) for name, entry in entries.items() if entry.baseline}
            self._sides[probe.side] = with_kernels(probe.side, kernels)
        return self._sides[probe.side]

    def close(self) -> None:
        for probe in self._probes.values():
            probe.close()
