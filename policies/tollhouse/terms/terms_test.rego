package tollhouse.terms_test

import data.tollhouse.terms

test_what_an_mcp_contract_leaves_out if {
	of := terms.of({})
	[of.network, of.secrets, of.timeout_seconds, of.approval, of.tier] == ["any", [], 600, null, null]
}

test_what_a_sandboxed_contract_leaves_out if {
	of := terms.of({"transport": "sandboxed_exec"})
	[of.network, of.filesystem, of.timeout_seconds, of.tier] == ["denied", "workspace_only", 30, "high"]
}

test_none_is_no_name if {
	of := terms.of({"secrets": "none", "approval": "none"})
	[of.secrets, of.approval] == [[], []]
}

test_only_a_trusted_tool_is_not_untrusted_input if {
	terms.of({"labels": "private_data"}).labels == ["private_data", "untrusted_input"]
	terms.of({"trust": "trusted"}).labels == []
}

test_a_rate if terms.of({"rate_limit": "10/minute"}).rate_limit == {"calls": 10, "seconds": 60}

test_an_unknown_transport_has_no_terms if not terms.of({"transport": "pigeon"})
