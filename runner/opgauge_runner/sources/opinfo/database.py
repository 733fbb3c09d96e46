"""One side's copy of PyTorch's op database, in a probe."""

from opgauge.errors import OpgaugeError
from opgauge_runner.probe import messages
from opgauge_runner.probe_client.launcher import Launcher
from opgauge_runner.probe_client.processes import ProbeFailed
from opgauge_runner.probe_client.side import Side
from opgauge_runner.sources.opinfo.scoring import Answer, OpEntry, Sample

_CALLS_TO_A_TIMEOUT = 4  # an entry is hundreds of small calls, where the suite's timeout is meant for one large one


class Database:
    """One side's. Importing it would touch a CUDA device, so it cannot be left to the probes' parent."""

    def __init__(self, side: Side) -> None:
        self._side = side
        self._launcher = Launcher(side, poison=True)

    def entries(self) -> list[OpEntry]:
        self.close()
        request = {"step": "list", "dtypes": self._side.suite.dtypes, "modes": self._side.suite.modes}
        try:
            reply, _ = self._launcher.ask(messages.OpinfoStep(request))
        except ProbeFailed as failed:
            raise OpgaugeError(f"cannot load PyTorch's op database in {self._side.prepared.name}: {failed}") from None
        return [OpEntry(**each) for each in reply["entries"]]

    def ask(self, step: str, entry: OpEntry, seed: int) -> Answer:
        limit = _CALLS_TO_A_TIMEOUT * self._side.suite.timeout
        request = messages.OpinfoStep({"step": step, "entry": entry._asdict(), "seed": seed})
        try:
            if not self._launcher.is_running:
                self._launcher.ask(messages.OpinfoStep({"step": "list", "dtypes": None, "modes": []}))
            reply, tensors = self._launcher.ask(request, timeout=limit, compiling=self._side.suite.compile_timeout)
        except ProbeFailed as failed:
            return Answer(fault=failed.fault, detail=failed.detail)
        if "samples" not in reply:
            return Answer(fault="exception", detail=next(iter(reply.values())))
        arrays = [tensor.data for tensor in tensors]
        return Answer({each["key"]: Sample(each, arrays[slice(*each["tensors"])]) for each in reply["samples"]})

    def close(self) -> None:
        self._launcher.close()
