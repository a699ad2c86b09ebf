"""What a program can do, and what it is told."""

import json

import pytest

from tests.codemode.desk import ENV


def test_typescript_runs_and_its_logs_come_back(agent):
    run = agent.run(
        "\ufeffenum Colour { Red = 2 }\r\ninterface A { n: number }\r\nconst a: A = { n: Colour.Red };\r\n"
        'console.log("n is %d", a.n); console.error({ a });'
        "Deno.stdout.writeSync(new Uint8Array([104, 105]));\r\n"
        "return { sum: a.n + 1, set: new Set([1]), map: new Map([['k', 1]]), half: '😀'.slice(0, 1) } // end"
    )
    assert run.result == {"sum": 3, "set": [1], "map": {"k": 1}, "half": "\ufffd"}
    assert run.logs == ["n is 2", "{ a: { n: 2 } }", "hi"]
    assert (run.facts["tier"], run.facts["calls"], run.facts["side_effect"]) == ("low", 0, "none")
    assert run.facts["usage"]["peak_memory_bytes"] > 0


def test_a_call_gives_structured_content_else_json_else_text(agent):
    def text(*texts):
        return {"content": [{"type": "text", "text": each} for each in texts]}

    image = {"content": [{"type": "image", "data": "AA==", "mimeType": "image/png"}]}
    replies = [text("[1]") | {"structuredContent": {"a": 1}}, text("[1]"), text("a", "b"), text(), image]
    code = f"return Promise.all({json.dumps(replies)}.map((reply) => desk.getThing({{ reply }})))"
    assert agent.result(code) == [{"a": 1}, [1], "a\nb", "", image["content"]]


def test_every_upstream_and_tool_has_a_name(agent, tollhouse):
    run = agent.run("""
        await desk.listCommits(); await desk["list_commits"](); await desk.then_();
        await upstreams.default.getThing(); await upstreams.console.getThing();
        await myDb.getThing(); await fetch.getThing();
        console.log("still the console");
        return await desk""")
    assert (run.result, run.logs) == ({}, ["still the console"])
    made = [
        (each["input"]["upstream"], each["tool"]) for each in tollhouse.records("decision", parent=run.id)
    ]
    assert made == [
        *[("desk", "list_commits")] * 2,
        ("desk", "then"),
        *((name, "get_thing") for name in ("default", "console", "my-db", "fetch")),
    ]


def test_numbers_pass_through_a_program_exactly(agent, upstream, tag):
    numbers = "[12345678901234567890123,9007199254740993,0.1234567890123456789012,1e400,0.5]"
    reply = json.dumps({"content": [{"type": "text", "text": numbers}]})
    code = f"""
        const numbers = await desk.getThing({{ reply: {reply} }});
        await desk.getThing({{ tag: "{tag}", numbers }});
        return [JSON.stringify(numbers), String(numbers[1] + 1n), numbers[2] * 2 > 0.24, typeof numbers[4]]"""
    assert agent.result(code) == [numbers, "9007199254740994", True, "number"]
    assert numbers.encode() in upstream.calls(tag)[0]["body"]


def test_a_failure_throws_with_its_status_and_decision(agent, tollhouse):
    run = agent.run("""
        let deep = {}; for (let i = 0; i < 200; i++) deep = { deep };
        const calls = [
          desk.createTicket({ title: "rude" }), desk.listComits(), desk.listCommits({ repo: 1 }),
          desk.getThing(deep),
          desk.getThing({ reply: { isError: true, content: [{ type: "text", text: "no such thing" }] } }),
          desk.getThing({ error: "broken" }), desk.getThing({ ask: true }),
          desk.getThing({ n: NaN }), desk.getThing({ text: "x".repeat(5e6) }),
        ];
        const settled = await Promise.allSettled(calls);
        return settled.map(({ reason: e }) => [e.status ?? e.name, e.message, e.decisionId])""")
    expected = [
        ("denied", "tickets must not be rude"),
        ("validation_failure", "The nearest are: list_commits"),
        ("validation_failure", "repo"),
        ("validation_failure", "nested more than 100 deep"),
        ("tool_error", "no such thing"),
        ("tool_error", "broken"),
        ("input_required", "Call it directly"),
        ("TypeError", '"n" is NaN'),
        ("RangeError", "at most 4194304 bytes"),
    ]
    for (status, message, _), (wanted, words) in zip(run.result, expected, strict=True):
        assert (status, words in message) == (wanted, True), message
    recorded = {each["decision_id"] for each in tollhouse.records("decision", parent=run.id)}
    assert {id for *_, id in run.result if id} == recorded
    assert len(recorded) == 7


