"""The style and the scripts. Plotly's comes from its installed package."""

import hashlib
from functools import cache
from importlib import resources

from opgauge_dashboards import addresses

PLOTLY = "plotly.js"


@cache
def content(name: str) -> bytes:
    if name == PLOTLY:
        return (resources.files("plotly") / "package_data" / "plotly.min.js").read_bytes()
    return (resources.files("opgauge_dashboards") / "static" / name).read_bytes()


def address(name: str) -> str:
    return addresses.page(f"/{'vendor' if name == PLOTLY else 'static'}/{name}", v=_version(name))


@cache
def _version(name: str) -> str:
    """It changes with the content, so that no browser keeps a file past an upgrade."""
    return hashlib.sha256(content(name)).hexdigest()[:10]
