package tollhouse.rules

deny contains "refunds over 500 go through finance" if {
	input.tool.name == "refund"
	input.arguments.amount > 500
}
