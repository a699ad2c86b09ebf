"""Policy folders and inputs for tests."""

import tempfile
from contextlib import asynccontextmanager
from pathlib import Path

import yaml
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

from tollhouse.config.policy import PolicyConfig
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

# Each text of Rego costs a second to compile, so most tests share this one.
RULES = """
deny contains "refunds over 500 go through finance" if {
	input.tool.name == "refund"
	input.arguments.amount > 500
}

approval contains "dba" if input.tool.name == "exec_sql"

deny contains "only for ops" if {
	input.tool.name == "for_ops"
	not "ops" in input.principal.groups
}

deny contains "mail stays inside" if {
	input.tool.name == "send"
	not inside
}

inside if endswith(input.arguments.to, "@example.com")

deny contains sprintf("%s %s %v", [input.tool.tier, input.tool.name, input.arguments.q]) if {
	input.tool.name == "q"
}

deny contains "late" if {
	input.tool.name == "parse"
	time.parse_rfc3339_ns(input.arguments.a) > 0
}

deny contains "before 2026" if {
	input.tool.name == "clock"
	time.date(time.now_ns())[0] < 2026
}

deny contains clash if input.tool.name == "clash"

clash := input.arguments.a

clash := input.arguments.b

deny contains "a pair adds up to less than nothing" if {
	input.tool.name == "pairs"
	some one in input.arguments.items
	some other in input.arguments.items
	[one, other] == [-1, -1]
}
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
async def opened(cache_dir, on_reload=None, **config):
    policy = await open_policy(PolicyConfig(**config), cache_dir, on_reload)
    try:
        yield policy
    finally:
        await policy.close()


def to(host, port=None, scheme=None, argument="url"):
    return {"argument": argument, "host": host, "port": port, "scheme": scheme}


def call(
    name, arguments=None, *, tier="low", signals=(), ambiguous=False, groups=(), labels=(), pin=None, **rest
):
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
            "pin": pin,
            "validated": True,
            "ambiguous": ambiguous,
        },
        "principal": {"subject": "build-agent", "groups": list(groups), "claims": {}, "labels": list(labels)},
        "destinations": [],
        **rest,
    }


def other_call(method, **subject):
    """resources/read or prompts/get."""
    return {key: value for key, value in call("", method=method, **subject).items() if key != "tool"}


def key_pair(folder, kind="EdDSA"):
    """The paths of a new private key and its public key."""
    key = {
        "RS256": lambda: rsa.generate_private_key(65537, 2048),
        "ES256": lambda: ec.generate_private_key(ec.SECP256R1()),
        "EdDSA": ed25519.Ed25519PrivateKey.generate,
    }[kind]()
    private, public = (Path(tempfile.mkdtemp(dir=folder), "key.pem") for _ in range(2))
    private.write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    public.write_bytes(key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo))
    return private, public
