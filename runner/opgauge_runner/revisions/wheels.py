"""The wheel that a project's own CI has built of a commit."""

import glob
from collections.abc import Callable
from pathlib import Path
from urllib.parse import unquote, urlsplit

from opgauge.api.protocol import without_credentials
from opgauge.errors import OpgaugeError
from opgauge_runner.cache import key_of, made_once


class NoWheel(OpgaugeError):
    pass


def wheel_of(template: str, commit: str, folder: Path, tick: Callable[[], None]) -> Path:
    """`template` is a URL, or a path that may hold `*`; a relative one starts at `folder`."""
    if "{commit}" not in template or not urlsplit(template).path.endswith(".whl"):
        raise OpgaugeError("wheel: give a path or URL that holds {commit} and ends in .whl, or both sides would be one")
    address = template.replace("{commit}", commit)
    if address.startswith(("http://", "https://")):
        name = Path(unquote(urlsplit(address).path)).name
        return made_once("wheels", key_of(address), lambda new: _download(address, new / name, tick)) / name
    found = sorted(glob.glob(str(Path(address).expanduser()), root_dir=folder))  # noqa: PTH207  (it may be absolute)
    if len(found) > 1:
        raise OpgaugeError(f"wheel: {address} matches {len(found)} files, among them {found[0]} and {found[1]}")
    if not found:
        raise NoWheel(f"there is no wheel {folder / address}")
    return folder / found[0]


def _download(address: str, file: Path, tick: Callable[[], None]) -> None:
    import httpx

    try:
        with httpx.stream("GET", address, follow_redirects=True, timeout=60) as response, file.open("wb") as output:
            if response.status_code in (403, 404):  # object stores answer the first for what is absent
                raise NoWheel(f"there is no wheel {without_credentials(address)} (HTTP {response.status_code})")
            for piece in response.raise_for_status().iter_bytes():
                output.write(piece)
                tick()
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise OpgaugeError(without_credentials(f"cannot download the wheel {address}: {error}")) from None
