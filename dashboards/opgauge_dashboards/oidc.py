"""The team's identity provider, through Authlib: the authorization code flow, with PKCE and a nonce."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

from opgauge_service.errors import RequestError
from opgauge_service.settings import Settings
from opgauge_service.store.accounts import AccessLists, Account

_TIMEOUT_SECONDS = 10
_STANDARD_SCOPES = ("profile", "email")


class ProviderFailed(RequestError):
    status = 502


class Provider:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._issuer = settings, (settings.oidc_issuer or "").rstrip("/")
        self.name = self._issuer and (settings.oidc_name or urlsplit(self._issuer).netloc)  # empty where there is none
        self.access = AccessLists(
            self._issuer,
            {"read": settings.oidc_readers, "submit": settings.oidc_submitters, "admin": settings.oidc_admins},
        )

    @cached_property
    def _client(self) -> Any:
        from authlib.integrations.starlette_client import OAuth  # few services need it, and it is slow to import

        return OAuth().register(
            "team",
            client_id=self._settings.oidc_client_id,
            client_secret=self._settings.oidc_client_secret,
            server_metadata_url=f"{self._issuer}/.well-known/openid-configuration",
            client_kwargs={"code_challenge_method": "S256", "timeout": _TIMEOUT_SECONDS},
        )

    async def begin(self, callback: str) -> dict[str, str]:
        """The `url` to send the browser to, and the `state`, `nonce` and `code_verifier` that it must keep."""
        with self._explaining_failures():
            metadata = await self._client.load_server_metadata()
            if (named := str(metadata["issuer"])).rstrip("/") != self._issuer:
                raise ValueError(f"it calls itself {named}, and OPGAUGE_OIDC_ISSUER must be that")
            return dict(await self._client.create_authorization_url(callback, scope=self._scopes(metadata)))

    def _scopes(self, metadata: Mapping[str, Any]) -> str:
        """Most providers refuse a scope that they do not know, and several send groups with none."""
        offered = metadata.get("scopes_supported") or _STANDARD_SCOPES
        wanted = [each for each in (*_STANDARD_SCOPES, *["groups"] * bool(self.access.groups)) if each in offered]
        chosen = (self._settings.oidc_scopes or "").replace(",", " ").split() or wanted
        return " ".join(dict.fromkeys(["openid", *chosen]))

    async def account(self, callback: str, code: str, kept: Mapping[str, str]) -> Account:
        """Who signed in, once the ID token's signature, issuer, audience, lifetime and nonce have been checked."""
        with self._explaining_failures():
            token = await self._client.fetch_access_token(callback, code=code, code_verifier=kept["code_verifier"])
            token["userinfo"] = signed = await self._client.parse_id_token(token, nonce=kept["nonce"])
            if not signed:
                raise ValueError("it gave no ID token")
            # Some providers keep names and groups out of the ID token.
            has_more = "userinfo_endpoint" in self._client.server_metadata
            claims = {**(await self._client.userinfo(token=token) if has_more else {}), **signed}
            return Account.of(claims, self._settings.oidc_groups_claim)

    @contextmanager
    def _explaining_failures(self) -> Iterator[None]:
        import httpx2
        from authlib.common.errors import AuthlibBaseError

        try:
            yield
        except (AuthlibBaseError, httpx2.HTTPError, KeyError, ValueError) as error:
            raise ProviderFailed(f"signing in with {self.name} failed: {str(error) or type(error).__name__}") from None
