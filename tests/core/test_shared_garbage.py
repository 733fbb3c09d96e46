"""Both sides of a comparison read a gradient from stray memory, as attorch's activations do."""

from opgauge.records import Score
from opgauge.verdicts.rules import worsening
from opgauge.verdicts.scores import Facts


def garbage(gross, wrong_kind):
    errors = {"max_error": 1e30, "rms_error": 1e29, "scaled_error": 1e38, "gross": gross, "wrong_kind": wrong_kind}
    return Score(within_tolerance=False, fault="nonfinite", outputs=1000, deterministic=False, **errors)


def test_more_garbage_is_worse_only_where_most_of_the_base_is_right():
    assert worsening(garbage(530, 38), garbage(991, 984), Facts()) is None
    assert worsening(garbage(100, 38), garbage(991, 984), Facts()).rule == "wrong_kind"


def test_values_are_not_held_to_a_score_of_damage():
    damaged = Score(within_tolerance=False, fault="mutation", damage="second_backward")
    assert worsening(damaged, garbage(991, 984), Facts()) is None
