"""The service's settings, from the environment."""

from pydantic import Field, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from opgauge.errors import OpgaugeError


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="OPGAUGE_", env_ignore_empty=True)

    database_url: str | None = Field(default=None, repr=False)
    lease_seconds: float = Field(default=60, gt=0, le=86_400)


def read_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        first = error.errors()[0]
        raise OpgaugeError(f"OPGAUGE_{str(first['loc'][0]).upper()}: {first['msg']}") from None
