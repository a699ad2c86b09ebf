"""`tollhouse audit`: verify and read the signed log."""

from pathlib import Path

import click

from tollhouse.cli.options import config_file, printable


@click.group()
def audit() -> None:
    """Verify and read the signed log.

    Example: tollhouse audit verify
    """


@audit.command()
@click.argument("audit_dir", required=False, type=click.Path(path_type=Path))
@click.option(
    "--key",
    "key_files",
    multiple=True,
    metavar="PUBLIC.pem",
    type=click.Path(path_type=Path),
    help="Trust only this public key; repeat it for several.  [default: the keys beside the log]",
)
@config_file
def verify(audit_dir: Path | None, key_files: tuple[Path, ...], config_file: Path | None) -> None:
    """Check every signature and link. Exits with 1 if the log was changed.

    Without AUDIT_DIR, checks the config's log and what every `wrap` stored.

    Example: tollhouse audit verify /var/lib/tollhouse/audit --key public.pem
    """
    from tollhouse.audit import reader, verifier

    reports = [verifier.verify(folder, key_files) for folder in reader.find_folders(audit_dir, config_file)]
    for report in reports:
        for line in report.describe():
            click.echo(printable(line))
    if any(report.failures for report in reports):
        raise click.exceptions.Exit(1)


@audit.command()
@click.argument("decision_id", required=False)
@click.option("--dir", "audit_dir", type=click.Path(path_type=Path), help="The audit folder.")
@click.option("--json", "as_json", is_flag=True, help="Print whole records, one JSON object a line.")
@config_file
def show(decision_id: str | None, audit_dir: Path | None, as_json: bool, config_file: Path | None) -> None:
    """List the recorded calls, or show the records of one. This does not verify them.

    DECISION_ID may be shortened. Without --dir, reads the config's log and what every `wrap` stored.

    Example: tollhouse audit show 5f0c9a1e
    """
    from tollhouse.audit import reader, views

    folders = reader.find_folders(audit_dir, config_file)
    records = reader.records_of_call(folders, decision_id) if decision_id else reader.read_records(folders)
    view = views.json_lines if as_json else views.details if decision_id else views.table_of_calls
    for line in view(records):
        click.echo(printable(line))
