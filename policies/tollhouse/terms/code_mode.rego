package tollhouse.terms

# METADATA
# description: |
#   The terms of `execute_code` or `search_tools`, from the contract that covers it or from `{}`. They reach
#   nothing but by gated calls, so they are reads unless the contract says otherwise or is a sandbox's, and
#   no contract gives them a network, a secret or a folder to write in.
of_code_mode(tool, written) := object.union(terms, {
	"transport": {"execute_code": "sandboxed_exec", "search_tools": "mcp"}[tool],
	"network": "denied",
	"hosts": [],
	"secrets": [],
	"filesystem": {"none": "none", "read_only": "read_only", "workspace_only": "read_only"}[terms.filesystem],
	"limits": object.union(_code_mode_limits[tool], terms.limits),
	# Each inner call brings its own.
	"labels": sort(_list(written, "labels")),
}) if {
	terms := of(object.union(_code_mode_defaults(tool, written), written))
}

# METADATA
# description: A run's budget, unless its contract gives `limits.calls`.
calls_per_run := 1000

default withholds := false

# METADATA
# description: Whether any contract keeps something out of the audit log.
# scope: document
withholds if {
	some written in data.capabilities
	_logging(written) != {"payload": "redacted", "redact": []}
}

withholds if {
	some written in data.capabilities
	written.retention == "none"
}

_code_mode_limits := {"execute_code": {"calls": calls_per_run, "memory_mb": 512}, "search_tools": {}}

_code_mode_defaults(tool, written) := {"logging": {"payload": _payload(tool)}} if {
	written.transport == "sandboxed_exec"
} else := {"logging": {"payload": _payload(tool)}, "mode": "read", "timeout_seconds": 30}

# The code is recorded before it runs, and may spell out the very arguments that another contract hides.
_payload(tool) := "none" if {
	tool == "execute_code"
	_withholds
} else := "redacted"

_withholds := prepared_earlier if {
	prepared_earlier := data.tollhouse_build.withholds
} else := withholds
