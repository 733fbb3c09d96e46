"""A model's function, called under a seed, and the model put on a device in a dtype."""

from __future__ import annotations

import contextlib
import random
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from opgauge_runner.probe.functions import load
from opgauge_runner.probe.models.containers import map_tensors, state_restorer, tensors_in

_MARK = "_opgauge_converted"
_SAMPLED = 4096


class AlreadyConverted(Exception):
    """The function keeps its model and gave the same one again, so a fresh process is needed."""


@dataclass
class Model:
    module: torch.nn.Module
    args: tuple[Any, ...]
    keywords: dict[str, Any]
    dtype: str  # that the weights and inputs were rounded to
    depends_on_seed: bool
    was_converted: bool  # from another dtype
    is_wide: bool  # held in float64 all the same, as the oracle is

    def __post_init__(self) -> None:
        self.restore = state_restorer(self.module, self.args, self.keywords)

    @contextlib.contextmanager
    def restored(self) -> Iterator[None]:
        """Undoes what the block does to caches, buffers and attributes, so that each run starts alike."""
        try:
            yield
        finally:
            self.restore()

    def __call__(self) -> Any:
        return self.module(*self.args, **self.keywords)


def seed_everything(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.manual_seed(seed)


def random_state(device: torch.device) -> int:
    """Changes whenever a number is drawn from Python's, NumPy's or torch's own generator."""
    states = [torch.get_rng_state()]
    module = getattr(torch, device.type, None)
    if device.type != "cpu" and hasattr(module, "get_rng_state"):
        states.append(module.get_rng_state(device))  # type: ignore[union-attr]
    of_numpy: Any = np.random.get_state()
    return hash((random.getstate(), of_numpy[1].tobytes(), of_numpy[2], *(each.numpy().tobytes() for each in states)))


def load_model(path: str, dtype: str | None, device: torch.device, seed: int, *, wide: bool = False) -> Model:
    """Without a dtype the model keeps its own. A `wide` one is rounded to the dtype and then held in float64."""
    function = load(path)[0]
    seed_everything(seed)
    before = random_state(device)
    module, args, keywords = _parts(function(), path)
    depends_on_seed = random_state(device) != before
    if getattr(module, _MARK, False):
        raise AlreadyConverted
    vars(module)[_MARK] = True
    own = _prevailing_dtype(module, args, keywords)
    wanted = getattr(torch, dtype) if dtype else own
    # A model that comes in the dtype already may keep some parts wider on purpose.
    for step in [*([wanted] if wanted != own else []), *([torch.float64] if wide else []), device]:
        _move(module, step)
        args, keywords = _moved((args, keywords), step)
    return Model(module, args, keywords, dtype_name(wanted), depends_on_seed, wanted != own, wide)


def _parts(result: Any, path: str) -> tuple[torch.nn.Module, tuple[Any, ...], dict[str, Any]]:
    parts = list(result) if isinstance(result, (tuple, list)) else [result]
    if len(parts) != 3 or not isinstance(parts[0], torch.nn.Module) or not hasattr(parts[2] or {}, "keys"):
        found = ", ".join(type(each).__name__ for each in parts)
        raise TypeError(f"{path} must return (model, args, keywords) with a torch.nn.Module first, not ({found})")
    module, args, keywords = parts
    return module, tuple(args) if isinstance(args, (tuple, list)) else (args,), dict(keywords or {})


def _prevailing_dtype(module: torch.nn.Module, *inputs: Any) -> torch.dtype:
    sizes: Counter[torch.dtype] = Counter()
    for tensor in list(module.parameters()) or tensors_in(inputs).values():
        if tensor.is_floating_point():
            sizes[tensor.dtype] += tensor.numel()
    return sizes.most_common(1)[0][0] if sizes else torch.float32


def _converted(tensor: torch.Tensor, target: Any) -> torch.Tensor:
    """`Module.to` would drop the imaginary part of a complex table, and widen weights quantised to float8."""
    if isinstance(target, torch.dtype) and tensor.is_complex():
        return tensor.to(torch.complex128) if target == torch.float64 else tensor
    keeps = isinstance(target, torch.dtype) and (not tensor.is_floating_point() or tensor.element_size() == 1)
    return tensor if keeps else tensor.to(target)


def _move(module: torch.nn.Module, target: Any) -> None:
    module._apply(lambda tensor: _converted(tensor, target))  # type: ignore[no-untyped-call]


def _moved(inputs: Any, target: Any) -> Any:
    done: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}  # a tensor that is passed twice stays one tensor

    def visit(path: str, tensor: torch.Tensor, held: bool) -> torch.Tensor:
        if id(tensor) not in done:
            tracked = tensor.requires_grad and tensor.is_leaf
            done[id(tensor)] = tensor, _converted(tensor.detach(), target).requires_grad_(tracked)
        return done[id(tensor)][1]

    return map_tensors(inputs, visit)


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def sample_of(tensor: torch.Tensor, count: int) -> Any:
    """Values spread over the tensor, as float64. The step is odd, so that it meets every column in turn."""
    flat = tensor.detach().cpu().reshape(-1)
    sample = flat[:: (flat.numel() // count) | 1]
    return (sample.abs() if sample.is_complex() else sample).to(torch.float64).numpy()


def fingerprint(parameter: torch.Tensor) -> str:
    """Equal for the same weights, whatever dtype holds them."""
    return f"{list(parameter.shape)} {zlib.crc32(sample_of(parameter, _SAMPLED).tobytes())}"
