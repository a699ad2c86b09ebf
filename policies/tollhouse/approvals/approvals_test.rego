package tollhouse.approvals_test

import data.tollhouse.approvals

_call(arguments) := {
	"method": "tools/call",
	"environment": "staging",
	"upstream": "desk",
	"arguments": arguments,
	"tool": {"name": "t", "tier": "high", "signals": []},
}

_rules := {
	"large": {"group": "finance", "expire_seconds": 600, "when": {"argument": "amount", "above": 100}},
	"huge": {"group": "finance", "count": 2, "expire_seconds": 60, "when": {"argument": "amount", "above": 1000}},
	"live": {"group": "ops", "when": {"environments": ["production"]}},
}

_required(approval, call) := required if {
	required := approvals.required with input as call
		with data.capabilities as {"t": {"approval": approval}}
		with data.approval_rules as _rules
}

test_a_high_tier_is_held_unless_the_contract_says_none if {
	approvals.required == [{"group": "approvers", "count": 1}] with input as _call({})
	_required("none", _call({})) == []
}

test_an_ordinary_priority_passes[arguments] if {
	some arguments in [{}, {"priority": "low"}, {"priority": "normal"}, {"priority": "medium"}]
	_required("manager_for_high_priority", _call(arguments)) == []
}

test_any_other_priority_asks_a_manager[arguments] if {
	some arguments in [{"priority": "high"}, {"priority": "LOW"}, {"priority": null}, {"Priority": "low"}]
	_required("manager_for_high_priority", _call(arguments)) == [{"group": "manager", "count": 1}]
}

test_only_a_small_number_passes_a_threshold[arguments] if {
	_required("large", _call({"amount": 100})) == []
	some arguments in [{"amount": 100.5}, {"amount": "5"}, {"amount": null}, {}]
	_required("large", _call(arguments)) == [{"group": "finance", "count": 1}]
}

test_rules_add_up_to_the_most_approvers_and_the_shortest_expiry if {
	_required(["large", "huge"], _call({"amount": 2000})) == [{"group": "finance", "count": 2}]
	approvals.expire_seconds == 60 with input as _call({"amount": 2000})
		with data.capabilities as {"t": {"approval": ["large", "huge", "always"]}}
		with data.approval_rules as _rules
}

test_a_rule_for_some_environments if {
	_required("live", _call({})) == []
	held := [{"group": "ops", "count": 1}]
	_required("live", object.union(_call({}), {"environment": "production"})) == held
	_required("live", object.remove(_call({}), ["environment"])) == held
}

test_an_unknown_rule_refuses if {
	count(approvals.refusals) == 1 with input as _call({}) with data.capabilities as {"t": {"approval": "typo"}}
}
