"""Importing this gives torch the device "toychip". A real plugin does the same in C++."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree, backend_registration

from toychip.kernels import KERNELS


class Runtime:
    """Becomes torch.toychip."""

    def is_available(self) -> bool:
        return True

    def is_initialized(self) -> bool:
        return True

    def device_count(self) -> int:
        return 1

    def current_device(self) -> int:
        return 0

    def get_device_name(self, index: int) -> str:
        return "Toychip T1"

    def manual_seed_all(self, seed: int) -> None:
        """It draws nothing, but torch warns of a device that cannot be seeded."""

    def _is_in_bad_fork(self) -> bool:
        return False

    def synchronize(self) -> None:
        """Its kernels finish before they return."""


def _holding(data: torch.Tensor) -> torch.Tensor:
    """A tensor on the device. Its values hang on its storage, which autograd's copies of the tensor share."""
    tensor = torch._C._acc.create_empty_tensor(data.shape, data.dtype)
    tensor.untyped_storage().memory = data
    return tensor


def _memory(value: Any) -> Any:
    on_device = isinstance(value, torch.Tensor) and value.device.type == "toychip"
    return value.untyped_storage().memory if on_device else value


def _empty(size: list[int], *strides: Any, dtype: torch.dtype | None = None, **rest: Any) -> torch.Tensor:
    return _holding(torch.empty(size, dtype=dtype))


def _copy_from(source: torch.Tensor, target: torch.Tensor, non_blocking: bool = False) -> torch.Tensor:
    _memory(target).copy_(_memory(source))
    return target


def _launcher(kernel: Callable[..., Any]) -> Callable[..., torch.Tensor]:
    def launch(*arguments: Any, **keywords: Any) -> torch.Tensor:
        arrays = [_memory(each).detach().numpy() if isinstance(each, torch.Tensor) else each for each in arguments]
        dtype = torch.result_type(*map(_memory, (arguments[0], arguments[-1])))
        return _holding(torch.from_numpy(np.array(kernel(*arrays, **keywords))).to(dtype))

    return launch


def _on_the_cpu(op: Any, *arguments: Any, **keywords: Any) -> Any:
    """Every other op, without a word, as many plugins do it."""
    given = [each for each in _pytree.tree_leaves((arguments, keywords)) if _memory(each) is not each]
    written = {id(_memory(each)): each for each in given}
    results = op(*_pytree.tree_map(_memory, arguments), **_pytree.tree_map(_memory, keywords))
    return _pytree.tree_map_only(
        torch.Tensor, lambda data: written[id(data)] if id(data) in written else _holding(data.contiguous()), results
    )


backend_registration._setup_privateuseone_for_python_backend("toychip", Runtime())
_ops, _others = torch.library.Library("aten", "IMPL"), torch.library.Library("_", "IMPL")
_MEMORY_OPS = {"empty.memory_format": _empty, "empty_strided": _empty, "_copy_from": _copy_from}
for _name, _function in (_MEMORY_OPS | {name: _launcher(kernel) for name, kernel in KERNELS.items()}).items():
    _ops.impl(_name, _function, "PrivateUse1")
_others.fallback(_on_the_cpu, "PrivateUse1")
