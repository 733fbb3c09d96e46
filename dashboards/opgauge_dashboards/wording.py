"""Figures and states as the pages word them."""

import math
import re
from datetime import UTC, datetime

from opgauge.records import Hardware
from opgauge.units import counted, format_interval, format_ratio

_TONES = {
    "bad": ("regressed", "failed", "slower", "costlier", "worse", "open", "rejected", "lost", "revoked"),
    "good": ("passed", "improved", "faster", "better", "healthy", "fixed", "idle", "done"),
    "doubt": (
        "error",
        "unjudged",
        "unsure",
        "suspect",
        "known",
        "fallback",
        "set_aside",
        "awaiting_approval",
        "waiting",
    ),
    "active": ("running", "leased", "busy", "draining", "bisecting"),
}
_TONE_OF = {word: tone for tone, words in _TONES.items() for word in words}
SIGNS = {"bad": "✕", "good": "✓", "doubt": "!", "active": "●", "plain": ""}
RANKS = {"ordinary": "", "extreme": "on extreme inputs", "negligible": "small in absolute terms"}
PURPOSES = {
    "api": "submitted",
    "pull_request": "pull request",
    "merge_queue": "merge queue",
    "repeat": "a finding measured again",
}


def tone(word: str) -> str:
    return _TONE_OF.get(word, "plain")


def label(word: str) -> str:
    return "known fault" if word == "known" else word.replace("_", " ")


def is_sha(revision: str) -> bool:
    return re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", revision) is not None


def short(revision: str) -> str:
    return revision[:8] if is_sha(revision) else revision


def moment(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M} UTC"


def ago(time: datetime) -> str:
    seconds = (datetime.now(UTC) - time).total_seconds()
    if not -60 < seconds < 14 * 86_400:
        return f"{time:%Y-%m-%d}"
    for size, unit in ((86_400, "day"), (3600, "hour"), (60, "minute")):
        if seconds >= size:
            return f"{counted(int(seconds // size), unit)} ago"
    return "just now"


def times(ratio: float) -> str:
    if ratio == math.inf:
        return "new fault"
    if ratio == 0:
        return "fault gone"
    return f"{format_ratio(ratio)}×"


def speed_change(ratio: float) -> str:
    """From the head's time over the base's. In words, since it may stand beside a ratio of errors."""
    return f"{times(ratio)} slower" if ratio > 1 else f"{times(1 / ratio)} faster" if 0 < ratio < 1 else times(ratio)


def speed_interval(ratio: float, low: float, high: float) -> str:
    return format_interval(low, high) if ratio >= 1 else format_interval(1 / high, 1 / low)


def machine(hardware: Hardware) -> str:
    return hardware.accelerator or hardware.cpu


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:] + ("" if text.endswith((".", "?")) else ".")


def without_escapes(log: str) -> str:
    """Compilers colour their output."""
    return re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", log)
