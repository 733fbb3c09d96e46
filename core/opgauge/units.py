"""Figures as a person reads them."""

import math
import re
from collections.abc import Iterable


def format_seconds(seconds: float) -> str:
    for scale, unit in ((1.0, "s"), (1e-3, "ms"), (1e-6, "µs")):
        if seconds >= scale:
            return f"{_three_digits(seconds / scale)} {unit}"
    return f"{_three_digits(seconds * 1e9)} ns"


def format_ulp(error: float) -> str:
    if error >= 1e17:  # more ULP than any dtype has digits, as where the right value is 0
        return "off the scale"
    if error >= 1e6:
        return f"{error:.1e} ULP"
    # Scores keep four digits, and a figure must read the same before and after it was stored.
    return f"{float(f'{error:.4g}'):,.0f} ULP" if error >= 10 else f"{error:.2g} ULP"


def format_decibels(decibels: float) -> str:
    return f"{decibels:.1f} dB"


def format_ratio(ratio: float) -> str:
    """To two decimals near 1, and to three digits elsewhere."""
    if not 1e-3 <= ratio < 1e6:
        return f"{ratio:.1e}"
    return f"{ratio:.2f}" if 0.1 <= ratio < 10 else _three_digits(ratio)


def format_interval(low: float, high: float) -> str:
    return f"{format_ratio(low)} to {format_ratio(high)}"


def format_quantity(value: float, unit: str) -> str:
    """With a decimal prefix: 2.5e9 and "B/s" give "2.5 GB/s"."""
    for scale, prefix in ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")):
        if value >= scale:
            return f"{_three_digits(value / scale)} {prefix}{unit}"
    return f"{_three_digits(value)} {unit}"


def format_share(share: float) -> str:
    return f"{share:,.0%}" if 0.1 <= share < 1e4 else f"{100 * share:.2g}%"


def parse_duration(text: str) -> float:
    """In seconds, from a time such as 90s, 5m or 1h."""
    found = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*(s|m|min|h|)\s*", text)
    if not found or not 0 < float(found[1]) < math.inf:
        raise ValueError("give seconds, or a time such as 90s, 5m or 1h")
    return float(found[1]) * {"m": 60, "min": 60, "h": 3600}.get(found[2], 1)


def listed(names: Iterable[str], most: int = 6) -> str:
    distinct = list(dict.fromkeys(names))
    return ", ".join(distinct[:most]) + (f" and {len(distinct) - most:,} more" if len(distinct) > most else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _three_digits(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
