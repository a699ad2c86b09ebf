"""What several commands share."""

from pathlib import Path

import click

config_file = click.option(
    "-c",
    "--config",
    "config_file",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The config file.  [default: ./tollhouse.yaml]",
)


def printable(text: object) -> str:
    """Others' text made safe for a terminal: control and invisible characters are shown as escapes."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text))
