"""Which of a device's two clocks times a case. Both sides get the same one, and keep it in every round."""

from collections.abc import Collection, Mapping

_NO_WORK_SECONDS = 0.5e-6  # less than an empty kernel takes
_SYNCHRONIZE_SECONDS = 20e-6
_LONGEST_LAUNCH_SECONDS = 250e-6
_LAUNCH_FACTOR, _LAUNCH_SLACK_SECONDS = 1.5, 10e-6

Costs = Mapping[str, float]  # seconds for one call: to "launch" it, on the "device", and by the "wall" clock


def needs_wall_clock(sides: Collection[Costs]) -> bool:
    """Device events leave out the host's work and unjoined streams. True where that would hide what a call costs."""
    quickest = min(side["launch"] for side in sides)
    usual_launch = min(_LAUNCH_FACTOR * quickest + _LAUNCH_SLACK_SECONDS, _LONGEST_LAUNCH_SECONDS)
    return any(
        side["device"] < _NO_WORK_SECONDS
        or side["wall"] > 2 * (side["launch"] + side["device"]) + _SYNCHRONIZE_SECONDS
        or side["launch"] > max(side["device"], usual_launch)
        for side in sides
    )
