# Read-only SQL. The contract says `mode: read`, and the classifier, which parses the statement, raises the
# tier of one that writes. A function can write too, so give the server a read-only database user as well.
package tollhouse.rules

deny contains "Send one SELECT statement in `sql`: this database is read-only." if {
	input.upstream == "warehouse"
	not reads_only
}

reads_only if {
	input.tool.tier == "low"
	regex.match(`(?i)^\s*(select|with)\s[^;]*;?\s*$`, input.arguments.sql)
}
