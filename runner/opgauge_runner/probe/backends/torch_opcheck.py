"""torch's own `opcheck`, on the calls that a kernel makes to ops of `torch.library`.

Reproducers carry this module and guards.py as source.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from opgauge.calls.results import Damage
from opgauge_runner.probe.guards import Guards, is_custom_op

_KINDS = {"test_schema": "schema", "test_faketensor": "fake_kernel", "test_autograd_registration": "autograd_key"}
_NO_FAKE_KERNEL = re.compile(
    r"no fake impl|could not find the (abstract|fake) impl|with Meta tensors|'Meta' backend", re.I
)


class OpcheckGuards(Guards):
    def __init__(self, autograd: bool = True) -> None:
        super().__init__()
        self._autograd = autograd
        self._calls: dict[Any, Any] = {}  # the first of each op

    @contextlib.contextmanager
    def allocations(self) -> Iterator[None]:
        calls = self._calls

        class Recording(TorchDispatchMode):  # type: ignore[no-untyped-call]
            supports_higher_order_operators = True

            is_infra_mode = ignore_compile_internals = staticmethod(lambda: True)  # as for guard bands

            def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
                if is_custom_op(func) and func not in calls:
                    calls[func] = tree_map_only(torch.Tensor, lambda each: each.detach().clone(), (args, kwargs or {}))
                return func(*args, **(kwargs or {}))

        with Recording():  # type: ignore[no-untyped-call]
            yield

    def damage(self) -> Damage | None:
        for op, call in self._calls.items():
            # The check of autograd is void without an input that wants a gradient, which a write would refuse.
            with_autograd = self._autograd and not op._schema.is_mutable
            for test in [*_KINDS][: 2 + with_autograd]:
                given = tree_map_only(torch.Tensor, leaf, call) if _KINDS[test] == "autograd_key" else call
                error: Any = torch.library.opcheck(op, *given, test_utils=test, raise_exception=False)[test]
                if not isinstance(error, Exception):
                    continue
                text = " ".join(f"{error} {error.__cause__ or ''}".split())
                if _NO_FAKE_KERNEL.search(text):
                    self.unchecked["opcheck"] = f"{op.name()} has no fake kernel, so torch.compile cannot trace it"
                elif isinstance(error, NotImplementedError):
                    self.unchecked["opcheck"] = f"opcheck cannot make {test} here"
                else:
                    return _KINDS[test], f"{op.name()} fails opcheck's {test}: {text[:400]}"
        return None


def leaf(tensor: Any) -> Any:
    return tensor.clone().requires_grad_(tensor.is_floating_point())
