package tollhouse.listing_test

import data.tollhouse.listing

_call(name) := {
	"method": "tools/call",
	"upstream": "desk",
	"upstream_address": {"host": "desk.example.com", "port": 443},
	"tool": {"name": name, "tier": "low", "signals": [], "pin": "new"},
	"principal": {"groups": []},
}

test_only_what_no_arguments_could_get_through_is_left_out if {
	calls := [_call(name) | some name in ["open", "held", "for_ops", "inside", "changed"]]
	capabilities := {"held": {"approval": "always"}, "for_ops": {"groups": "ops"}, "inside": {"network": "internal_only"}}
	refused := listing.always_refused with input as {"calls": calls}
		with data.capabilities as capabilities
		with data.pins as {"desk/changed": {"hash": "old"}}
	refused == [false, false, true, true, true]
}

test_offers_name_each_secret_once if {
	offers := listing.offers with data.capabilities as {"a": {"secrets": ["y", "x"]}, "b": {"secrets": "x"}}
	offers.secrets == ["x", "y"]
}

test_a_stock_name_implies_its_runtime if {
	offers := listing.offers with data.capabilities as {"run_python": {"transport": "sandboxed_exec"}}
	offers.sandboxed.run_python.runtime == "python"
	count(offers.sandboxed) == 1
}

test_labels_matter_once_a_contract_gives_private_data if {
	listing.offers.uses_labels == false with data.capabilities as {"a": {}}
	listing.offers.uses_labels with data.capabilities as {"a": {"labels": "private_data"}}
}
