"""Messages for a name that is not among the valid ones."""

import re
from collections.abc import Iterable
from difflib import get_close_matches

_MOST_LISTED = 12


def unknown_name(kind: str, name: object, valid: Iterable[str]) -> str:
    choices = sorted(valid)
    # Far from everything, a short list says more than its nearest entry.
    nearest = get_close_matches(str(name)[:100].lower(), choices, 1, 0.6 if len(choices) <= _MOST_LISTED else 0)
    hint = f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(choices)}"
    return f"unknown {kind} {str(name)[:100]!r}; {hint}"


def harmless(text: str) -> str:
    """A kernel's message, a build's log or a suite's key must not steer the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", text)