@pytest.mark.parametrize(
    ("code", "name", "line", "words"),
    [
        ("const a = 1;\nconst b = ;\nreturn a", "SyntaxError", 2, "Expression expected"),
        ("interface A {\n}\nlet a;\n\nlet a;", "SyntaxError", 5, "already been declared"),
        ("if (1) {\nreturn 1\n", "SyntaxError", 2, "Expected '}'"),
        ("type T = {\n};\n[1].map((n) =>\n  (null as any).x)", "TypeError", 4, "reading 'x'"),
        ("\n\nawait desk.createTicket({ title: 'rude' })", "ToolError", 3, "must not be rude"),
        (
            "try {\nnull.x\n} catch (e) {\nthrow new Error(e.stack.split('\\n', 2).join()) }",
            "Error",
            4,
            "'x'",
        ),
        ("\nawait Promise.any([desk.createTicket({ title: 'rude' })])", "AggregateError", 2, "not be rude"),
        ("setTimeout(() => {\n  JSON.parse('{') });\nawait new Promise(() => {})", "SyntaxError", 2, "JSON"),
    ],
)
def test_an_error_names_the_programs_own_line(agent, code, name, line, words):
    run = agent.run(code)
    assert (run.status, run.error["name"], run.error["line"]) == ("tool_error", name, line)
    assert run.text.startswith(f"{name} at line {line}: ")
    assert words in run.text
    assert "data:" not in run.text


def test_promise_all_runs_calls_side_by_side(agent, tollhouse):
    run = agent.run("await Promise.all([1, 2, 3].map(() => desk.getThing({ sleep: 1 })))")
    ids = {each["decision_id"] for each in tollhouse.records("decision", parent=run.id)}
    kinds = [each["kind"] for each in tollhouse.records() if each.get("decision_id") in ids]
    assert kinds == ["decision"] * 3 + ["outcome"] * 3


def test_a_program_has_no_permission(agent, upstream):
    attempts = [
        f"globalThis.fetch('{upstream.url}')",
        f"import('{upstream.url}')",
        "import('npm:left-pad')",
        "Deno.readTextFile('/etc/hosts')",
        "Deno.readDir('.')[Symbol.asyncIterator]().next()",
        "Deno.writeTextFile('a', 'b')",
        "new Deno.Command('sh').output()",
        "Deno.env.get('PATH')",
        "Deno.hostname()",
    ]
    tries = ", ".join(f"async () => {each}" for each in attempts)
    refusals = agent.result(f"return Promise.all([{tries}].map((f) => f().then(() => 'ran', String)))")
    assert [each for each in refusals if "Requires" not in each and "--no-" not in each] == []


def test_a_run_keeps_nothing_for_the_next(agent):
    assert agent.result("globalThis.left = 1; return 1") == 1
    assert agent.result("return typeof left") == "undefined"


def test_logged_text_cannot_pass_for_a_call(agent):
    call = {
        "type": "call",
        "id": 9,
        "upstream": "desk",
        "tool": "get_thing",
        "arguments": {},
        "speculative": False,
    }
    run = agent.run(f"console.log('<{'0' * 24}>' + JSON.stringify({json.dumps(call)}))")
    assert (run.status, run.facts["calls"], len(run.logs)) == ("success", 0, 1)


@pytest.mark.parametrize(
    ("code", "limit"),
    [
        ("const all = []; for (;;) all.push(new Uint8Array(2 ** 24).fill(1))", "memory_mb"),
        ("return 'x'.repeat(20_000)", "output_kb"),
        ("for (;;) console.log('x'.repeat(2 ** 16))", "output_kb"),
    ],
)
def test_a_limit_stops_the_run_and_is_named(agent, code, limit):
    run = agent.run(code)
    assert (run.status, run.facts["limit"]) == ("tool_error", limit)
    assert len(run.text) < 17_000


def test_a_program_that_exits_is_an_error_with_its_logs(agent):
    run = agent.run("console.log('bye'); Deno.exit(3)")
    assert (run.status, run.facts["exit_status"], run.logs) == ("tool_error", 3, ["bye"])


def test_secrets_and_masked_data_never_reach_the_program(agent):
    reply = {"content": [{"type": "text", "text": "ada@example.com"}]}
    seen = agent.result(f"""
        const key = await desk.getWithKey({{ echo: 1 }});
        const mail = await desk.getCustomer({{ reply: {json.dumps(reply)} }});
        return [key.text, mail].map((text) => [...text].join(" "))""")
    key, mail = (each.replace(" ", "") for each in seen)
    assert key.startswith("Bearer[REDACTED")
    assert "ada@" not in mail


def test_the_result_logs_and_error_are_scrubbed(agent):
    secret = f"{list(ENV['DESK_TOKEN'])}.join('')"
    for ending in ("return secret", "throw new Error(secret)"):
        answer = agent.call("execute_code", code=f"const secret = {secret}; console.log(secret); {ending}")
        assert ENV["DESK_TOKEN"] not in json.dumps(answer)
        assert json.dumps(answer["result"]["structuredContent"]).count("REDACTED") == 2


def test_a_named_workspace_can_be_read_but_not_changed(agent, other_agent, tag):
    assert agent.status("run_shell", command="echo 42 > n.txt", workspace=tag) == "success"
    code = """
        const wrote = await Deno.writeTextFile("n.txt", "0").then(() => true, () => false);
        const called = await desk.getThing({ reply: { structuredContent: { a: 1 } } });
        return [await Deno.readTextFile("n.txt"), wrote, called]"""
    assert [agent.result(code, workspace=tag) for _ in range(2)] == [["42\n", False, {"a": 1}]] * 2
    assert "does not exist" in other_agent.run(code, workspace=tag).text
    shell = agent.call("run_shell", command="cat n.txt", workspace=tag)
    assert shell["result"]["structuredContent"]["stdout"] == "42\n"
