"""Check every signature and link in an audit folder, one line at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from tollhouse.audit import files, keys, lines, runs
from tollhouse.audit.lines import BadLine
from tollhouse.errors import UsageError


@dataclass(frozen=True)
class Finding:
    file: Path
    line: int
    cause: str

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}: {self.cause}"


@dataclass
class Run:
    """What is known of one run from its lines so far, all of which have verified."""

    paths: list[Path]
    wanted: set[int]
    """The records that later starts name."""
    hashes: dict[int, str] = field(default_factory=dict)
    start: lines.Header | None = None
    last: lines.Header | None = None
    last_hash: str = ""
    records: int = 0
    is_open: bool = False
    is_torn: bool = False
    failure: Finding | None = None

    @property
    def is_stopped(self) -> bool:
        return self.last is not None and self.last.kind == "stop"


@dataclass
class Report:
    folder: Path
    runs: list[Run]
    failures: list[Finding]
    trusted_folder_keys: bool

    def describe(self) -> Iterator[str]:
        for run in self.runs:
            if run.last and not run.failure and not run.is_stopped:
                yield (
                    f"open: run {run.last.log} is still being written"
                    if run.is_open
                    else f"unclean end: run {run.last.log} has no stop record after {run.last.time}"
                    f"{' and its last line is torn' if run.is_torn else ''}; it was killed, or cut short"
                )
        yield from (f"FAILED: {failure}" for failure in self.failures)
        if self.failures:
            yield f"{self.folder} does not verify"
            return
        records = sum(run.records for run in self.runs)
        yield f"OK: verified {_count(records, 'record')} of {_count(len(self.runs), 'run')} in {self.folder}"
        if self.trusted_folder_keys:
            yield "note: trusted the key beside the log; give your own copy with --key to rule out forgery"


def verify(folder: Path, key_files: Sequence[Path] = ()) -> Report:
    """With `key_files`, no other key is trusted. Raises UsageError for a wrong folder or key file."""
    keyring = _Keyring(folder, key_files)
    stored = runs.stored_runs(folder)
    # Each run is then checked alone, and keeps the hashes of only these lines.
    wanted: dict[str, set[int]] = {}
    starts = [runs.first_header(paths[0]) for paths in stored.values()]
    for end in (end for start in starts if start for end in start.earlier_runs):
        wanted.setdefault(end.log, set()).add(end.seq)
    checked = {
        name: Run(paths, wanted.get(start.log if start else name, set()))
        for (name, paths), start in zip(stored.items(), starts, strict=True)
    }
    for run in checked.values():
        _check_run(run, keyring)
    failures = [run.failure for run in checked.values() if run.failure] + list(_check_links(checked))
    return Report(folder, list(checked.values()), failures, trusted_folder_keys=not key_files)


class _Keyring:
    def __init__(self, folder: Path, key_files: Sequence[Path]) -> None:
        self._folder = None if key_files else folder
        self._keys = {keys.key_id(key): key for key in map(keys.load_public_key, key_files)}

    def get(self, key_id: str) -> Ed25519PublicKey:
        if key_id not in self._keys:
            if not self._folder:
                raise BadLine(f"it names the key {key_id[:64]}, which is not one given with --key")
            try:
                key = keys.load_public_key(keys.public_key_path(self._folder, key_id))
            except UsageError as error:
                raise BadLine(str(error)) from None
            if keys.key_id(key) != key_id:
                raise BadLine(f"keys/{key_id}.pem holds another key than its name says")
            self._keys[key_id] = key
        return self._keys[key_id]


def _check_run(run: Run, keyring: _Keyring) -> None:
    for path in run.paths:
        number = 1
        try:
            # Asked first: a run that stops while we read must not look as if it had been killed.
            run.is_open = files.is_held(path)
            with path.open("rb") as file:
                while (line := file.readline(lines.LONGEST_LINE)).endswith(b"\n"):
                    _check_line(run, line[:-1], keyring)
                    number += 1
            if number == 1:
                raise BadLine("the file holds no whole line")
            if line:
                _check_torn_line(run, line, is_last_file=path == run.paths[-1])
        except BadLine as error:
            run.failure = Finding(path, number, str(error))
            return
        except OSError as error:
            raise UsageError(f"{path} cannot be read: {error.strerror}") from None


def _check_line(run: Run, text: bytes, keyring: _Keyring) -> None:
    line = lines.parse(text)
    header, start = line.header, run.start or line.header
    if start.kind != "start":
        raise BadLine(f"the run begins at record {header.seq}, not at its start: earlier lines are missing")
    if not line.is_signed_by(keyring.get(start.key_id)):
        raise BadLine("the signature does not match: the line was changed, or signed with another key")
    if header.log != start.log:
        raise BadLine(f"it belongs to another run, {header.log}")
    if run.is_stopped:
        raise BadLine("it follows the run's stop record")
    if header.seq != run.records:
        cause = "lines were removed or reordered" if header.seq > run.records else "a line was repeated"
        raise BadLine(f"expected record {run.records} and found record {header.seq}: {cause}")
    if header.prev != run.last_hash:
        raise BadLine("it does not link to the line before it")
    run.start, run.last, run.last_hash, run.records = start, header, lines.digest(text), run.records + 1
    if header.seq in run.wanted:
        run.hashes[header.seq] = run.last_hash


def _check_torn_line(run: Run, text: bytes, *, is_last_file: bool) -> None:
    """Only the beginning of a line can be left by a kill, and zeros after it by a power cut."""
    if len(text) == lines.LONGEST_LINE:
        raise BadLine("it is longer than any record")
    if run.is_stopped:
        raise BadLine("it follows the run's stop record")
    if not is_last_file or not lines.OPENING.startswith(text.rstrip(b"\0")[: len(lines.OPENING)]):
        raise BadLine("it has no line end, and is not a record torn by a crash")
    try:
        lines.parse(text[:-1])
    except BadLine:
        run.is_torn = True
    else:
        raise BadLine("its line end was changed")


def _check_links(checked: dict[str, Run]) -> Iterator[Finding]:
    by_id: dict[str, Run] = {}
    for name, run in checked.items():
        first = by_id.setdefault(run.start.log if run.start else name, run)
        if first is not run:
            yield Finding(run.paths[0], 1, f"it repeats the run in {first.paths[0].name}")
    for run in checked.values():
        for end in run.start.earlier_runs if run.start else []:
            earlier = by_id.get(end.log)
            if not earlier:
                yield Finding(run.paths[0], 1, f"it names the earlier run {end.log}, which is missing")
            elif not earlier.failure and earlier.hashes.get(end.seq) != end.hash:
                found = "has been changed" if end.seq in earlier.hashes else "is missing: the tail was cut"
                cause = f"it names record {end.seq} of {earlier.paths[-1].name}, which {found}"
                yield Finding(run.paths[0], 1, cause)


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
