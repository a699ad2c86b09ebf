"""The process that verifies the log. Each line that it prints is the state so far."""

import itertools
import json
import os
import sys
from pathlib import Path

from tollhouse.audit import runs
from tollhouse.audit.verifier import size_of, verify
from tollhouse.errors import UsageError

_NICENESS = 19
_MOST_LINES = 50


def main(folder: Path, since: str, is_pruned: bool) -> None:
    total, read, told = max(1, size_of(folder)), 0, 0

    def progress(size: int) -> None:
        nonlocal read, told
        read += size
        if (percent := min(99, 100 * read // total)) > told:
            _tell(percent=(told := percent))

    report = verify(folder, since=since or (_pruned_until(folder) if is_pruned else ""), progress=progress)
    # What matters most is described last.
    lines = sorted(report.describe(), key=lambda line: not line.startswith(("FAILED", "OK")))
    _tell(verdict="failed" if report.failures else "verified", lines=lines[:_MOST_LINES])


def _pruned_until(folder: Path) -> str:
    """`audit.keep_files` deletes the oldest files, so the log may begin anywhere in a run."""
    firsts = [header for paths in runs.list_runs(folder).values() if (header := runs.first_header(paths[0]))]
    beheaded = (header for header in firsts if header.seq)
    return max((header.time for header in itertools.chain(firsts[:1], beheaded)), default="")


def _tell(**state: object) -> None:
    try:
        print(json.dumps(state), flush=True)
    except BrokenPipeError:
        os._exit(0)


if __name__ == "__main__":
    os.nice(_NICENESS)
    try:
        main(Path(sys.argv[1]), sys.argv[2], sys.argv[3] == "pruned")
    except (UsageError, OSError) as error:
        _tell(verdict="unknown", lines=[str(error)])
