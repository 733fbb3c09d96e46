"""A torch backend on the CPU whose device has graphs, as torch.cuda's are documented to behave.

A capture records ops with the addresses of their operands, and forbids reading a value on the host.
"""

from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from opgauge_runner.probe.backends.torch_backend import TorchBackend


class CUDAGraph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.work = []

    @classmethod
    def _should_skip_dynamo(cls):
        return False

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func is torch.ops.aten._local_scalar_dense.default:
            raise RuntimeError("CUDA error: operation not permitted when stream is capturing")
        self.work.append((func, args, kwargs or {}, result := func(*args, **kwargs or {})))
        return result

    def replay(self):
        for func, args, kwargs, result in self.work:
            if not func.is_view:
                for target, new in zip(tree_leaves(result), tree_leaves(func(*args, **kwargs)), strict=True):
                    target.copy_(new)


@contextmanager
def graph(captured, stream):
    with captured:
        yield


stream = SimpleNamespace(wait_stream=lambda other: None)
cuda = SimpleNamespace(
    CUDAGraph=CUDAGraph,
    graph=graph,
    Stream=lambda: stream,
    current_stream=lambda: stream,
    stream=nullcontext,
    synchronize=lambda: None,
)


class GraphsBackend(TorchBackend):
    def __init__(self, device, threads, options=None):
        super().__init__(device, threads, options)
        self._module = cuda
