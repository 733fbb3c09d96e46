"""A model's function, called under a seed, and the model put on a device in a dtype."""

from __future__ import annotations

import contextlib
import random
import zlib
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from opgauge.layer_names import printable
from opgauge.numerics.jitter import with_noise_if_constant
from opgauge_runner.probe import sampling
from opgauge_runner.probe.functions import load
from opgauge_runner.probe.model_messages import ModelVariant, Weight
from opgauge_runner.probe.models.containers import is_plain, map_tensors, state_restorer, tensors_in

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
    noisy: Collection[str] = ()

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

    def add_noise(self, names: Collection[str]) -> None:
        """To those of its parameters, which are constant. Each version gets the same, in any dtype that holds them."""
        for name, parameter in self.module.named_parameters() if names != self.noisy else ():
            if printable(name) in names:
                values = with_noise_if_constant(printable(name), parameter.detach().cpu().float().numpy())
                parameter.data.copy_(torch.from_numpy(values).to(getattr(torch, self.dtype)).to(parameter.dtype))
                vars(self).pop("state", None)
        self.noisy = names

    @cached_property
    def state(self) -> tuple[dict[str, Weight], dict[str, Weight]]:
        """Its parameters, and all its constant tensors."""
        weights, constants, listed = {}, {}, dict(self.module.named_parameters())
        for prefix, module in self.module.named_modules():
            for own, tensor in {**vars(module), **module._buffers, **dict(module._parameters.items())}.items():
                if not isinstance(tensor, torch.Tensor):
                    continue
                name, value = f"{prefix}.{own}".lstrip("."), _constant_value(tensor)
                if name in listed:
                    # A frozen one may be a scale that must stay as it is, unless it has a norm's first value.
                    takes_noise = value is not None and (tensor.requires_grad or value in (0, 1))
                    kind = f"{type(module).__name__}.{own}{list(tensor.shape)}"
                    weights[printable(name)] = Weight(fingerprint(tensor), tensor.numel(), kind, takes_noise)
                if value is not None:
                    constants[printable(name)] = Weight(fingerprint(tensor), tensor.numel())
        return weights, constants


def _constant_value(tensor: torch.Tensor) -> float | None:
    if not (is_plain(tensor) and tensor.is_floating_point() and tensor.element_size() > 1 and tensor.numel()):
        return None
    flat = tensor.detach().cpu().reshape(-1)
    return float(flat[0]) if flat[0] == flat[-1] and (flat == flat[0]).all() else None


def random_state(device: torch.device) -> int:
    """Changes whenever a number is drawn from Python's, NumPy's or torch's own generator."""
    states = [torch.get_rng_state()]
    module = getattr(torch, device.type, None)
    if device.type != "cpu" and hasattr(module, "get_rng_state"):
        states.append(module.get_rng_state(device))  # type: ignore[union-attr]
    of_numpy: Any = np.random.get_state()
    return hash((random.getstate(), of_numpy[1].tobytes(), of_numpy[2], *(each.numpy().tobytes() for each in states)))


def load_model(path: str, variant: ModelVariant, device: torch.device, *, wide: bool = False) -> Model:
    """Without a dtype the model keeps its own. A `wide` one is rounded to the dtype and then held in float64."""
    function = load(path)[0]
    sampling.seed(variant.seed % 2**32)
    before = random_state(device)
    module, args, keywords = _parts(function(), path)
    depends_on_seed = random_state(device) != before
    if getattr(module, _MARK, False):
        raise AlreadyConverted
    vars(module)[_MARK] = True
    own = _prevailing_dtype(module, args, keywords)
    wanted = getattr(torch, variant.dtype) if variant.dtype else own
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
