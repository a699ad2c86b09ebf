# METADATA
# title: A contract's terms
# description: |
#   Fills in what a contract leaves out, and takes its patterns apart. Nothing here reads the call, so
#   the build evaluates `prepared` once and stores it as data.tollhouse_build. Where that is absent, as
#   under `opa test`, the same rules run for each decision.
package tollhouse.terms

# METADATA
# description: Everything that can be worked out before the first call.
# entrypoint: true
prepared := {
	"contracts": {name: of(written) | some name, written in data.capabilities},
	"unlisted": unlisted,
	"globs": globs,
	"internal_hosts": internal_hosts,
	"withholds": withholds,
}

# METADATA
# description: A contract as written, with every default filled in. Null stands for no restriction.
of(written) := {
	"transport": transport,
	"tier": object.get(_tier_of_mode, object.get(written, "mode", ""), defaults.tier),
	"network": network,
	"hosts": [_host_pattern(entry) | is_array(network); some entry in network],
	"filesystem": object.get(written, "filesystem", defaults.filesystem),
	"secrets": _unless_none(_list(written, "secrets")),
	"timeout_seconds": object.get(written, "timeout_seconds", defaults.timeout_seconds),
	"approval": _unless_none(_restriction(written, "approval")),
	"environments": _restriction(written, "environments"),
	"groups": _restriction(written, "groups"),
	"retry": {"attempts": object.get(written, ["retry", "attempts"], 1)},
	"rate_limit": _rate(object.get(written, "rate_limit", null)),
	"limits": object.get(written, "limits", {}),
	"logging": _logging(written),
	"mask": _list(written, "mask"),
	"trust": trust,
	"labels": sort({label | some label in _list(written, "labels")} | {"untrusted_input" | trust != "trusted"}),
	"validate": object.get(written, "validate", true),
	"cache_seconds": object.get(written, "cache_seconds", 0),
	"retention": object.get(written, "retention", "standard"),
	"runtime": object.get(written, "runtime", null),
} if {
	transport := object.get(written, "transport", "mcp")
	defaults := _defaults[transport]
	network := object.get(written, "network", defaults.network)
	trust := object.get(written, "trust", "partial")
}

# METADATA
# description: The terms of a tool without a contract, a resource or a prompt.
unlisted := of({"approval": "none"}) if {
	data.unlisted == "allow"
} else := of({})

_defaults := {
	"mcp": {"tier": null, "network": "any", "filesystem": "none", "timeout_seconds": 600},
	"sandboxed_exec": {"tier": "high", "network": "denied", "filesystem": "workspace_only", "timeout_seconds": 30},
}

_tier_of_mode := {"read": "low", "write": "medium", "high_risk": "high"}

_seconds_in := {"second": 1, "minute": 60, "hour": 3600, "day": 86400}

_logging(written) := {
	"payload": object.get(written, ["logging", "payload"], "redacted"),
	"redact": _list(written, ["logging", "redact"]),
}

_unless_none(null) := null

_unless_none(names) := [name | some name in names; name != "none"] if names != null

_rate(null) := null

_rate(text) := {"calls": to_number(calls), "seconds": _seconds_in[unit]} if {
	is_string(text)
	[calls, unit] := split(text, "/")
}

_restriction(written, key) := _list(written, key) if {
	key in object.keys(written)
} else := null

# One name stands for a list of one.
_list(written, path) := value if {
	value := object.get(written, path, [])
	is_array(value)
} else := [object.get(written, path, null)]
