"""Which kernels have a plain twin in the repository: the slow version that their tests hold them to."""

import ast
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator

from opgauge_runner.init.functions import Function, words_of
from opgauge_runner.init.matching import is_manner
from opgauge_runner.init.survey import Survey, Test

_PLAIN_WORD = re.compile(
    r"refs?|reference|naive|slow|plain|golden|expected|baseline|native|eager|fallback|base|vanilla|unfused|simple"
    r"|(py)?torch|numpy|np|py|python|jax"
)
_HELPER = re.compile(r"_*(test|assert|check|make|gen|generate|create|build|rand|random|run|is|get|set)(_.*)?")


def pairs_in(found: Survey, is_usable: Callable[[Function], bool]) -> dict[Function, Function]:
    """The plain function of each kernel that has one. A like name counts for more than a like call."""
    pairs: dict[Function, Function] = {}
    # The fewer packages its module needs, the likelier it is to import.
    named = sorted(_named_alike(found), key=lambda pair: len(pair[1].imports - sys.stdlib_module_names))
    for kernel, plain in (*named, *_called_alike(found)):
        if _fit(kernel, plain) and is_usable(plain):
            pairs.setdefault(kernel, plain)
    return pairs


def essence(name: str, found: Survey) -> str:
    """The name without the words that say whose it is or how it computes."""
    words = words_of(name)
    kept = [word for word in words if not (_PLAIN_WORD.fullmatch(word) or is_manner(word, found.own_modules))]
    return "_".join(kept or words)


def says_it_is_plain(function: Function) -> bool:
    words = words_of(function.name)
    return len(words) > 1 and any(_PLAIN_WORD.fullmatch(word) for word in (words[0], words[-1]))


def _named_alike(found: Survey) -> Iterator[tuple[Function, Function]]:
    kernels = defaultdict(list)
    for function in found.functions:
        if not function.name.startswith("_") and not says_it_is_plain(function):
            kernels[essence(function.name, found).replace("_", "")].append(function)
    tested = [(plain, test) for test in found.tests.values() for plain in test.functions]
    beside = [(plain, None) for plain in (*found.plain, *filter(says_it_is_plain, found.functions))]
    for plain, test in (*tested, *beside):
        for kernel in kernels.get(essence(plain.name, found).replace("_", ""), ()):
            if test is None or test.uses(kernel):
                yield kernel, plain


def _called_alike(found: Survey) -> Iterator[tuple[Function, Function]]:
    """As in `assert_close(kernel(x, w), slow(x, w))`: one test gives both the same arguments."""
    shared = {each.name: each for each in found.plain}
    for test in found.tests.values():
        kernels = {each.name: each for each in found.functions if test.uses(each) and not says_it_is_plain(each)}
        own = shared | {each.name: each for each in test.functions}
        plain = {name: each for name, each in own.items() if not _HELPER.fullmatch(name)}
        for calls in _calls_by_arguments(test):
            ours, theirs = calls & kernels.keys(), (calls & plain.keys()) - kernels.keys()
            if len(ours) == len(theirs) == 1:
                yield kernels[ours.pop()], plain[theirs.pop()]


def _calls_by_arguments(test: Test) -> Iterator[set[str]]:
    for node in ast.walk(test.tree):
        if isinstance(node, ast.FunctionDef) and node.name.lstrip("_").startswith("test"):
            called = defaultdict(set)
            for call in ast.walk(node):
                if isinstance(call, ast.Call) and call.args:
                    # x.clone() and x.double() are still x.
                    arguments = tuple(ast.unparse(each).partition(".")[0] for each in call.args)
                    called[arguments].add(ast.unparse(call.func).rpartition(".")[2])
            yield from called.values()


def _fit(kernel: Function, plain: Function) -> bool:
    if (kernel.constructor is None) != (plain.constructor is None) or not plain.required:
        return False
    return kernel.parameters is None or (
        len(kernel.required) <= len(plain.parameters or ()) and len(plain.required) <= kernel.positional
    )
