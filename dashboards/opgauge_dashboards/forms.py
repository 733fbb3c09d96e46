"""Forms that edit what is stored. One that was opened before another change is refused, not saved over it."""

import hashlib
from collections.abc import Mapping

from opgauge_service.errors import Conflict

Fields = Mapping[str, str]

_LABELS = {"public": "visibility", "forge_api_url": "API address"}


def _digest(value: str) -> str:
    return hashlib.sha256(value.strip().encode()).hexdigest()[:8]


def version_of(stored: Fields) -> str:
    """For the form's hidden field `seen`."""
    return " ".join(f"{name}:{_digest(value)}" for name, value in stored.items())


def _changed(form: Fields, values: Fields) -> list[str]:
    """The fields whose values are not those that the form was opened with."""
    seen = dict(each.partition(":")[::2] for each in form.get("seen", "").split())
    return [name for name, digest in seen.items() if _digest(values.get(name, "")) != digest]


def check_current(form: Fields, stored: Fields) -> None:
    if changed := _changed(form, stored):
        names = ", ".join(_LABELS.get(name, name.replace("_", " ")) for name in changed)[:200]
        raise Conflict(
            f"nothing was saved, since its {names} changed after the page was opened; it now shows the change"
        )


def refilled(form: Fields, stored: Fields) -> dict[str, str]:
    """What is stored now, and over it what the person had typed."""
    typed = _changed(form, form) if "seen" in form else form
    return {name: form.get(name, "") if name in typed else value for name, value in stored.items()}
