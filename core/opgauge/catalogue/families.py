"""Shapes and keywords that whole groups of ops are tried with.

Lengths are odd, to leave a vector tail. Draws are chosen to give a case 256 outputs.
"""

import math
from collections.abc import Callable, Sequence

from opgauge.calls.call import Keywords, Shapes
from opgauge.catalogue.definition import Family, Setting, further
from opgauge.dtypes import FLOATS
from opgauge.numerics.formats import Shape

ROWS = (256, 67)
GRID = (16, 67)
SMALL = (4, 67)
MILLIONS = 2_100_013
VOCABULARY = 131_101  # longer than the blocks in which any kernel reads a row of logits
ALIGNED = (3, 4, 32)  # fills whole vectors, as a kernel's fast path may ask
FEW = (2, 3, 8)  # a numerical gradient is cheap enough here to be taken in every layout
MODEL_DTYPES = ("float32", "bfloat16", "float16")
# Products of two such inputs stay far inside every dtype's range.
MODERATE_CLASSES = ("normal", "positive", "negative", "ties", "near_one", "large", "offset", "constant", "dominant")
TIMED_SHAPES = ((64,), (200, 256), (2000, 256))
GRADIENT_CLASSES = ("normal", "ties", "large")
LONG_CLASSES = ("normal", "positive", "constant", "special")
# Long rows often have a kernel of their own, which can lack the guards of the usual one.
GUARDED_CLASSES = ("large", "offset", "spread")


def elementwise(arity: int) -> Family:
    def alike(shape: Shape) -> Shapes:
        return (shape,) * arity

    def against(first: Shape, rest: Shape) -> Shapes:
        return (first,) + (rest,) * (arity - 1)

    settings = [
        Setting(alike(GRID), values=None),
        Setting(alike(()), draws=8),
        Setting(alike((0, 3))),
        Setting(alike((1,)), draws=8),
        # Shorter than any vector: the scalar loop is often another implementation.
        Setting(alike((7,)), values=("special", "hard"), draws=40),
        Setting(alike((2, 3, 5, 11))),
        Setting(alike((131, 1031)), dtypes=("float32",)),
        further(alike(ALIGNED), dtypes=MODEL_DTYPES),
    ]
    gradients = [Setting(alike(SMALL), values=GRADIENT_CLASSES)]
    refused = []
    if arity > 1:
        broadcasts = [
            (GRID, (67,)),
            (GRID, (16, 1)),
            ((16, 1), (1, 67)),
            ((5, 1, 11), (5, 7, 11)),
            (GRID, ()),
            ((), GRID),
            ((2, 0, 5), (1, 5)),
        ]
        settings += [Setting(against(*pair)) for pair in broadcasts]
        gradients.append(Setting(against(SMALL, (67,))))
        refused.append(Setting(against((3, 4), (5,))))
    timed = [Setting(alike(shape)) for shape in TIMED_SHAPES]
    return Family(settings, gradients, timed, alike, refused, elementwise=True)


def reduced_terms(shapes: Shapes, keywords: Keywords) -> int:
    shape, axis = shapes[0], keywords.get("axis", -1)
    if axis is None or not shape:
        return math.prod(shape)
    return math.prod(shape[each % len(shape)] for each in ([axis] if isinstance(axis, int) else axis))


def single(shape: Shape) -> Shapes:
    return (shape,)


