"""Labels on principals. Each process keeps a copy of the table, so that most calls need no database.

A label is stored for a little longer than asked. Until that margin is used up, adding it again is free.
"""

import asyncio
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import structlog

from tollhouse.errors import Unavailable
from tollhouse.store.database import Database, Transaction

MARGIN_SECONDS = 60.0
SYNC_SECONDS = 1.0
# An older copy may have missed a clearing, so it no longer saves a write.
TRUSTED_SECONDS = 2.0
# How long a label that is not required may delay its call, before the store counts as stalled.
GRACE_SECONDS = 0.25
# A change is dated before it commits, so each look at the changes starts this much before the last.
_OVERLAP_SECONDS = 15.0


class Label(NamedTuple):
    subject: str
    name: str
    expires_at: float


class Labels:
    """Times in here are on this machine's clock; only durations go to and from the database."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._stored: dict[str, dict[str, float]] = {}
        self._unsaved: dict[str, dict[str, float]] = {}
        self._synced_at = 0.0
        self._changes_since = 0.0
        self._stalled = False
        self._wanted = asyncio.Event()
        self._next_sync: asyncio.Future[str | None] = asyncio.Future()
        self._syncer: asyncio.Task[None] | None = None

    async def start(self) -> None:
        await self._sync()
        self._syncer = asyncio.create_task(self._keep_in_sync())

    async def close(self) -> None:
        if self._syncer and not self._syncer.done():
            last_sync = self._next_sync
            if self._unsaved:
                self._wanted.set()
                if failure := await asyncio.shield(last_sync):
                    structlog.get_logger().warning("labels were lost", error=failure)
            self._syncer.cancel()
            await asyncio.wait([self._syncer])

    async def add(self, subject: str, names: Iterable[str], seconds: float, required: bool) -> None:
        now = time.time()
        stored = self._stored.get(subject, {})
        trusted = 0 <= now - self._synced_at < TRUSTED_SECONDS
        must_wait = False
        for name in names:
            covered = stored.get(name, 0) >= now + seconds
            if not (covered and trusted):
                self._queue(subject, name, now + seconds + min(MARGIN_SECONDS, seconds / 10))
                must_wait |= not covered
        if not must_wait:
            return
        self._wanted.set()
        if required:
            if failure := await asyncio.shield(self._next_sync):
                raise Unavailable(failure)
        elif not self._stalled:
            _, unfinished = await asyncio.wait([self._next_sync], timeout=GRACE_SECONDS)
            self._stalled |= bool(unfinished)

    def known(self, subject: str) -> tuple[str, ...]:
        now = time.time()
        held = [*self._stored.get(subject, {}).items(), *self._unsaved.get(subject, {}).items()]
        return tuple(sorted({name for name, until in held if until > now}))

    async def fresh(self, subject: str) -> tuple[str, ...]:
        asked_at, unsaved = time.time(), dict(self._unsaved.get(subject, {}))
        rows = await self._database.read(
            lambda tx: tx.run("SELECT name, expires_at - ? FROM labels WHERE subject = ?", tx.now, subject)
        )
        self._stored[subject] = {name: asked_at + left for name, left in rows}
        # A label may have moved from here to the database just after that snapshot.
        held = [*self._stored[subject].items(), *unsaved.items()]
        return tuple(sorted({*self.known(subject), *(name for name, until in held if until > asked_at)}))

    def forget_expired(self) -> None:
        now = time.time()
        self._stored = {
            who: held for who, held in self._stored.items() if max(held.values(), default=0) > now
        }

    def _queue(self, subject: str, name: str, until: float) -> None:
        # PostgreSQL would refuse it, and with it everyone else's labels in the same write.
        if "\0" in subject + name:
            raise Unavailable("a label cannot be stored: its name or its principal holds a NUL character")
        unsaved = self._unsaved.setdefault(subject, {})
        unsaved[name] = max(until, unsaved.get(name, 0))

    async def _keep_in_sync(self) -> None:
        this_sync = self._next_sync
        try:
            while True:
                with suppress(TimeoutError):
                    async with asyncio.timeout(SYNC_SECONDS):
                        await self._wanted.wait()
                self._wanted.clear()
                this_sync, self._next_sync = self._next_sync, asyncio.Future()
                try:
                    await self._sync()
                    this_sync.set_result(None)
                except Unavailable as error:
                    this_sync.set_result(str(error))
                self._stalled = this_sync.result() is not None
        finally:
            for sync in (this_sync, self._next_sync):
                if not sync.done():
                    sync.set_result("the store is closed")

    async def _sync(self) -> None:
        """Saves what is unsaved, and copies what anyone has changed."""
        asked_at, since = time.time(), self._changes_since
        batch = [Label(who, *label) for who, held in self._unsaved.items() for label in held.items()]

        def exchange(tx: Transaction) -> tuple[float, list[Label]]:
            for label in batch:
                _extend(tx, label.subject, label.name, label.expires_at - asked_at)
            saved = [found for who in {label.subject for label in batch} for found in _of(tx, who)]
            return tx.now, [*saved, *_select(tx, "changed_at >= ?", min(since, tx.now - _OVERLAP_SECONDS))]

        now, changed = await (self._database.write(exchange) if batch else self._database.read(exchange))
        for subject, name, expires_at in changed:
            self._stored.setdefault(subject, {})[name] = asked_at + (expires_at - now)
        for subject, name, until in batch:
            if self._unsaved[subject][name] == until:
                del self._unsaved[subject][name]
        self._unsaved = {subject: held for subject, held in self._unsaved.items() if held}
        self._synced_at, self._changes_since = asked_at, now - _OVERLAP_SECONDS


def everyones(tx: Transaction) -> list[Label]:
    return sorted(_select(tx, "expires_at > ?", tx.now))


def clear(tx: Transaction, subject: str) -> list[str]:
    """The labels end once no process trusts an earlier copy, so no label added after that is lost."""
    cleared = sorted(label.name for label in _of(tx, subject) if label.expires_at > tx.now)
    ends_at = tx.now + TRUSTED_SECONDS
    tx.run(
        "UPDATE labels SET expires_at = ?, changed_at = ? WHERE subject = ? AND expires_at > ?",
        *(ends_at, tx.now, subject, ends_at),
    )
    return cleared


def forget_expired(tx: Transaction) -> None:
    # A cleared label stays for a day, so that a process that was cut off still learns of it.
    tx.run("DELETE FROM labels WHERE expires_at <= ?", tx.now - 86_400)


def _extend(tx: Transaction, subject: str, name: str, seconds: float) -> None:
    tx.run(
        "INSERT INTO labels VALUES (?, ?, ?, ?) ON CONFLICT (subject, name) DO UPDATE"
        " SET expires_at = excluded.expires_at, changed_at = excluded.changed_at"
        " WHERE excluded.expires_at > labels.expires_at",
        *(subject, name, tx.now + seconds, tx.now),
    )


def _of(tx: Transaction, subject: str) -> list[Label]:
    return _select(tx, "subject = ?", subject)


def _select(tx: Transaction, condition: str, value: object) -> list[Label]:
    rows = tx.run(f"SELECT subject, name, expires_at FROM labels WHERE {condition}", value)
    return [Label(*row) for row in rows]
