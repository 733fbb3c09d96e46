"""A module as a function of its state. Reproducers carry this class as source."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any

from opgauge_runner.probe.sampling import seed


class ModuleCall:
    """A module, built under a fixed seed. Each call gives it its parameters and buffers, and then its arguments."""

    def __init__(
        self,
        build: Callable[[], Any],
        device: str,
        dtype: str,
        parameters: Sequence[str] | None = None,
        buffers: Sequence[str] = (),
        resets: bool = False,
        wide: bool = False,
        in_eval: bool = False,
        constants: Sequence[tuple[int, float]] = (),
    ) -> None:
        """With no list of `parameters` it keeps its own. One that `resets` starts each call as it was built."""
        seed(0)
        self.module = module = build()
        self.given: list[Any] = []
        self.built: list[Any] = []
        self.count = len(parameters or ())
        self.absent = list(buffers)
        torch = sys.modules.get("torch")
        if torch is None or not isinstance(module, torch.nn.Module):
            if parameters:
                raise NotImplementedError("it is no torch module, and so cannot take the baseline's parameters")
            return
        module.requires_grad_(False).to(device)
        if in_eval:
            module.eval()
        for each in module.parameters() if constants else ():
            if each.numel() and (key := (each.numel(), each.min().item())) in constants and key[1] == each.max().item():
                sixteenths = torch.randint(-8, 9, key[:1], generator=torch.Generator().manual_seed(key[0]))
                each += (sixteenths / 16).to(each).reshape(each.shape)
        if "float" in dtype:
            for each in module.parameters():
                each.data = each.to(getattr(torch, dtype)) if each.dtype == torch.float32 else each.data
            for part in module.modules():
                narrow = {name: each for name, each in part._buffers.items() if each is not None and not wide}
                part._buffers.update(
                    {
                        name: each.to(getattr(torch, dtype))
                        for name, each in narrow.items()
                        if each.dtype == torch.float32
                    }
                )
        if wide:
            module.double()
        own = dict(module.named_parameters())
        if parameters is not None and set(own) != set(parameters):
            lacks, adds = (
                ", ".join(sorted(each)) or "none" for each in (set(parameters) - set(own), set(own) - set(parameters))
            )
            raise NotImplementedError(f"its parameters are not the baseline's: it lacks {lacks}, and adds {adds}")
        own.update(module.named_buffers())
        tables = [table for part in module.modules() for table in (part._parameters, part._buffers, vars(part))]
        slots = [(table, key, each) for table in tables for key, each in table.items() if torch.is_tensor(each)]
        for name in [*(parameters or ()), *buffers]:
            self.given.append((name, [slot for slot in slots if slot[2] is own.get(name)]))
        self.absent = [name for name in buffers if name not in own]
        if resets:
            self.built = [
                (table, key, each.clone()) for table, key, each in slots if not isinstance(each, torch.nn.Parameter)
            ]

    def __call__(self, state: Sequence[Any], /, *arguments: Any, **keywords: Any) -> Any:
        for table, key, each in self.built:
            table[key] = each.clone()
        for (name, slots), value in zip(self.given, state):
            for table, key, own in slots:
                if own.shape != value.shape:
                    shapes = f"{list(own.shape)}, and the baseline's has {list(value.shape)}"
                    raise NotImplementedError(f"its {name} has the shape {shapes}")
                table[key] = value
        result = self.module(*arguments, **keywords)
        # A call may replace a buffer, where another writes to it.
        for (_, slots), value in list(zip(self.given, state))[self.count :]:
            for table, key, _ in slots[:1]:
                if table[key] is not value and table[key].shape == value.shape:
                    value.copy_(table[key].detach())
        return result
