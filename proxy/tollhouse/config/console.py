"""The `console` section. docs/console.md describes each key."""

from typing import Annotated

from pydantic import Field

from tollhouse.config.secrets import SecretSource
from tollhouse.config.values import Expanded, Seconds, matching
from tollhouse.config.yaml_file import Section


class ConsoleOidcConfig(Section):
    """The console as a client of a provider in `auth.oidc`: the first, unless `issuer` names another."""

    issuer: Expanded | None = None
    client_id: Annotated[Expanded, Field(min_length=1)]
    client_secret: SecretSource | None = None
    scopes: list[Annotated[str, matching(r"[!#-\[\]-~]+", "one scope")]] = ["profile", "email"]


class ConsoleConfig(Section):
    enabled: bool = True
    viewers: list[str] = ["viewers", "approvers"]
    session_seconds: Annotated[Seconds, Field(ge=60)] = 8 * 3600
    session_key: SecretSource | None = None
    oidc: ConsoleOidcConfig | None = None
