"""The `executor` section."""

from typing import Literal

from tollhouse.config.yaml_file import Section


class ExecutorConfig(Section):
    kind: Literal["auto", "bubblewrap"] = "auto"
