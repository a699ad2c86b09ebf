"""Policy folders and inputs for tests."""

from contextlib import asynccontextmanager

import yaml

from tollhouse.config.models import PolicyConfig
from tollhouse.policy import open_policy

THREE_CONTRACTS = """\
capabilities:
  search_docs:
    transport: mcp
    mode: read
    network: internal_only
    secrets: none
    timeout_seconds: 8
    approval: none
  create_ticket:
    transport: mcp
    mode: write
    network: internal_only
    secrets: service_account_helpdesk
    timeout_seconds: 15
    approval: manager_for_high_priority
  run_shell:
    transport: sandboxed_exec
    mode: high_risk
    network: denied
    filesystem: workspace_only
    secrets: none
    timeout_seconds: 10
    approval: always
"""


def write_folder(folder, contracts=None, rules=None, files=None):
    """`contracts` is YAML or its value; `rules` is the body of package tollhouse.rules."""
    files = dict(files or {})
    if contracts is not None:
        files["capabilities.yaml"] = contracts if isinstance(contracts, str) else yaml.safe_dump(contracts)
    if rules is not None:
        files["rules.rego"] = f"package tollhouse.rules\n\n{rules}\n"
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


@asynccontextmanager
async def opened(cache_dir, **config):
    policy = await open_policy(PolicyConfig(**config), cache_dir)
    try:
        yield policy
    finally:
        await policy.close()


def to(host, port=None, scheme=None, argument="url"):
    return {"argument": argument, "host": host, "port": port, "scheme": scheme}


def call(name, arguments=None, *, tier="low", signals=(), ambiguous=False, groups=(), **rest):
    return {
        "method": "tools/call",
        "environment": "production",
        "upstream": "helpdesk",
        "upstream_address": None,
        "arguments": arguments or {},
        "time": "2026-03-02T09:30:00Z",
        "parent": None,
        "tool": {
            "name": name,
            "tier": tier,
            "signals": list(signals),
            "annotations": {},
            "pin": None,
            "validated": True,
            "ambiguous": ambiguous,
        },
        "principal": {"subject": "build-agent", "groups": list(groups), "claims": {}, "labels": []},
        "destinations": [],
        **rest,
    }


def other_call(method, **subject):
    """resources/read or prompts/get."""
    return {key: value for key, value in call("", method=method, **subject).items() if key != "tool"}
