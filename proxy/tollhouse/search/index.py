import asyncio
from concurrent.futures import ThreadPoolExecutor

from tollhouse.config.code_mode import CodeModeConfig
from tollhouse.search.keywords import Keywords
from tollhouse.search.wording import Document, wording_of


class Index:
    def __init__(self, config: CodeModeConfig) -> None:
        self._worker = ThreadPoolExecutor(1, "search")
        self._built: tuple[tuple[Document, ...], Keywords] | None = None

    async def rank(self, query: str, documents: tuple[Document, ...], limit: int) -> list[int]:
        """The positions in `documents` of the tools that fit, best first. May raise `Unavailable`."""
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._worker, self._rank, query, documents, limit)

    def _rank(self, query: str, documents: tuple[Document, ...], limit: int) -> list[int]:
        if self._built is None or self._built[0] != documents:
            self._built = documents, Keywords([wording_of(each) for each in documents])
        scores = self._built[1].scores(query)
        return sorted(scores, key=lambda position: (-scores[position], position))[:limit]
