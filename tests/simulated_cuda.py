"""torch.cuda as it is documented to behave, on a made-up timeline: the host queues work, and streams run it later."""

from types import SimpleNamespace

SYNCHRONIZE = 4e-6
CYCLES_PER_SECOND = 1.7e9


class SimulatedCuda:
    def __init__(self):
        self.now = 0.0  # on the host
        self.busy_until = {"default": 0.0}
        self.event_cost = 0.0  # on the device, of each record
        self.flushes = 0

    def kernel(self, seconds, launch=5e-6, *, stream=None, waits=False):
        """With a `stream` it ignores torch's current one, as a kernel launched through ctypes does."""

        def call():
            self.now += launch
            self._queue(seconds, stream or "default")
            if waits:
                self.synchronize()

        return call

    def _queue(self, seconds, stream):
        self.busy_until[stream] = max(self.now, self.busy_until.get(stream, 0)) + seconds
        return self.busy_until[stream]

    def flush(self):
        self.flushes += 1
        self._queue(1e-3, "default")

    def Event(self, enable_timing):
        event = SimpleNamespace(elapsed_time=lambda end: 1e3 * (end.at - event.at))
        event.record = lambda: setattr(event, "at", self._queue(self.event_cost, "default"))
        return event

    def _sleep(self, cycles):
        self._queue(cycles / CYCLES_PER_SECOND, "default")

    def synchronize(self):
        self.now = max(self.now, *self.busy_until.values()) + SYNCHRONIZE

    def current_device(self):
        return 0

    def get_device_properties(self, index):
        return SimpleNamespace(uuid="0")
