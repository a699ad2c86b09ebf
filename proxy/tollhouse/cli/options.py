"""What several commands share."""

from pathlib import Path

import click

from tollhouse.printable import printable as printable

config_file = click.option(
    "-c",
    "--config",
    "config_file",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The config file.  [default: ./tollhouse.yaml]",
)
