"""torch.cuda as it is documented to behave, on a made-up timeline: the host queues work, and streams run it later."""

from contextlib import contextmanager
from types import SimpleNamespace

SYNCHRONIZE = 4e-6
CYCLES_PER_SECOND = 1.7e9


class SimulatedCuda:
    def __init__(self):
        self.now = 0.0  # on the host
        self.busy_until = {"default": 0.0}
        self.current, self.capture = "default", None
        self.flushes = 0

    def kernel(self, seconds, launch=5e-6, *, stream=None, waits=False):
        """With a `stream` it ignores torch's current one, as a kernel launched through ctypes does."""

        def call():
            self.now += launch
            if self.capture is None or stream:
                self._queue(seconds, stream or self.current)
            elif waits:
                self.capture.is_invalid = True
                raise RuntimeError("CUDA error: operation not permitted when stream is capturing")
            else:
                self.capture.work.append(seconds)
            if waits:
                self.synchronize()

        return call

    def _queue(self, seconds, stream):
        self.busy_until[stream] = max(self.now, self.busy_until.get(stream, 0)) + seconds
        return self.busy_until[stream]

    def flush(self):
        self.flushes += 1
        self._queue(1e-3, self.current)

    def Event(self, enable_timing):
        event = SimpleNamespace(elapsed_time=lambda end: 1e3 * (end.at - event.at))
        event.record = lambda: setattr(event, "at", self._queue(0, self.current))
        return event

    def CUDAGraph(self):
        graph = SimpleNamespace(work=[], is_invalid=False)
        graph.replay = lambda: self._queue(sum(graph.work), self.current)
        return graph

    @contextmanager
    def graph(self, graph):
        """Only the current stream is captured, and a capture that fails never switches back from it."""
        self.current, self.capture = "capture", graph
        try:
            yield
        finally:
            self.capture = None
            if not graph.is_invalid:
                self.current = "default"

    def _sleep(self, cycles):
        self._queue(cycles / CYCLES_PER_SECOND, self.current)

    def synchronize(self):
        self.now = max(self.now, *self.busy_until.values()) + SYNCHRONIZE

    def current_device(self):
        return 0

    def get_device_properties(self, index):
        return SimpleNamespace(uuid="0")
