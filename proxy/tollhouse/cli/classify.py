"""`tollhouse classify`."""

from typing import BinaryIO

import click

from tollhouse.cli.options import printable


@click.command()
@click.option("--json", "as_json", is_flag=True, help="A line per tool, in order: name, tier, signals.")
@click.argument("tools", type=click.File("rb"), metavar="TOOLS.jsonl")
def classify(tools: BinaryIO, as_json: bool) -> None:
    """Show each tool's risk tier, and why.

    TOOLS.jsonl holds one MCP tool definition a line; - reads standard input.

    Example: tollhouse classify tools.jsonl
    """
    import json

    from tollhouse.risk import ToolProfile
    from tollhouse.risk.tools_file import definitions_in

    for definition in definitions_in(tools.read(), printable(tools.name)):
        name, profile = definition["name"], ToolProfile(definition)
        if as_json:
            click.echo(json.dumps({"name": name, "tier": profile.tier, "signals": profile.signals}))
            continue
        reasons = (f"{x['source']}: {x['reason']}" for x in profile.signals if x["tier"] == profile.tier)
        click.echo(f"{profile.tier:<7} {printable(name):<32} {'; '.join(reasons)}")
