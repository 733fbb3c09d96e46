"""Mechanical slips in a kernel's source, and a judge of them that shares no code with opgauge."""

import ast
import copy
import math
import signal
from contextlib import contextmanager

import torch

_OTHER_BOUND = {ast.Lt: ast.LtE, ast.LtE: ast.Lt, ast.Gt: ast.GtE, ast.GtE: ast.Gt}


def _number(node):
    return isinstance(node, ast.Constant) and type(node.value) is int


def _is_negated(node):
    return isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub)


def _slips(node, twins):
    """What may stand in the node's place. `twins` are the names that were unpacked from a shape or from strides."""
    if isinstance(node, ast.Compare) and type(node.ops[0]) in _OTHER_BOUND:
        yield ast.Compare(node.left, [_OTHER_BOUND[type(node.ops[0])]()], node.comparators)
    elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.FloorDiv):
        terms = node.left
        while isinstance(terms, ast.BinOp) and isinstance(terms.op, ast.Add | ast.Sub):
            terms = terms.left
        if terms is not node.left:
            yield ast.BinOp(terms, node.op, node.right)
    elif _is_negated(node) and isinstance(node.operand, ast.BinOp) and _is_negated(node.operand.left):
        yield ast.BinOp(node.operand.left.operand, node.operand.op, node.operand.right)
    elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitAnd):
        yield from (node.left, node.right)
    elif isinstance(node, ast.Call):
        name = getattr(node.func, "attr", getattr(node.func, "id", ""))
        if any(each.arg == "mask" for each in node.keywords):
            yield ast.Call(node.func, node.args, [each for each in node.keywords if each.arg != "mask"])
        if name == "masked_fill":
            yield node.func.value
        if name in ("min", "max", "where") and len(node.args) > 1:
            yield from node.args[-2:]
        if name == "range":
            stop = min(len(node.args) - 1, 1)
            for op in (ast.Add(), ast.Sub()):
                bound = ast.BinOp(node.args[stop], op, ast.Constant(1))
                yield ast.Call(node.func, [*node.args[:stop], bound, *node.args[stop + 1 :]], [])
        if name in ("stride", "size") and node.args and _number(node.args[0]):
            yield ast.Call(node.func, [ast.Constant(abs(node.args[0].value - 1))], [])
    elif isinstance(node, ast.Subscript) and getattr(node.value, "attr", "") == "shape":
        index = ast.literal_eval(node.slice) if _number(node.slice) or _is_negated(node.slice) else None
        yield from (ast.Subscript(node.value, ast.Constant(index + step)) for step in (-1, 1) if index is not None)
    elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load) and node.id in twins:
        yield from (ast.Name(other) for other in sorted(twins - {node.id}))


def mutants_of(source, function):
    """Each as its module's source, with what was changed. The helpers whose names start with _ are mutated too."""
    tree = ast.parse(source)
    own = [each for each in tree.body if getattr(each, "name", "") == function or getattr(each, "name", "")[:1] == "_"]
    for definition in own:
        sizes = [each for each in ast.walk(definition) if isinstance(each, ast.Assign)]
        sizes = [each for each in sizes if isinstance(each.targets[0], ast.Tuple)]
        sizes = [each for each in sizes if ".shape" in (text := ast.unparse(each.value)) or ".stride" in text]
        sizes = [each for each in sizes if "torch" not in ast.unparse(each.value)]
        twins = {name.id for each in sizes for name in ast.walk(each.targets[0]) if isinstance(name, ast.Name)}
        for node in ast.walk(definition):
            for slip in _slips(node, twins):
                # Copying with the slip remembered as the node's copy puts it in the node's place.
                mutated = copy.deepcopy(tree, {id(node): slip})
                yield ast.unparse(mutated), f"line {node.lineno}: {ast.unparse(node)} -> {ast.unparse(slip)}"


@contextmanager
def _within(seconds):
    def ring(*details):
        raise TimeoutError

    signal.signal(signal.SIGVTALRM, ring)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def results_of(function, call):
    """What it returns and what it leaves in its arguments; None if it raises or hangs."""
    arguments, keywords = copy.deepcopy(call)
    try:
        with _within(3), torch.no_grad():
            returned = function(*arguments, **keywords)
    except Exception:
        return None
    found = [*(returned if isinstance(returned, tuple) else [returned]), *arguments]
    return [each.double() for each in found if isinstance(each, torch.Tensor)]


def agree(one, other):
    def close(a, b):
        return a.shape == b.shape and (not a.numel() or (a - b).abs().max() <= 0.02 * b.abs().max())

    return one is not None and other is not None and len(one) == len(other) and all(map(close, one, other))


def resized(call, rng):
    """At random lengths. Axes of one length stay so in half of the calls. Most such calls are invalid."""
    (arguments, keywords), lengths, apart = call, {}, rng.random() < 0.5

    def length(old):
        if old not in lengths or (apart and rng.random() < 0.4):
            top = 5000 if rng.random() < 0.15 else 300
            lengths[old] = [old, round(top ** rng.random()), 8 * round((top / 8) ** rng.random())][rng.randrange(3)]
        return lengths[old]

    shapes = [[length(old) for old in each.shape] if isinstance(each, torch.Tensor) else None for each in arguments]
    if sum(math.prod(shape) for shape in shapes if shape) > 2**18:
        return None

    def refilled(array, shape):
        flat = array.detach().reshape(-1)
        places = torch.randint(len(flat), shape) if array.is_floating_point() else torch.arange(math.prod(shape))
        return flat[places % len(flat)].reshape(shape)

    arrays = [each if shape is None else refilled(each, shape) for each, shape in zip(arguments, shapes, strict=True)]
    return arrays, {name: rng.random() < 0.5 if type(each) is bool else each for name, each in keywords.items()}
