"""Plotly's script, which is 5 MB and so is compressed once and kept by the browser."""

import gzip
from functools import cache
from typing import Annotated

from fastapi import Header, Response

from opgauge_dashboards import assets
from opgauge_dashboards.rendering import page_router

router = page_router()


@cache
def _compressed() -> bytes:
    return gzip.compress(assets.content(assets.PLOTLY), compresslevel=4)


@router.get(f"/vendor/{assets.PLOTLY}")
def get_plotly(accept_encoding: Annotated[str, Header()] = "") -> Response:
    headers = {"Cache-Control": "public, max-age=31536000, immutable", "Vary": "Accept-Encoding"}
    if "gzip" not in accept_encoding:
        return Response(assets.content(assets.PLOTLY), headers=headers, media_type="text/javascript")
    return Response(_compressed(), headers=headers | {"Content-Encoding": "gzip"}, media_type="text/javascript")
