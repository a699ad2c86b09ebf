"""Makes a log of 10 MB and a repository with 1,000 commits."""

import random
import subprocess
from pathlib import Path

AUTHORS = ["Agent One", "Agent Two", "Build Bot", "Docs Bot", "Merge Bot", "Release Bot", "Update Bot"]
ERRORS = [
    f"{part} {fault}"
    for part in ("database", "cache", "queue", "mailer", "search")
    for fault in ("timed out after {} ms", "refused request {}", "lost connection {}")
]


def write_log(file: Path) -> None:
    chance, weights = random.Random(1), range(len(ERRORS), 0, -1)
    with file.open("w") as log:
        for number in range(160_000):
            error = number % 10 == 9 and chance.choices(ERRORS, weights)[0].format(number)
            told = (
                f"ERROR {error}" if error else f"INFO served /orders/{number} in {number % 97} ms to the shop"
            )
            log.write(f"2026-12-01T09:00:00Z {told}\n")


def write_repository(folder: Path) -> None:
    authors = random.Random(2).choices(AUTHORS, range(len(AUTHORS), 0, -1), k=1000)
    commits = (
        f"commit refs/heads/main\ncommitter {author} <bot@example.com> {1_790_000_000 + number} +0000\n"
        f"data <<END\nChange {number}\nEND\n\n"
        for number, author in enumerate(authors)
    )
    subprocess.run(["git", "init", "--quiet", "--initial-branch=main", folder], check=True)
    subprocess.run(["git", "fast-import", "--quiet"], input="".join(commits).encode(), cwd=folder, check=True)


def write(folder: Path) -> None:
    (folder / "logs").mkdir()
    write_log(folder / "logs" / "service.log")
    write_repository(folder / "repository")
