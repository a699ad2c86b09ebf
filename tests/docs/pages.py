"""The manual, as prose and fenced blocks."""

import re
from pathlib import Path
from typing import NamedTuple

from tests.conftest import ROOT

README = ROOT / "README.md"
TOPICS = sorted((ROOT / "docs").glob("*.md"))
PAGES = [README, *TOPICS]

_FENCE = re.compile(r"(?ms)^```(\w*)\n(.*?)^```$")


class Block(NamedTuple):
    place: str
    text: str


def name_of(page: Path):
    return str(page.relative_to(ROOT))


def blocks(*languages):
    found = [
        Block(f"{name_of(page)}:{text.count(chr(10), 0, match.start()) + 1}", match[2])
        for page in PAGES
        for text in [page.read_text("utf-8")]
        for match in _FENCE.finditer(text)
        if match[1] in languages
    ]
    assert found, f"the manual has no block in {languages}"
    return found


def prose(page: Path):
    return _FENCE.sub("", page.read_text("utf-8"))
