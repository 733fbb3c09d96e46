"""The settings that the search may give a call's other arguments, and the op that each one makes."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from opgauge.calls.call import Argument, Keywords, variables
from opgauge.cases.op import Op
from opgauge.catalogue.definition import Input
from opgauge_runner.oracles.signatures import listed_family
from opgauge_runner.probe import messages
from opgauge_runner.probe.functions import literal

_NEUTRAL: dict[type, tuple[float, ...]] = {float: (0, 1), int: (0,)}  # a whole 1 may be the length of an axis
EVAL = "eval"  # the setting that puts a module in that mode
_PRESENT = "given"  # the setting of an optional array that the example leaves out
# Optional arrays whose shape their name tells: that of a row of the first operand, or that of the whole.
_LIKE_A_ROW, _LIKE_THE_FIRST = ("bias", "weight", "gamma", "beta"), ("residual",)


def flags_of(
    op: Op, facts: messages.Inspection, values: Keywords, built: Keywords, of_builder: Mapping[str, tuple[Any, ...]]
) -> dict[str, tuple[Any, ...]]:
    """`values` are the example's plain arguments, and `built` the keywords of the function that made it."""
    assert op.signature is not None
    now, given = {**facts.defaults, **op.keywords, **values}, {each.name for each in op.signature.arguments}
    # A kernel that ignores a number is right for as long as that is the default, or changes nothing.
    numbers = {
        name: (_other_number(name, value),)
        for name, value in now.items()
        if type(value) in _NEUTRAL and value in (*_NEUTRAL[type(value)], facts.defaults.get(name)) and name not in built
    }
    choices = numbers | {name: each for name, each in facts.choices.items() if name in now} | dict(of_builder)
    flags = {
        name: tuple(each for each in options if each != {**now, **built}.get(name)) for name, options in choices.items()
    }
    for name in [name for name, default in facts.defaults.items() if default is None and name not in built]:
        if name in given and values.get(name, _PRESENT) is not None:
            flags[name] = (None,)
        elif name in _LIKE_A_ROW + _LIKE_THE_FIRST and name not in op.keywords:
            flags[name] = (_PRESENT,)
    return flags | ({EVAL: (True,)} if facts.is_training else {})


def _other_number(name: str, default: float) -> float:
    if name in ("dim", "axis"):
        return 0 if default else -1
    if isinstance(default, int):
        return 2 * default if default > 0 else 3
    return default / 2 if 0.01 < abs(default) < 1e6 else 0.125


def with_argument(op: Op, name: str, value: Any) -> Op:
    """With another value for one of its call's arguments, or with one more."""
    signature, source = op.signature, literal(value)
    assert signature is not None
    if op.space and name in op.space.lengths:
        op = replace(op, space=op.space._replace(lengths={**op.space.lengths, name: value}))
    if name in op.keywords:
        return replace(op, keywords={**op.keywords, name: value})
    if value == _PRESENT and name in _LIKE_A_ROW + _LIKE_THE_FIRST:
        count = len(op.arguments)
        listed = [(*shapes, shapes[0][-1:] if name in _LIKE_A_ROW else shapes[0]) for shapes in op.listed]
        inputs = (*op.arguments, Input(name=name), *op.inputs[count:])
        op, source = (
            replace(op, inputs=inputs, listed=tuple(listed), family=listed_family(listed)),
            variables(count + 1)[-1],
        )
    elif value is None:  # an array that is left out stays an operand, and has no gradient
        op = replace(
            op, inputs=tuple(replace(role, constant=True) if role.name == name else role for role in op.inputs)
        )
    arguments = [each._replace(source=source) if each.name == name else each for each in signature.arguments]
    arguments += [] if any(each.name == name for each in arguments) else [Argument(name, source, by_position=False)]
    return replace(op, signature=signature._replace(arguments=tuple(arguments)))
