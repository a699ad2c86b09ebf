from decimal import Decimal

import jsonschema_rs
import pytest

from tollhouse.errors import Unavailable
from tollhouse.executors import InvalidArguments, SandboxTool

PROPERTIES = {"a": {}, "b": {}, "level": {"default": 3}, "flag": {"enum": ["-x"]}}


def argv(template, **arguments):
    return list(
        SandboxTool("t", input_schema={"properties": PROPERTIES}, argv=template).program(arguments).argv
    )


@pytest.mark.parametrize(
    ("name", "argument"), [("run_shell", "command"), ("run_python", "code"), ("run_javascript", "code")]
)
def test_the_stock_tools_take_source_and_a_workspace(name, argument):
    schema = SandboxTool(name).definition()["inputSchema"]
    assert jsonschema_rs.is_valid(schema, {argument: "x", "workspace": "w"})
    assert not jsonschema_rs.is_valid(schema, {"workspace": "w"})


def test_each_word_is_filled_once():
    assert argv(["p", "--a={a}", "{b}", "{level}"], a="{b} c", b=["x y", 1, True]) == [
        "p",
        "--a={b} c",
        "x y",
        "1",
        "true",
        "3",
    ]
    assert argv(["p", "{a}"], a={"n": Decimal("1.00000000000000000001")}) == [
        "p",
        '{"n":1.00000000000000000001}',
    ]


def test_a_word_whose_argument_is_absent_is_left_out():
    assert argv(["p", "--a={a}", "{b}"], b="") == ["p", ""]


def test_an_argument_cannot_become_an_option():
    for value in ("--output=x", ["a", "-f"]):
        with pytest.raises(InvalidArguments, match="must not start with '-'"):
            argv(["p", "{a}"], a=value)
    assert argv(["p", "{flag}", "{a}", "--", "{b}"], flag="-x", a=-1.5, b="-f") == [
        "p",
        "-x",
        "-1.5",
        "--",
        "-f",
    ]


@pytest.mark.parametrize("command", ["a\0b", "é" * 70_000], ids=["nul", "long"])
def test_what_a_command_line_cannot_carry_is_refused(command):
    with pytest.raises(InvalidArguments, match="'command'"):
        SandboxTool("run_shell").program({"command": command})


def test_a_script_saved_on_windows_is_the_same_script():
    tool = SandboxTool("run_shell")
    assert tool.program({"command": "\ufeffa\r\nb\r\n"}) == tool.program({"command": "a\nb\n"})


@pytest.mark.parametrize(
    "shell", [["/bin/sh", "-c"], ["bash", "-o", "pipefail", "-ec"], ["env", "A=1", "sh", "-c", "--"]]
)
def test_a_contract_may_not_put_an_argument_in_a_shell_s_script(shell):
    SandboxTool("t", argv=[*shell, 'echo "$1"', "sh", "{a}"]).check()
    with pytest.raises(Unavailable, match="shell parse"):
        SandboxTool("t", argv=[*shell, "echo {a}"]).check()
