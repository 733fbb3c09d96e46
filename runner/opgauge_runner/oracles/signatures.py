"""What an entry under `kernels` says of its calls, whichever oracle it has."""

from collections.abc import Sequence

from opgauge.calls.call import Argument, Keywords, Shapes, Signature, variables
from opgauge.cases.op import Space
from opgauge.catalogue.definition import Family, Setting
from opgauge.errors import OpgaugeError
from opgauge.names import unknown_name
from opgauge.numerics.formats import Shape
from opgauge.suite.model import Kernel, Suite
from opgauge_runner.probe import messages


def operand_names(parameters: Sequence[str], count: int) -> list[str]:
    return [parameters[at] if at < len(parameters) else name for at, name in enumerate(variables(count))]


def positional(names: Sequence[str]) -> list[Argument]:
    return [Argument(name, source) for name, source in zip(names, variables(len(names)), strict=True)]


def kernel_signature(
    kernel: Kernel, arguments: Sequence[Argument], names: Sequence[str], facts: messages.KernelFacts | None
) -> Signature:
    """`names` are those of the operands."""
    # The kernel may call an argument otherwise than its baseline does.
    own = dict(
        zip(facts.parameters if facts else (), (each.name for each in arguments if each.by_position), strict=False)
    )
    scratch = []
    for name in kernel.scratch:
        wanted = name if any(each.name == name for each in arguments) else own.get(name, name)
        if not (found := [at for at, each in enumerate(names) if wanted in (each, each.partition(".")[0])]):
            raise OpgaugeError(f"'scratch': {unknown_name('argument', name, names)}")
        scratch += found
    return Signature(
        tuple(arguments),
        listed_keywords=tuple({name: None for each in kernel.keywords for name in each}),
        scratch=tuple(scratch),
        own_backward=kernel.gradients == "own",
        untrusted=kernel.untrusted,
    )


def kernel_space(kernel: Kernel, suite: Suite) -> Space | None:
    if not suite.search_seconds(kernel):
        return None
    return Space(kernel.listed_shapes(), {name: entry.limits for name, entry in kernel.sizes.items()})


def listed_family(listed: Sequence[Shapes]) -> Family:
    first = listed[0]

    def expand(shape: Shape) -> Shapes:
        if len(shape) != len(first[0]):
            return tuple(shape if own == first[0] else own for own in first)
        lengths = dict(zip(first[0], shape, strict=True))
        return tuple(shape if own == first[0] else tuple(lengths.get(n, n) for n in own) for own in first)

    def terms(shapes: Shapes, keywords: Keywords) -> int:
        return max((length for shape in shapes for length in shape[-1:]), default=1)

    settings = [Setting(shapes) for shapes in listed]
    return Family(settings, settings, settings, expand, terms=terms)
