"""The `secrets` section: where a credential comes from, and where it goes."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from tollhouse.config.values import FilePath, HeaderName, VariableName, matching
from tollhouse.config.yaml_file import Section, mistake


class SecretSource(Section):
    env: VariableName | None = None
    file: FilePath | None = None

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.env is None) == (self.file is None):
            raise mistake("give either 'env' or 'file'")
        return self


class SecretTarget(Section):
    upstream: str | None = None
    header: HeaderName | None = None
    variable: VariableName | None = None
    format: Annotated[str, matching(r"[^\x00-\x1f]*\{value\}[^\x00-\x1f]*", "a line with {value}")] = (
        "{value}"
    )

    @model_validator(mode="after")
    def _one_target(self) -> Self:
        given = (self.upstream is not None, self.header is not None, self.variable is not None)
        if given not in ((True, True, False), (False, False, True)):
            raise mistake("give either 'upstream' and 'header', or 'variable' alone")
        return self


class SecretConfig(Section):
    source: SecretSource = Field(alias="from")
    to: SecretTarget
