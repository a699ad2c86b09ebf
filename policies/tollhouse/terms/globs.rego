package tollhouse.terms

# METADATA
# description: |
#   The glob contracts, filed under their text before the first wildcard: a call tries only a few.
globs := {
	"prefix_lengths": sort({count(prefix) | some prefix, _ in _by_prefix}),
	"by_prefix": _by_prefix,
}

# METADATA
# description: In a contract's name, `*` stands for any text and `?` for one character.
is_glob(name) if contains(replace(name, "?", "*"), "*")

_by_prefix[pattern.prefix] contains pattern if {
	some name, _ in data.capabilities
	is_glob(name)
	pieces := split(replace(name, "?", "*"), "*")
	pattern := {
		"name": name,
		"qualified": contains(name, "/"),
		"prefix": pieces[0],
		"suffix": pieces[count(pieces) - 1],
		"regex": _regex(name),
	}
}

# Null where the prefix and the suffix say it all. A wildcard in the upstream's part stops at the
# slash, because a tool's name is the upstream's own text and may hold one.
_regex(name) := null if {
	not contains(name, "?")
	[_, suffix] := split(name, "*")
	not contains(suffix, "/")
} else := concat("", ["(?s)^", _translated(upstream, "[^/]"), _translated(trim_prefix(name, upstream), "."), "$"]) if {
	contains(name, "/")
	upstream := split(name, "/")[0]
} else := concat("", ["(?s)^", _translated(name, "."), "$"])

_translated(text, character) := replace(replace(quoted, "?", one), "*", many) if {
	quoted := concat("", [`\Q`, text, `\E`])
	one := concat("", [`\E`, character, `\Q`])
	many := concat("", [`\E`, character, `*\Q`])
}
