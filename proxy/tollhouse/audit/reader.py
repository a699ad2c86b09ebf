"""Find stored logs and read their records, without verifying them."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tollhouse.audit import lines, runs
from tollhouse.config.loading import stored_state_configs
from tollhouse.errors import TollhouseError, UsageError
from tollhouse.wire import exact_json


class Record(NamedTuple):
    raw: bytes
    members: dict[str, Any]


def find_folders(folder: Path | None, config_file: Path | None) -> list[Path]:
    """The given folder, or else those of the config and of `wrap` that hold a log. Raises UsageError."""
    if folder and config_file:
        raise UsageError("give either an audit folder or a config file")
    if folder:
        return [folder]
    places = list(dict.fromkeys(config.audit_dir.resolve() for config in stored_state_configs(config_file)))
    found = []
    for place in places:
        try:
            runs.stored_runs(place)
        except runs.NoLog:
            continue
        found.append(place)
    if not found:
        raise UsageError(f"no audit log in {' or '.join(map(str, places))}")
    return found


def read_records(
    folders: Sequence[Path], holding: bytes = b"", only: Callable[[bytes], bool] | None = None
) -> Iterator[Record]:
    """Run by run, oldest first: the lines that contain `holding` and that `only` accepts.

    A damaged line raises at the end.
    """
    damaged = None
    for path in (path for folder in folders for run in runs.stored_runs(folder).values() for path in run):
        for number, line in enumerate(_whole_lines(path), 1):
            if holding in line and (only is None or only(line)):
                try:
                    raw = lines.parse(line).record
                    record = Record(raw, exact_json.loads(raw))
                except ValueError as error:
                    damaged = damaged or f"{path}, line {number}: {error}"
                else:
                    yield record
    if damaged:
        raise TollhouseError(f"left out {damaged}; run `tollhouse audit verify`")


def records_of_call(folders: Sequence[Path], decision_id: str) -> Iterator[Record]:
    """The id may be shortened. Raises UsageError if no record has it."""
    wanted, found = decision_id.strip(), False
    for record in read_records(folders, b'"decision_id":"' + wanted.encode(errors="replace")):
        # The same text may stand in the arguments of another call.
        if str(record.members.get("decision_id") or "").startswith(wanted):
            found = True
            yield record
    if not found:
        raise UsageError(f"no decision {decision_id!r} in {' or '.join(map(str, folders))}")


def _whole_lines(path: Path) -> Iterator[bytes]:
    try:
        with path.open("rb") as file:
            while line := file.readline(lines.LONGEST_LINE):
                if line.endswith(b"\n") or len(line) == lines.LONGEST_LINE:
                    yield line.removesuffix(b"\n")
                else:
                    return
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}") from None
