"""An oracle says which results are right, and how near plain code comes to them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from opgauge.calls.results import Results
from opgauge.catalogue.definition import ACCUMULATED, Bound
from opgauge.numerics.errors import Expected
from opgauge.numerics.formats import Array
from opgauge.records import Score

if TYPE_CHECKING:
    from opgauge.cases.case import Case
    from opgauge.cases.trial import Trial


class Oracle(ABC):
    """Its methods raise OpgaugeError for a call that it refuses."""

    key: str  # changes whenever its answers may have
    bound: Bound = ACCUMULATED  # the default tolerance
    formula: str = ""  # the catalogue's op that it computes, if it knows
    plain_name: str = ""  # of the plain code, as in "its baseline"; empty where there is none
    has_values: bool = True  # otherwise several results are right, and it gives `scores` itself
    has_autograd: bool = False  # so that a gradient costs it little at any size
    is_flat: bool = False  # its results barely depend on the inputs, so a stub could pass

    @abstractmethod
    def evaluate(self, case: Case, inputs: Sequence[Array]) -> dict[str, Array]:
        """The right results in a wider precision, for any number of draws. Gradients only if it has autograd."""

    @abstractmethod
    def expected(self, trial: Trial, *, rough: bool = False) -> dict[str, Expected]:
        """A `rough` answer costs less, and has units so small that a result which is near by them is right."""

    def with_jumps(self, trial: Trial, expected: Mapping[str, Expected]) -> Mapping[str, Expected]:
        """With its jumps marked and its ties left out, where finding them is too dear for `expected`."""
        return expected

    def comparable(self, trial: Trial, results: Mapping[str, Array]) -> Mapping[str, Array]:
        """A kernel's results in the form of the expected ones."""
        return results

    def plain(self, trial: Trial) -> Results | None:
        """What plain code gives in the case's own dtype, where it can make the call."""
        return None

    def path_of(self, case: Case) -> object:
        """The branches that it takes on the case, if it has any that can be seen."""
        return None

    def scores(self, trial: Trial, results: Results) -> dict[str, Score]:
        """By result, from an oracle that has no values."""
        raise NotImplementedError
