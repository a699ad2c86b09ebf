"""The `code_mode` section. docs/code-mode.md describes each key."""

from typing import Self

from pydantic import model_validator

from tollhouse.config.yaml_file import Section, mistake


class CodeModeConfig(Section):
    enabled: bool = False
    only: bool = False

    @model_validator(mode="after")
    def _only_goes_with_enabled(self) -> Self:
        if self.only and not self.enabled:
            raise mistake("only with 'enabled: true'", "only")
        return self
