"""Every figure that decides a verdict on accuracy. Errors are in ULP."""

from dataclasses import dataclass

PERFECT_RMS = 12**-0.5  # of rounding to nearest


@dataclass(frozen=True)
class Thresholds:
    statistical_outputs: int = 256  # fewer have no RMS error or bias to speak of
    most_seeds: int = 5

    # Of a head against its base.
    drift: float = 3  # times the RMS error
    far: float = 16  # times the largest error: more than another order of evaluation gives
    # Truncation moves the mean signed error by 0.27 to 0.5, and any way of rounding by less than 0.1.
    bias: float = 0.2
    # Other roundings of a 4-bit product moved its signal-to-noise ratio by under 0.01 dB; one bit less costs 4 to 6.
    lost_decibels: float = 1
    lossy_decibels: float = 100  # above this the noise is float32's own rounding, which any reordering moves
    decibels_of_one_output: float = 4  # the spread between two roundings, which falls with the root of the count
    steady: float = 8  # a base that stays below this has no rare large errors, which could make one draw look bad
    dominant: float = 64  # a few errors this large decide a case's RMS error alone
    beyond_chance: float = 1000  # for one unlucky cancellation, where a steady base never had one

    # Of a first run. On any input, the largest error; on ordinary ones, the RMS error too.
    gross: float = 1000
    gross_narrow: float = 16
    imprecise: float = 32
    imprecise_elementwise: float = 6  # no other order of terms can explain an error there
    imprecise_narrow: float = 1
    plainly_right: float = 8  # a largest error below this needs no bar

    # Where a suite allows TF32, errors count in units of so many ULP. `imprecise` is then 4 of TF32's own.
    tf32: float = 1024
    like_tf32: tuple[float, float] = (200, 40_000)  # the RMS errors that 10 bits give

    # PyTorch's tolerance for its own ops is meant for two results of one precision, and knows nothing of conditioning.
    beyond_pytorch: float = 16

    # Of a model's layers.
    flipped_share: float = 0.01  # of integers, such as a router's choices, which rounding flips between near ties
    noise: float = 0.05  # the relative error of right code where the value is zero by cancellation
    other_function: float = 2**-8  # the relative error, and at least `imprecise` ULP, that no other precision explains
    # How many times ideal arithmetic's error plain code is taken to have. torch's own attention had 7 in float32, and
    # its CPU kernels sum the gradient of a norm's weights in 16 bits.
    over_ideal: float = 8
    over_ideal_narrow: float = 4
    over_ideal_narrow_weights: float = 16
    unjudged_float64_bits: int = 10  # nothing more precise runs a model

    # Of a test's row that its author never ran.
    far_outside: float = 4  # times the test's tolerance
    vanishing: float = 0.01  # of the usual size of its expected values

    low_share: float = 0.5  # of a kernel's outputs that were held to a value


THRESHOLDS = Thresholds()
