import pytest

from tollhouse.errors import Unavailable
from tollhouse.upstreams.pages import read_pages
from tollhouse.wire import messages


async def read(pages, limit=10_000):
    """`pages` has each cursor's item and next cursor."""

    async def ask(request):
        cursor = request.params.get("cursor")
        if cursor not in pages:
            return messages.error(1, -32602, "Invalid cursor")
        item, following = pages[cursor]
        return messages.result(1, {"tools": [item], "nextCursor": following})

    found = await read_pages(messages.request(1, "tools/list", {}), ask, limit)
    return found.reply.error or [messages.value_of(item) for item in found.items]


@pytest.mark.parametrize(
    "pages",
    [
        {None: (1, "a"), "a": (2, None)},
        {None: (1, ""), "": (2, None)},
        {None: (1, "a"), "a": (2, "")},
        {None: (1, "a"), "a": (2, ""), "": (1, "a")},
        {None: (1, "a"), "a": (2, "a")},
    ],
    ids=["plain", "empty cursor", "empty means the end", "empty means the start", "a loop"],
)
async def test_each_item_is_read_once(pages):
    assert await read(pages) == [1, 2]


async def test_a_page_that_fails_fails_the_list():
    assert (await read({None: (1, "lost")}))["code"] == -32602


async def test_a_list_is_held_to_the_size_of_one_message():
    with pytest.raises(Unavailable, match=r"limits\.message_mb"):
        await read({None: (1, "a"), "a": (2, None)}, limit=40)
