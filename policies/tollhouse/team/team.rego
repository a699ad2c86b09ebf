# METADATA
# title: The team's own rules
# description: |
#   Reads `deny` and `approval` from the package tollhouse.rules. They can only tighten. Both should be
#   sets of strings; a value of another shape is never ignored.
package tollhouse.team

import data.tollhouse.risk

# METADATA
# description: What the team's rules say, with input.tool.tier set to the tier that counts.
verdict := _said if {
	not _tier_differs
} else := said if {
	tier := risk.tier

	# regal ignore:with-outside-test-context
	said := _said with input.tool.tier as tier
}

# METADATA
# description: |
#   The things that a rule's value names: none for `false`, and for `deny[reason] if` its keys.
members(value) := value if {
	type_name(value) in ["set", "array"]
} else := {key | some key, stands in value; not stands in [false, set(), {}]} if {
	is_object(value)
} else := [] if {
	value == false
} else := [value]

_tier_differs if {
	input.method == "tools/call"
	object.get(input.tool, "tier", null) != risk.tier
}

_said := {"refusals": _refusals, "approvals": _approvals}

_refusals contains _reason(member) if some member in members(data.tollhouse.rules.deny)

_refusals contains "An `approval` rule of the policy is malformed. Report this to the operator." if {
	some member in members(data.tollhouse.rules.approval)
	not _approval(member)
}

_approvals contains _approval(member) if some member in members(data.tollhouse.rules.approval)

_reason(member) := member if {
	is_string(member)
	member != ""
} else := "A rule of the policy refuses this call, and gives no reason as text. Ask the operator."

_approval(member) := {"group": member} if {
	is_string(member)
	member != ""
}

_approval(member) := object.union(member, {"count": approvers}) if {
	is_object(member)
	object.remove(member, ["group", "count", "expire_seconds"]) == {}
	is_string(member.group)
	member.group != ""
	seconds := object.get(member, "expire_seconds", 1)
	is_number(seconds)
	seconds > 0

	# This also writes 2.0 as 2.
	some approvers in numbers.range(1, 100)
	approvers == object.get(member, "count", 1)
}
