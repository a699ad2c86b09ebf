# METADATA
# title: Which contract, and who may use it
# description: One contract applies to a call, or none. Contracts never merge.
package tollhouse.contract

import data.tollhouse.terms as written

default name := null

# METADATA
# description: The contract that applies, or null. Only tools have one.
# scope: document
name := name_for(input.upstream, input.tool.name) if input.method == "tools/call"

# METADATA
# description: The contract named `upstream/tool`, else the one with the bare name, else the longest glob.
name_for(upstream, tool) := qualified if {
	qualified := _qualified(upstream, tool)
	_is_named(qualified)
} else := tool if {
	# Or a server could take another's contract by calling its tool `other/tool`.
	not contains(tool, "/")
	_is_named(tool)
} else := max(ranked)[2] if {
	ranked := {[count(pattern.name), pattern.qualified, pattern.name] | some pattern in _globs_for(upstream, tool)}
	count(ranked) > 0
}

# METADATA
# description: The terms that apply to this call, with defaults filled in.
terms := code_mode_terms(input.tool.name, name) if {
	is_code_mode
} else := terms_of(name)

# METADATA
# description: Whether it asks for a resource or a prompt, or by a method that MCP's core does not define.
is_not_a_tool if {
	is_string(input.method)
	input.method != "tools/call"
	not input.tool
}

# METADATA
# description: Whether the call is to one of code mode's own two tools.
is_code_mode if {
	_is_own_tool
	input.method == "tools/call"
	input.tool.name in {"execute_code", "search_tools"}
}

# METADATA
# description: The terms of one of those two, under a contract or, for null, without one.
# scope: document
code_mode_terms(tool, null) := written.of_code_mode(tool, {})

code_mode_terms(tool, named) := written.of_code_mode(tool, data.capabilities[named]) if named != null

# METADATA
# description: The terms of a contract, or for null those of an unlisted call.
# scope: document
terms_of(null) := prepared if {
	prepared := data.tollhouse_build.unlisted
} else := written.unlisted

terms_of(named) := data.tollhouse_build.contracts[named] if {
	named != null
} else := written.of(data.capabilities[named])

default runtime := null

# METADATA
# description: The interpreter of a sandboxed call, or null.
# scope: document
runtime := runtime_for(terms, input.tool.name)

# METADATA
# description: A sandboxed contract's own runtime, else the one that the tool's name implies, else null.
runtime_for(its_terms, tool) := implied[tool] if {
	its_terms.transport == "sandboxed_exec"
	its_terms.runtime == null
	implied := {"run_shell": "shell", "run_python": "python", "run_javascript": "javascript", "execute_code": "javascript"}
} else := its_terms.runtime

# METADATA
# description: Why the call is refused, whatever its arguments.
# scope: document
refusals contains "The policy was asked about a call that it cannot read. Report this to the operator." if {
	not _readable
}

refusals contains reason if {
	name == null
	not _unlisted_may_run
	not is_code_mode
	reason := concat("", [
		"No contract covers this call, and the policy has `unlisted: deny`. ",
		"Use another tool, or ask the operator to allow it in capabilities.yaml.",
	])
}

refusals contains reason if {
	terms.environments != null
	not _in_environment
	reason := concat("", [
		"The contract `", name, "` runs only in these environments: ", _listed(terms.environments),
		". It cannot be used here.",
	])
}

refusals contains reason if {
	terms.groups != null
	not _in_group
	reason := concat("", [
		"The contract `", name, "` is only for members of these groups: ", _listed(terms.groups),
		". Ask the operator for access.",
	])
}

refusals contains reason if {
	input.tool.ambiguous
	name == input.tool.name
	not written.is_glob(name)
	not _is_own_tool
	reason := concat("", [
		"Several upstreams offer a tool named `", name, "`, so its contract could mean any of them. ",
		"Ask the operator to rename the contract `", _qualified(input.upstream, name), "`.",
	])
}

refusals contains reason if {
	terms.transport == "sandboxed_exec"
	not _is_own_tool
	reason := concat("", [
		"The contract `", name, "` runs in Tollhouse's sandbox and never reaches an upstream. ",
		"Call Tollhouse's own tool, or ask the operator for a contract named `upstream/tool`.",
	])
}

_readable if {
	input.method == "tools/call"
	is_string(input.tool.name)
	type_name(input.upstream) in {"string", "null"}
}

_readable if is_not_a_tool

_is_own_tool if input.upstream == null

_unlisted_may_run if _unlisted in {"by_tier", "allow"}

default _unlisted := "by_tier"

_unlisted := data.unlisted

_in_environment if input.environment in terms.environments

_in_group if {
	some group in terms.groups
	group in input.principal.groups
}

_listed([]) := "(none)"

_listed(names) := concat(", ", names) if names != []

_qualified(upstream, tool) := concat("/", [upstream, tool]) if is_string(upstream)

_is_named(exactly) if {
	is_object(data.capabilities[exactly])
	not written.is_glob(exactly)
}

_globs := prepared if {
	prepared := data.tollhouse_build.globs
} else := written.globs

_globs_for(upstream, tool) := [pattern |
	some length in _globs.prefix_lengths
	some qualified in [true, false]
	subject := _subject(qualified, upstream, tool)
	some pattern in _globs.by_prefix[substring(subject, 0, length)]
	pattern.qualified == qualified
	endswith(subject, pattern.suffix)
	_fits(pattern, subject)
]

_subject(true, upstream, tool) := _qualified(upstream, tool)

_subject(false, _, tool) := tool

_fits(pattern, subject) if {
	pattern.regex == null
	count(subject) >= count(pattern.prefix) + count(pattern.suffix)
}

_fits(pattern, subject) if {
	pattern.regex != null
	regex.match(pattern.regex, subject)
}
