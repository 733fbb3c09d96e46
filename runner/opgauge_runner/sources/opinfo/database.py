"""One side's copy of PyTorch's op database, in a probe."""

from opgauge.errors import OpgaugeError
from opgauge_runner.probe.wire import Message, Tensor
from opgauge_runner.probe_client.processes import Probe, ProbeLost
from opgauge_runner.probe_client.side import START_SECONDS, Side
from opgauge_runner.sources.opinfo.scoring import Answer, OpEntry, Sample

_CALLS_TO_A_TIMEOUT = 4  # an entry is hundreds of small calls, where the suite's timeout is meant for one large one


class Database:
    """One side's. Importing it would touch a CUDA device, so it cannot be left to the probes' parent."""

    def __init__(self, side: Side) -> None:
        self._side = side
        self._probe: Probe | None = None

    def entries(self) -> list[OpEntry]:
        try:
            reply, _ = self._ask_fresh(
                {"step": "list", "dtypes": self._side.suite.dtypes, "modes": self._side.suite.modes}
            )
        except ProbeLost as lost:
            reply = {"exception": lost.detail}
        if "entries" not in reply:
            cause = next(iter(reply.values()))
            raise OpgaugeError(f"cannot load PyTorch's op database in {self._side.prepared.name}: {cause}")
        return [OpEntry(**each) for each in reply["entries"]]

    def _ask_fresh(self, request: Message) -> tuple[Message, list[Tensor]]:
        self.close()
        self._probe = self._side.open(poison=True)
        return self._probe.ask({"do": "opinfo", **request}, timeout=START_SECONDS)

    def ask(self, step: str, entry: OpEntry, seed: int) -> Answer:
        if self._probe is None:
            self._ask_fresh({"step": "list", "dtypes": None, "modes": []})
        assert self._probe is not None
        limit = _CALLS_TO_A_TIMEOUT * self._side.suite.timeout
        request = {"do": "opinfo", "step": step, "entry": entry._asdict(), "seed": seed}
        try:
            reply, tensors = self._probe.ask(request, timeout=limit, compiling=self._side.suite.compile_timeout)
        except ProbeLost as lost:
            self._probe = None
            return Answer(fault=lost.fault, detail=lost.detail)
        if not self._probe.alive:
            self.close()
        if "samples" not in reply:
            return Answer(fault="exception", detail=next(iter(reply.values())))
        arrays = [tensor.data for tensor in tensors]
        return Answer({each["key"]: Sample(each, arrays[slice(*each["tensors"])]) for each in reply["samples"]})

    def close(self) -> None:
        if self._probe:
            self._probe.close()
        self._probe = None
