package tollhouse.rules_test

import data.tollhouse.rules

test_a_member_may_call if {
	count(rules.deny) == 0 with input as {"upstream": "billing", "principal": {"groups": ["finance"]}}
}

test_another_team_may_not if {
	denied := rules.deny with input as {"upstream": "billing", "principal": {"groups": ["platform"]}}
	denied == {"Only these groups may use billing: support, finance."}
}

test_a_caller_without_groups_may_not if {
	count(rules.deny) == 1 with input as {"upstream": "deploy", "principal": {}}
}

test_other_upstreams_are_open_to_all if {
	count(rules.deny) == 0 with input as {"upstream": "mail", "principal": {"groups": []}}
}
