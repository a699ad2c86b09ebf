# METADATA
# title: Pinned definitions
# description: A tool in pins.yaml is refused once its definition differs from the one that was reviewed.
package tollhouse.pins

# METADATA
# description: Why the call is refused, whatever its arguments. A tool without a pin passes.
refusals contains reason if {
	name := concat("/", [_upstream, input.tool.name])
	pinned := data.pins[name]
	not _matches(pinned)
	reason := concat("", [
		"The definition of `", name, "` has changed since it was pinned, so the tool is withheld. ",
		"Ask the operator to review the change with `tollhouse pins diff`, and to accept it with `tollhouse pins update`.",
	])
}

_upstream := input.upstream if is_string(input.upstream)

_matches(pinned) if pinned.hash == input.tool.pin

_matches(pinned) if {
	some variant in pinned.variants
	variant.hash == input.tool.pin
}
