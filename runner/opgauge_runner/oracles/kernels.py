"""From a suite's kernels to ops. This is the only place that asks in which way a kernel is named."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from opgauge.calls.call import Call
from opgauge.calls.results import Results
from opgauge.cases.case import Case
from opgauge.cases.op import Op
from opgauge.cases.trial import Trial
from opgauge.catalogue.definition import Setting
from opgauge.catalogue.ops import CATALOGUE
from opgauge.errors import OpgaugeError
from opgauge.oracles.catalogue import CatalogueOracle, op_of
from opgauge.suite.fields import COMPILE
from opgauge.suite.model import Kernel, Suite
from opgauge_runner.cache import key_of
from opgauge_runner.oracles.asking import OracleProbe, plain_call
from opgauge_runner.oracles.own_ops import OwnOps
from opgauge_runner.oracles.signatures import kernel_signature, kernel_space, operand_names, positional
from opgauge_runner.probe import messages
from opgauge_runner.probe_client.side import Side


class Kernels:
    """A kernel's oracle comes from the first of `sides` whose suite has that kernel."""

    def __init__(self, sides: Sequence[Side]) -> None:
        self._head = sides[-1]
        self._probes = {side: OracleProbe(side) for side in sides}
        self._built: dict[tuple[str, str], Sequence[Op]] = {}
        self._baselines: dict[str, tuple[Side, str]] = {}
        self._framework_ops: dict[str, str] = {}
        self._contenders: dict[Side | None, Side] = {}
        self._rivals: dict[tuple[str, str], Side] = {}
        self.circular: set[str] = set()  # the kernels that are their own oracle

    def ops(self, suite: Suite, name: str) -> Sequence[Op]:
        """Raises OpgaugeError where the oracle does not work."""
        kernel = suite.kernels[name]
        key = name, repr((kernel, suite.dtypes, suite.search))
        if key not in self._built:
            self._built[key] = self._own(suite, name) if kernel.is_own_op else [self._of_catalogue(suite, name)]
        return self._built[key]

    def _own(self, suite: Suite, name: str) -> list[Op]:
        kernel = suite.kernels[name]
        side = next(each for each in self._probes if name in each.prepared.suite.kernels)
        own = OwnOps(name, suite, self._probes[side])
        ops, facts = own.ops(), side.kernels.get(name)
        if kernel.baseline:
            self._baselines.setdefault(name, (side, kernel.baseline))
        if own.function and (own.function.path == kernel.call or (facts and facts.code in own.entered)):
            if kernel.untrusted:
                raise OpgaugeError(f"{own.function.what} runs the kernel itself, and so cannot judge it")
            self.circular.add(name)
        return ops

    def _of_catalogue(self, suite: Suite, name: str) -> Op:
        kernel, facts = suite.kernels[name], self._head.kernels.get(name)
        definition = CATALOGUE[kernel.op or name]
        oracle = CatalogueOracle(definition)
        if not (facts and facts.is_frameworks):
            self._framework_ops[name] = definition.name
            plain_name = f"{suite.framework}'s own {definition.name}"
            oracle = CatalogueOracle(definition, partial(self._frameworks_own, definition.name), plain_name)
            oracle.key = key_of(
                definition.name, self._head.prepared.environment.folder, suite.framework, suite.device, suite.options
            )
        return catalogue_op(suite, name, oracle, facts)

    def _frameworks_own(self, op: str, trial: Trial) -> Results:
        call = _as_frameworks(plain_call(trial.case, trial.case.draws, gradient=True), op)
        ask = partial(self._probes[self._head].plain, op)
        found = ask(messages.Evaluate(None, replace(call, gradient=()), trial.tensors))
        if call.gradient and not found.failure:
            found.arrays |= ask(messages.Evaluate(None, call, trial.tensors)).arrays
        return found

    def contender(self, case: Case) -> tuple[Side, Call] | None:
        """The plain code whose time the kernel is to beat. Its probes never import the kernel itself."""
        name, call = case.op.name, _plain_timed(case)
        if name in self._framework_ops:
            return self._contender(None), _as_frameworks(call, self._framework_ops[name])
        return (self._contender(self._baselines[name][0]), call) if name in self._baselines else None

    def rivals(self, case: Case) -> dict[str, tuple[Side, Call] | str]:
        """Each of the head's, with its call, or with why it has none."""
        name, found = case.op.name, dict[str, tuple[Side, Call] | str]()
        kernel, plain = self._head.suite.kernels.get(name), self.contender(case)
        for rival, path in kernel.rivals.items() if kernel else ():
            if path != COMPILE:
                if (name, path) not in self._rivals:
                    self._rivals[name, path] = self._head.with_kernels({name: Kernel(call=path)})
                found[rival] = self._rivals[name, path], _plain_timed(case)
            else:
                found[rival] = (plain[0], replace(plain[1], mode="compiled")) if plain else "there is no baseline"
        return found

    def _contender(self, side: Side | None) -> Side:
        if side not in self._contenders:
            kernels = {name: Kernel(call=path) for name, (own, path) in self._baselines.items() if own is side}
            self._contenders[side] = (side or self._head).with_kernels(kernels)
        return self._contenders[side]

    def limit_each_request(self, seconds: float) -> None:
        for probe in self._probes.values():
            probe.longest = seconds

    def close(self) -> None:
        for probe in self._probes.values():
            probe.close()


def catalogue_op(
    suite: Suite, name: str, oracle: CatalogueOracle | None = None, facts: messages.KernelFacts | None = None
) -> Op:
    """A kernel that computes one of the catalogue's ops."""
    kernel = suite.kernels[name]
    op = op_of(oracle or CatalogueOracle(CATALOGUE[kernel.op or name]))
    names = (
        operand_names(facts.parameters, len(op.inputs))
        if facts and len(facts.parameters) >= len(op.inputs)
        else [role.name for role in op.inputs]
    )
    listed = tuple(kernel.listed_shapes())
    settings = [Setting(shapes) for shapes in listed]
    return replace(
        op,
        name=name,
        family=replace(op.family, settings=settings, gradients=settings, timed=settings, refused=())
        if listed
        else op.family,
        inputs=tuple(replace(role, name=own) for role, own in zip(op.inputs, names, strict=True)),
        variants=kernel.keywords or op.variants,
        signature=kernel_signature(kernel, positional(names), names, facts),
        listed=listed,
        space=kernel_space(kernel, suite),
    )


def _plain_timed(case: Case) -> Call:
    call = plain_call(case, 1, gradient=True, random=bool(case.op.signature and case.op.signature.random))
    return replace(call, operands=case.operands, mode=case.mode)


def _as_frameworks(call: Call, op: str) -> Call:
    return replace(call, op=op, signature=None)
