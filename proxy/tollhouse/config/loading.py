"""Find and load tollhouse.yaml."""

from pathlib import Path

from tollhouse.config.models import Config
from tollhouse.config.yaml_file import load_model
from tollhouse.errors import UsageError

DEFAULT_FILE = Path("tollhouse.yaml")
_WITHOUT_FILE = "name a config with -c, or do without one: tollhouse wrap -- COMMAND"


def load_config(path: Path) -> Config:
    """The config as the proxy runs it, with `${NAME}` filled in. Raises UsageError."""
    if path == DEFAULT_FILE and not path.exists():
        other = path.with_suffix(".yml")
        advice = f"for {other}, give '-c {other}'" if other.exists() else _WITHOUT_FILE
        raise UsageError(f"there is no {path} in this folder; {advice}")
    return load_model(
        path, Config, {"folder": path.absolute().parent, "file": path.absolute(), "expand": True}
    )


def stored_state_configs(path: Path | None) -> list[Config]:
    """Where a command that only reads stored state should look; `${NAME}` is left as written.

    The given file alone; or else ./tollhouse.yaml where there is one, then the defaults that `wrap` uses.
    """
    files = [path] if path else [DEFAULT_FILE] if DEFAULT_FILE.exists() else []
    configs = [load_model(file, Config, {"folder": file.absolute().parent}) for file in files]
    return configs if path else [*configs, Config()]
