"""BM25 over the tools' words, by SQLite's FTS5."""

import sqlite3
from collections.abc import Sequence

from tollhouse.search.wording import Wording, words

_WEIGHTS = {"upstream": 2.0, "name": 3.0, "description": 1.0, "parameters": 0.3}
_MOST_WORDS = 64
_FILLER = frozenset(
    words(
        """a about all am an and any are as at be been but by can could did do does for from had has have how
        i if in into is it its me my need of on one or our please s should so some t than that the their them
        then there these they this those to us want was we were what when where which who why will with would
        you your"""
    )
)


class Keywords:
    def __init__(self, tools: Sequence[Wording]) -> None:
        self._database = sqlite3.connect(":memory:", check_same_thread=False)
        self._database.execute(
            f"CREATE VIRTUAL TABLE tools USING fts5({', '.join(_WEIGHTS)}, content='',"
            " tokenize='porter unicode61 remove_diacritics 2')"
        )
        with self._database:
            self._database.executemany(
                f"INSERT INTO tools(rowid, {', '.join(_WEIGHTS)}) VALUES (?, ?, ?, ?, ?)",
                (
                    (position, *(" ".join(words(part)) for part in tool))
                    for position, tool in enumerate(tools)
                ),
            )

    def scores(self, query: str) -> dict[int, float]:
        """The score of each tool that fits, by its position."""
        terms = list(dict.fromkeys(word for word in words(query) if word not in _FILLER))[:_MOST_WORDS]
        if not terms:
            return {}
        # A word has only letters and digits, so in quotes it is never FTS5's syntax.
        rows = self._database.execute(
            "SELECT rowid, -bm25(tools, ?, ?, ?, ?) FROM tools WHERE tools MATCH ?",
            (*_WEIGHTS.values(), " OR ".join(f'"{term}"' for term in terms)),
        )
        return dict(rows)

    def close(self) -> None:
        self._database.close()
