"""The service's settings, from the environment."""

from datetime import timedelta

from pydantic import Field, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from opgauge.errors import OpgaugeError


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="OPGAUGE_", env_ignore_empty=True)

    database_url: str | None = Field(default=None, repr=False)
    lease_seconds: float = Field(default=60, gt=0, le=86_400)
    job_seconds: float = Field(default=12 * 3600, gt=0, le=1e8)
    keep_days: float = Field(default=90, ge=0, le=36_500)
    builds_gb: float = Field(default=10, ge=0)
    worker_token: str | None = Field(default=None, repr=False)
    public_url: str | None = Field(default=None, pattern=r"^https?://[!-~]+$")
    oidc_issuer: str | None = Field(default=None, pattern=r"^https?://[!-~]+$")
    oidc_client_id: str | None = None
    oidc_client_secret: str | None = Field(default=None, repr=False)
    oidc_name: str | None = None  # what the sign-in page calls the provider
    oidc_scopes: str | None = None  # by default those that the provider offers
    oidc_groups_claim: str = "groups"
    oidc_readers: str = ""
    oidc_submitters: str = ""
    oidc_admins: str = ""

    @property
    def lease(self) -> timedelta:
        return timedelta(seconds=self.lease_seconds)


def read_settings() -> Settings:
    try:
        settings = Settings()
    except ValidationError as error:
        first = error.errors()[0]
        raise OpgaugeError(f"OPGAUGE_{str(first['loc'][0]).upper()}: {first['msg']}") from None
    provider = {"ISSUER": settings.oidc_issuer, "CLIENT_ID": settings.oidc_client_id}
    provider["CLIENT_SECRET"] = settings.oidc_client_secret
    provider["READERS, _SUBMITTERS or _ADMINS"] = (
        settings.oidc_readers + settings.oidc_submitters + settings.oidc_admins
    )
    if any(provider.values()) and (missing := [name for name, value in provider.items() if not value]):
        raise OpgaugeError(f"to sign in with OpenID Connect, also set OPGAUGE_OIDC_{missing[0]}")
    return settings
