import subprocess
import sys

import pytest

from tollhouse.risk import ToolProfile


def raised(arguments, name="search_docs"):
    signals = ToolProfile({"name": name}).inspect(arguments).signals
    tiers = [each["tier"] for each in signals if each["source"] == "arguments"]
    return "high" if "high" in tiers else next(iter(tiers), None)


@pytest.mark.parametrize(
    ("sql", "tier"),
    [
        ("SELECT * FROM t", None),
        ("SELECT 'DROP TABLE t' -- delete from t", None),
        ('SELECT "update" FROM t WHERE a = $1', None),
        ("insert into t values (1)", "medium"),
        ("UPDATE t SET a = 1 WHERE b = 2", "medium"),
        ("SELECT * INTO u FROM t", "medium"),
        ("UPDATE t SET a = 1", "high"),
        ("drop/**/table t", "high"),
        ("SELECT 1; DROP TABLE t", "high"),
        ("SELECT 1 DROP TABLE t", "high"),
        ("WITH d AS (DELETE FROM t RETURNING *) SELECT * FROM d", "high"),
        ("EXPLAIN ANALYZE DELETE FROM t", "high"),
        ("SELECT 1 /*!50000 ; DROP TABLE t */", "high"),
        ("SELECT 1--1; DROP TABLE t", "high"),
        ("SELECT 1 -- x\r; DROP TABLE t", "high"),
        ("SELECT $a$'$a$; DROP TABLE t; --'", "high"),
        ("SELECT $$'$$; DROP TABLE t; --'", "high"),
        ("SELECT '\\'; DROP TABLE t; --'", "high"),
        ("SELECT '\\''; DROP TABLE t; --'", "high"),
        ("SELECT a FROM t INTO OUTFILE '/x'", "high"),
        ("DROP TABLE 'unclosed", "high"),
        pytest.param("INSERT INTO t VALUES " + "(1)," * 20_000, "high", id="too long to read"),
    ],
)
def test_sql_is_read_as_the_worst_dialect_reads_it(sql, tier):
    assert raised({"sql": sql}) == tier


@pytest.mark.parametrize(
    ("arguments", "tier"),
    [
        ({"query": "DROP TABLE users"}, "high"),
        ({"id": "1'; drop table users; --"}, "high"),
        ({"query": "how to drop table in postgres"}, None),
        ({"query": "drop table bug"}, None),
        ({"body": "DROP TABLE users;"}, None),
        ({"method": "GET"}, None),
        ({"method": "DELETE"}, "medium"),
        ({"action": "purge"}, "high"),
        ({"output_path": "a.txt"}, "medium"),
    ],
)
def test_arguments_raise_a_read_but_prose_does_not(arguments, tier):
    assert raised(arguments) == tier


def test_one_call_does_not_raise_the_next_and_no_value_is_quoted():
    tool = ToolProfile({"name": "search_docs"})
    inspection = tool.inspect({"query": "DROP TABLE hunter2"})
    assert inspection.tier == "high"
    assert "hunter2" not in str(inspection.signals)
    assert tool.inspect({"query": "a"}).tier == "low"


def test_sqlglot_is_imported_only_for_sql_that_may_write():
    script = """
import sys
from tollhouse.risk import ToolProfile
for sql in "SELECT 1", "DROP TABLE t":
    ToolProfile({"name": "query"}).inspect({"sql": sql})
    print("sqlglot" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["False", "True"]
