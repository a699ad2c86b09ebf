"""The config, tools and policy that these tests share."""

from tests.e2e.harness import facts_of
from tests.gate.upstream import Agent, tool

ENV = {
    "DESK_TOKEN": "hd-7Qm2vXk91LpZ",
    "AGENT_TOKEN": "agent-Jx83kWq0",
    "OTHER_TOKEN": "other-Pz51nRt7",
    "MANAGER_TOKEN": "manager-Vb64cYs2",
}
MANAGER = ENV["MANAGER_TOKEN"]

REPO = {"repo": {"type": "string", "description": "owner/name"}, "limit": {"type": "integer", "default": 30}}
TOOLS = [
    tool("list_commits", REPO, description="List the commits of a repository."),
    tool("get_payroll", description="Get the salaries of the staff."),
    *map(
        tool, ("get_thing", "get_cached", "get_briefly", "get_customer", "get_diary", "get_with_key", "then")
    ),
    *map(tool, ("create_ticket", "send_mail", "create_refund", "execute_code")),
]

CONTRACTS = """\
capabilities:
  desk/execute_code: {mode: read}
  execute_code: {filesystem: read_only, limits: {calls: 150, memory_mb: 200, output_kb: 16}}
  run_shell: {transport: sandboxed_exec, approval: none}
  "*/get_payroll": {groups: [admins]}
  desk/get_cached: {mode: read, cache_seconds: 600}
  desk/get_briefly: {mode: read, cache_seconds: 600, rate_limit: 2/hour}
  desk/get_customer: {mask: [email]}
  desk/get_diary: {mode: read, labels: [private_data], groups: [admins]}
  desk/get_with_key: {mode: read, secrets: desk}
  desk/create_ticket: {mode: write, network: internal_only}
  desk/create_refund: {mode: write, network: internal_only, approval: always}
  desk/send_mail: {mode: write}
"""
RULES = """
deny contains "tickets must not be rude" if input.arguments.title == "rude"
"""
# Three names that no variable can have as they are, and one that a global has.
ODD_UPSTREAMS = ("default", "console", "my-db", "fetch")


def config_for(upstream, names=("desk",), **more):
    def token(subject, variable, *groups):
        return {"subject": subject, "groups": list(groups), "from": {"env": variable}}

    to = {"upstream": "desk", "header": "Authorization", "format": "Bearer {value}"}
    return {
        "upstreams": {name: {"url": upstream.url} for name in names},
        "code_mode": {"enabled": True},
        # Spares that no test waits for would only cost CPU.
        "executor": {"spares": 0},
        "auth": {
            "tokens": [
                token("build-agent", "AGENT_TOKEN", "agents"),
                token("other-agent", "OTHER_TOKEN", "admins"),
                token("on-call", "MANAGER_TOKEN", "approvers"),
            ]
        },
        "secrets": {"desk": {"from": {"env": "DESK_TOKEN"}, "to": to}},
        **more,
    }


class Run:
    def __init__(self, response):
        assert "result" in response, response
        self.facts, self.text = facts_of(response), response["result"]["content"][0]["text"]
        self.id, self.status = self.facts["decision_id"], self.facts["status"]
        structured = response["result"].get("structuredContent", {})
        self.result, self.logs, self.error = map(structured.get, ("result", "logs", "error"))


class Coder(Agent):
    def run(self, code, meta=None, **more):
        return Run(self.call("execute_code", meta, code=code, **more))

    def result(self, code, **more):
        run = self.run(code, **more)
        assert run.status == "success", run.text
        return run.result

    def search(self, query, **more):
        return self.call("search_tools", query=query, **more)["result"]["structuredContent"]["tools"]
