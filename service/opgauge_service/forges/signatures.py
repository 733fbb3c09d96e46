"""Whether a delivery comes from someone who has the project's secret."""

import base64
import hmac
import re
from collections.abc import Mapping
from datetime import datetime
from urllib.parse import unquote_to_bytes

from opgauge.api.findings import ForgeKind
from opgauge_service.errors import Unauthenticated

_SIGNATURE_HEADERS: dict[ForgeKind, tuple[str, ...]] = {
    "github": ("X-Hub-Signature-256",),
    "gitea": ("X-Gitea-Signature", "X-Forgejo-Signature", "X-Hub-Signature-256"),
    "generic": ("X-Opgauge-Signature", "X-Hub-Signature-256"),
}
_PIECE = re.compile(rb"(?s).{1,65536}[^%]*")  # ends before an escape, never inside one
_GITLAB_KEY_PREFIX = "whsec_"
_GITLAB_SIGNATURE_SECONDS = 600


def verified_payload(forge: ForgeKind, headers: Mapping[str, str], body: bytes, secret: str, *, now: datetime) -> bytes:
    """The JSON text. `headers` ignores case."""
    if forge == "gitlab":
        _check_gitlab(headers, body, secret, now)
        return body
    names = _SIGNATURE_HEADERS[forge]
    given = next(filter(None, map(headers.get, names)), None)
    if given is None:
        raise Unauthenticated(f"the delivery has no {names[0]}; give the webhook the project's secret")
    # Gitea signs the form's field, where GitHub signs the body that holds it.
    signed = _payload_of(body) if forge == "gitea" else body
    if not _same(given.removeprefix("sha256=").lower(), hmac.digest(secret.encode(), signed, "sha256").hex()):
        raise Unauthenticated("the signature does not match; the webhook's secret is not the project's")
    return signed if forge == "gitea" else _payload_of(body)


def _payload_of(body: bytes) -> bytes:
    # By the bytes and not the content type, since curl calls JSON a form unless it is told otherwise.
    if not body.startswith(b"payload="):
        return body
    field = body.removeprefix(b"payload=").partition(b"&")[0].replace(b"+", b" ")
    # Decoding takes fifty times the memory of what it is given, and Gitea's signature is checked only afterwards.
    return b"".join(unquote_to_bytes(piece[0]) for piece in _PIECE.finditer(field))


def _check_gitlab(headers: Mapping[str, str], body: bytes, secret: str, now: datetime) -> None:
    if _same(headers.get("X-Gitlab-Token", ""), secret):
        return
    if not (headers.get("webhook-signature") and secret.startswith(_GITLAB_KEY_PREFIX)):
        raise Unauthenticated("X-Gitlab-Token is missing or is not the project's secret")
    sent_at = headers.get("webhook-timestamp", "")
    try:
        key, age = base64.b64decode(secret.removeprefix(_GITLAB_KEY_PREFIX)), now.timestamp() - float(sent_at)
    except ValueError:
        raise Unauthenticated("the project's signing token or the webhook-timestamp is malformed") from None
    signed = f"{headers.get('webhook-id', '')}.{sent_at}.".encode() + body
    expected = "v1," + base64.b64encode(hmac.digest(key, signed, "sha256")).decode()
    if not any(_same(given, expected) for given in headers["webhook-signature"].split()):
        raise Unauthenticated("the signature does not match; the webhook's signing token is not the project's secret")
    if not abs(age) <= _GITLAB_SIGNATURE_SECONDS:
        raise Unauthenticated(f"the signature's time is over {_GITLAB_SIGNATURE_SECONDS} s from this machine's clock")


def _same(header: str, expected: str) -> bool:
    # A header's bytes arrive as Latin-1.
    return hmac.compare_digest(header.encode("latin-1", errors="replace"), expected.encode())
