import asyncio
import json
import resource
import shutil
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing
from decimal import Decimal
from pathlib import Path

import pytest

from tests.approvals.desk import BOB, approved, listed, request, running
from tollhouse.approvals import Verdict
from tollhouse.config.models import Config
from tollhouse.errors import Unavailable, UsageError
from tollhouse.store import KeyClaim, open_store, sqlite, sqlite_file
from tollhouse.store.sqlite_schema import MIGRATIONS

HERE = Path(__file__).parent


def connect(folder):
    return closing(sqlite3.connect(folder / "store.sqlite3", isolation_level=None))


def contend(job, folder):
    command = [sys.executable, "-m", "tests.store.contender", job, folder]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": HERE.parent.parent}
    with ExitStack() as stack:
        processes = [stack.enter_context(subprocess.Popen(command, **pipes)) for _ in range(4)]
        for process in processes:
            process.stdout.readline()
        for process in processes:
            process.stdin.close()
        return sorted(won for process in processes for won in json.load(process.stdout))


def test_processes_create_one_store_and_share_its_limits_and_keys(tmp_path):
    expected = sorted(["rate"] * 10 + [f"key {n}" for n in range(20)])
    assert contend("take_rates_and_keys", tmp_path / "new") == expected


async def test_processes_use_each_approval_once(tmp_path):
    async with running(tmp_path) as (approvals, _):
        ids = [await approved(approvals, request(arguments={"n": n})) for n in range(20)]
    assert contend("use_approvals", tmp_path) == sorted(ids)


async def test_the_files_are_private(tmp_path):
    folder = tmp_path / "state"
    store = await open_store(Config(state_dir=folder))
    await store.take_rate("ann", "search", 1, 60)
    assert folder.stat().st_mode & 0o777 == 0o700
    assert [file.stat().st_mode & 0o777 for file in folder.iterdir()] == [0o600] * 3
    await store.close()


async def test_a_newer_schema_is_refused_in_use_and_at_open(store, tmp_path):
    with connect(tmp_path) as newer:
        newer.execute("PRAGMA user_version = 999")
    with pytest.raises(Unavailable, match="newer Tollhouse"):
        await store.take_rate("ann", "search", 1, 60)
    with pytest.raises(UsageError, match=r"store\.sqlite3 .*newer Tollhouse wrote it \(schema 999"):
        await open_store(Config(state_dir=tmp_path))


async def test_a_damaged_file_is_refused_and_left_alone(tmp_path):
    (tmp_path / "store.sqlite3").write_text("notes " * 100)
    with pytest.raises(UsageError, match="not a database"):
        await open_store(Config(state_dir=tmp_path))
    assert (tmp_path / "store.sqlite3").read_text() == "notes " * 100
    with pytest.raises(UsageError, match="cannot be used"):
        await open_store(Config(state_dir=tmp_path / "store.sqlite3" / "below"))


async def test_a_migration_is_applied_whole_or_not_at_all(store, tmp_path, monkeypatch):
    await store.claim_key("ann", "k", "f", 600)
    await store.close()
    addition = "CREATE TABLE additions (name TEXT)"
    monkeypatch.setattr(sqlite_file, "MIGRATIONS", (*MIGRATIONS, (addition, "NOT SQL")))
    with pytest.raises(UsageError, match="syntax error"):
        await open_store(Config(state_dir=tmp_path))

    monkeypatch.setattr(sqlite_file, "MIGRATIONS", (*MIGRATIONS, (addition,)))
    migrated = await open_store(Config(state_dir=tmp_path))
    assert await migrated.peek_key("ann", "k", "f") == KeyClaim("running")
    await migrated.close()
    with connect(tmp_path) as database:
        assert database.execute("SELECT * FROM additions").fetchall() == []


async def test_a_stuck_lock_fails_calls_but_not_the_event_loop_and_passes(store, tmp_path, monkeypatch):
    with connect(tmp_path) as other:
        other.execute("BEGIN IMMEDIATE")
        patient = asyncio.create_task(store.take_rate("ann", "search", 2, 60))
        await asyncio.sleep(0.05)
        assert not patient.done()
        other.execute("COMMIT")
        assert await patient is None

        monkeypatch.setattr(sqlite, "LOCK_WAIT_SECONDS", 0.05)
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(Unavailable, match="locked"):
            await store.take_rate("ann", "search", 2, 60)
    assert await store.take_rate("ann", "search", 2, 60) is None


async def test_a_disk_that_takes_no_more_fails_the_write_and_recovers(store):
    await store.claim_key("ann", "k", "f", 600)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (8 * 2**20, limits[1]))
    try:
        with pytest.raises(Unavailable, match="disk"):
            await store.finish_key("ann", "k", b"x" * 10 * 2**20)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert await store.peek_key("ann", "k", "f") == KeyClaim("running")
    await store.finish_key("ann", "k", b"x" * 10 * 2**20)
    assert len((await store.peek_key("ann", "k", "f")).result) == 10 * 2**20


async def test_a_deleted_store_is_made_again_where_others_find_it(tmp_path):
    async with running(tmp_path / "state") as (proxy, _):
        await proxy.obtain(request(tool="before"))
        await proxy.close()
        shutil.rmtree(tmp_path / "state")
        await proxy.obtain(request(tool="after"))
        async with running(tmp_path / "state") as (other, _):
            assert [ticket["tool"] for ticket in await listed(other)] == ["after"]


async def test_what_has_expired_leaves_the_tables(clock, store, tmp_path):
    await store.take_rate("ann", "search", 1, 60)
    await store.claim_key("ann", "k", "f", 600)
    async with running(tmp_path) as (approvals, _):
        await approved(approvals, request())
        await approvals.expect_continuation(request(), await approvals.obtain(request()), "state")
    clock.now += 86_400
    async with running(tmp_path) as (approvals, _):
        await asyncio.sleep(0)
        await approvals.pending(BOB)
    with connect(tmp_path) as database:
        rows = [line for line in database.iterdump() if line.startswith("INSERT")]
    assert [row for row in rows if "sqlite_sequence" not in row] == []


async def test_a_version_1_store_opens_with_everything_in_it(clock, tmp_path):
    with connect(tmp_path) as database:
        database.executescript((HERE / "version_1.sql").read_text())

    store = await open_store(Config(state_dir=tmp_path))
    assert await store.take_rate("ann", "search", 1, 60) == 60
    assert store.known_labels("ann") == ("private_data",)
    assert await store.claim_key("ann", "k", "f", 30) == KeyClaim("done", b'{"ok":true}')
    await store.close()

    async with running(tmp_path) as (approvals, log):
        half_approved = request(arguments={"n": Decimal("1.10")}, required=[("approvers", 2)])
        [ticket] = await listed(approvals)
        assert (ticket["arguments"], ticket["approved_by"]) == ({"n": 1.1}, ["ann"])
        await approvals.answer(ticket["id"], BOB, approve=True)
        assert (await approvals.obtain(half_approved)).approvers == ("ann", "bob")
        assert (await approvals.obtain(request(tool="asks", continuation="state"))).status == "approved"
        assert await approvals.obtain(request(tool="refused")) == Verdict(
            "denied", "apr_0000000000000003", ("ann",), "no"
        )
    assert "denied" in log.events
