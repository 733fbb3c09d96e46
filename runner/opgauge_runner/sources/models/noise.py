"""Which of a model's constant parameters get noise. A norm's weights start as ones, and a kernel may ignore them."""

from collections.abc import Sequence

from opgauge_runner.probe.model_messages import LoadedModel

_MOST_JOINED = 16  # times a parameter's size, of a tensor into which it may have been copied


def noisy_and_spared(versions: Sequence[LoadedModel]) -> tuple[tuple[str, ...], list[str]]:
    """Noise would part the versions where one has a parameter under another name, or works on a copy of it."""
    wanted = dict.fromkeys(name for each in versions for name, weight in each.weights.items() if weight.takes_noise)
    constants = {name: weight for each in versions for name, weight in each.constants.items()}
    odd = {name: own for name, own in constants.items() if any(each.constants.get(name) != own for each in versions)}

    def may_be_copied(name: str) -> bool:
        size = constants[name].size
        near = (each for other, each in odd.items() if name.startswith(_parent_prefix(other)))
        return any(size <= each.size <= _MOST_JOINED * size for each in near)

    noisy = [name for name in wanted if all(name in each.weights for each in versions) and not may_be_copied(name)]
    return tuple(noisy), [name for name in wanted if name not in {*noisy}]


def _parent_prefix(tensor: str) -> str:
    """With which all names start in the module around the tensor's own."""
    return "".join(f"{part}." for part in tensor.split(".")[:-2])
