# Access by team. This reads no argument, so these tools are also left out of other callers' tools/list.
package tollhouse.rules

deny contains sprintf("Only these groups may use %s: %s.", [input.upstream, concat(", ", teams)]) if {
	teams := data.settings.teams[input.upstream]
	not in_one_of(teams)
}

in_one_of(teams) if {
	some team in teams
	team in input.principal.groups
}