def reduction(*, empty: bool = True, several_axes: bool = True, long: bool = True) -> Family:
    """`empty`: the op has a value for no terms. `long`: rows of thousands do not just overflow."""
    settings = [
        Setting((ROWS,), {"axis": -1}, None),
        Setting(((67, 256),), {"axis": 0}, ("normal", "positive", "special")),
        Setting(((16, 7, 17),), {"axis": 1, "keepdims": True}),
        Setting(((3, 11),), values=("normal", "special"), draws=256),
        Setting(((5, 3),), {"keepdims": True}, draws=4),
        Setting(((),), draws=8),
        Setting(((1,),), draws=8),
        Setting(((256, 1),), {"axis": -1}),
        Setting(((0, 3),), {"axis": 1}),
        further((ALIGNED,), {"axis": -1}, dtypes=MODEL_DTYPES),
    ]
    if several_axes:
        settings.append(Setting(((3, 256, 5),), {"axis": (0, 2)}))
    if empty:
        settings.append(Setting(((3, 0),), {"axis": 1}))
    if long:
        settings += [
            Setting(((256, 1031),), {"axis": -1}, LONG_CLASSES, dtypes=(*FLOATS, "int32", "complex64")),
            Setting(((16, 4099),), {"axis": -1}, GUARDED_CLASSES, dtypes=("float32", "float16")),
            Setting(((1031, 256),), {"axis": 0}, ("positive",), dtypes=FLOATS),
            Setting(((1031,),), values=("positive",), draws=256, dtypes=("float32",)),
            Setting(((8209, 2),), {"axis": 0}, ("constant", "positive")),
            Setting(((MILLIONS,),), values=("constant", "positive", "one_nan"), dtypes=("float32",)),
        ]
    gradients = [Setting((SMALL,), {"axis": -1}, GRADIENT_CLASSES), Setting(((5, 53),), {"axis": 0}), Setting((SMALL,))]
    gradients.append(further((FEW,), {"axis": -1}, dtypes=MODEL_DTYPES))
    refused = [Setting(((3, 4),), {"axis": 2})] + ([] if empty else [Setting(((3, 0),), {"axis": 1})])
    timed = [Setting((shape,)) for shape in TIMED_SHAPES] + [Setting(((2000, 256),), {"axis": -1})]
    return Family(settings, gradients, timed, single, refused, reduced_terms)


def along_axis(first: Keywords) -> Family:
    """Ops that keep the shape and work along one axis. `first` names the last axis, unless that is the default."""
    settings = [
        Setting((ROWS,), first, None),
        Setting(((67, 64),), {"axis": 0}, ("normal", "special")),
        Setting(((16, 7, 17),), {"axis": 1}),
        Setting(((67,),), draws=32),
        Setting(((1,),), draws=8),
        Setting(((0, 3),), first),
        further((ALIGNED,), first, dtypes=MODEL_DTYPES),
        Setting(((16, 4099),), first, LONG_CLASSES),
        Setting(((8, 4099),), first, GUARDED_CLASSES, dtypes=("float32", "float16")),
    ]
    gradients = [Setting((SMALL,), first, GRADIENT_CLASSES), Setting(((5, 53),), {"axis": 0})]
    gradients.append(further((FEW,), first, dtypes=MODEL_DTYPES))
    timed = [Setting((shape,), first) for shape in TIMED_SHAPES]
    return Family(settings, gradients, timed, single, [Setting(((3, 4),), {"axis": 2})], reduced_terms)


def shaped(
    expand: Callable[[Shape], Shapes],
    main: Shape,
    *others: Shape | Setting,
    gradient: Shape | None = None,
    timed: Sequence[Shape],
    terms: Callable[[Shapes, Keywords], int] = lambda shapes, keywords: 1,
    flops: Callable[[Shapes, Keywords], float] | None = None,
    refused: Sequence[Setting] = (),
) -> Family:
    """A family for an op with a signature of its own; bare shapes are those of the first input."""
    settings = [Setting(expand(main), values=None)]
    settings += [other if isinstance(other, Setting) else Setting(expand(other)) for other in others]
    gradients = [Setting(expand(gradient))] if gradient else []
    ranks = {len(shape) for shape in (main, *timed, *others) if not isinstance(shape, Setting)}
    timed_settings = [Setting(expand(shape)) for shape in timed]
    return Family(
        settings, gradients, timed_settings, expand, refused, terms, flops, fits=lambda shape: len(shape) in ranks
    )


def last_length(shapes: Shapes, keywords: Keywords) -> int:
    return shapes[0][-1] if shapes[0] else 1


UNARY = elementwise(1)
BINARY = elementwise(2)
TERNARY = elementwise(3)
