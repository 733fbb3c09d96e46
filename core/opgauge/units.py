"""Figures as a person reads them."""


def format_seconds(seconds: float) -> str:
    for scale, unit in ((1.0, "s"), (1e-3, "ms"), (1e-6, "µs")):
        if seconds >= scale:
            return f"{_three_digits(seconds / scale)} {unit}"
    return f"{_three_digits(seconds * 1e9)} ns"


def format_ulp(error: float) -> str:
    if error >= 1e6:
        return f"{error:.1e} ULP"
    return f"{error:,.0f} ULP" if error >= 10 else f"{error:.2g} ULP"


def format_quantity(value: float, unit: str) -> str:
    """With a decimal prefix: 2.5e9 and "B/s" give "2.5 GB/s"."""
    for scale, prefix in ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")):
        if value >= scale:
            return f"{_three_digits(value / scale)} {prefix}{unit}"
    return f"{_three_digits(value)} {unit}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _three_digits(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
