# Amount thresholds. The approval rules in capabilities.yaml hold the middle range; this sets the ceiling.
package tollhouse.rules

deny contains sprintf("Give `amount` as a number above 0 and up to %v.", [data.settings.refund_limit]) if {
	input.tool.name == "refund"
	not amount_in_range
}

# Rego orders values of different types too, so a comparison alone says nothing about a string.
amount_in_range if {
	is_number(input.arguments.amount)
	input.arguments.amount > 0
	input.arguments.amount <= data.settings.refund_limit
}
