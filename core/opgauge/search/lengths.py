"""Along one axis of a wrong case: the least length that is wrong, and which lengths are."""

from collections.abc import Callable
from typing import NamedTuple

_MOST_HALVINGS = 24
_MOST_MODULUS = 4096


class AxisTrials(NamedTuple):
    status: Callable[[int], str]  # of the case at another length: "wrong", "right", or any other word for neither
    now: int
    small: int  # the length that the search starts from
    start: int  # that of the listed call
    step: int = 1
    factor: int = 1

    def shortest(self) -> int:
        """Just past each power of two first, where a second tile begins; then by halving the rest."""
        step, now = self.step, self.now
        tiles = [(2**power // (step * self.factor) + 1) * step for power in range(2, 18)]
        lengths = sorted({each for each in (step, 2 * step, 3 * step, *tiles) if each < now})
        high = next((each for each in lengths if self.status(each) == "wrong"), now)
        low = max((each for each in lengths if each < high), default=0)
        if high - low > step and self.status(high - step) == "wrong":
            high -= step
            for _ in range(_MOST_HALVINGS):
                if high - low <= step:
                    break
                middle = low + (high - low) // (2 * step) * step
                low, high = (low, middle) if self.status(middle) == "wrong" else (middle, high)
        return high

    def condition(self) -> tuple[str, str] | None:
        """What the length must be for the fault to show, and the limit that says so. None if any will do."""
        status, now, listed, start, step, factor = self

        def is_right(*lengths: int) -> bool:
            return all(status(each) != "wrong" for each in lengths) and any(status(each) == "right" for each in lengths)

        if not is_right(listed):  # a kernel may be wrong at the size that the search starts from
            listed = start
        if (
            not is_right(listed)
            and not (now < listed and is_right(listed + step))
            and not (now > step and is_right(step))
        ):
            return None
        moduli = (each for each in (step * 2**power for power in range(1, 13)) if each * factor <= _MOST_MODULUS)
        for modulus in moduli:
            above = (now // modulus + 1) * modulus
            is_due = now % modulus and start % modulus == 0
            if (
                is_due
                and is_right(above, above + modulus)
                and "wrong" in (status(above + now % modulus), status(above + step))
            ):
                return f"is no multiple of {modulus * factor}", f"multiple_of: {modulus * factor}"
        if now > start and not is_right(now + step):
            return f"is above {(now - step) * factor}", f"max: {(now - step) * factor}"
        if now < listed:
            least = next(
                (
                    each
                    for each in (now + step, *(step * 2**power for power in range(1, 18)), listed)
                    if now < each <= listed and is_right(each, each + step)
                ),
                None,
            )
            if least is not None:
                return (
                    f"is {now * factor}" if least == now + step and now == step else f"is below {least * factor}",
                    f"min: {least * factor}",
                )
        if now > step and status(now + step) == "wrong":
            return f"is above {(now - step) * factor}", ""
        return f"is {now * factor}", ""
