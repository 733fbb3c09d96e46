"""One class for each framework, found through the `opgauge.backends` entry point.

These names, and `torch_backend.TorchBackend`, are what a vendor's package builds on.
"""

from opgauge.calls.results import Tensor
from opgauge_runner.probe.backends.base import Backend, BadOption, Entry, Unsupported

__all__ = ["Backend", "BadOption", "Entry", "Tensor", "Unsupported"]
