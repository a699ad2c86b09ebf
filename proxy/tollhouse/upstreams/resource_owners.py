"""Which of several upstreams a URI belongs to. URIs are not renamed, since results link to them."""

import asyncio
import re

from tollhouse.upstreams.connection import Connection
from tollhouse.upstreams.exchange import own_request
from tollhouse.upstreams.merged_lists import MergedLists
from tollhouse.wire.messages import Message, members_of, text_of

_LISTS = {"resources/list": "uri", "resources/templates/list": "uriTemplate"}


class ResourceOwners:
    def __init__(self, lists: MergedLists) -> None:
        self._lists = lists
        # A tool's result may link to a resource that no list names.
        self.last_called: Connection | None = None

    async def find(self, uri: str, cause: Message) -> Connection | None:
        if owner := self._listed(uri):
            return owner
        await asyncio.gather(*(self._lists.read(own_request(method, cause)) for method in _LISTS))
        return self._listed(uri) or self.last_called

    def _listed(self, uri: str) -> Connection | None:
        for method, key in _LISTS.items():
            for connection, item in self._lists.items(method):
                named = text_of(members_of(item).get(key)) or ""
                if named == uri or (key == "uriTemplate" and fits_template(uri, named)):
                    return connection
        return None


def fits_template(uri: str, template: str) -> bool:
    """Whether the template's literal parts stand in the URI, in order. No pattern, so nothing can stall."""
    first, *rest = re.split(r"\{[^{}]*\}", template)
    if not (rest and uri.startswith(first)):
        return False
    *middle, last = rest
    position = len(first)
    for part in middle:
        if (position := uri.find(part, position)) < 0:
            return False
        position += len(part)
    return uri.endswith(last, position)
