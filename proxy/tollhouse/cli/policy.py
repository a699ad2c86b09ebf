"""`tollhouse policy`: work on a policy folder."""

from pathlib import Path

import click


@click.group()
def policy() -> None:
    """Work on a policy folder.

    Example: tollhouse policy build policy -o bundle.tar.gz
    """


@policy.command()
@click.argument("folder", metavar="DIR", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option(
    "-o",
    "--output",
    metavar="BUNDLE",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="The file to write.",
)
def build(folder: Path, output: Path) -> None:
    """Build one bundle for both engines, and print its revision. Rego in DIR needs `opa` on PATH.

    Example: tollhouse policy build policy -o bundle.tar.gz
    """
    from tollhouse.policy.build import build_bundle
    from tollhouse.policy.cache import Cache

    click.echo(build_bundle(folder, output, Cache(None)))
