package tollhouse.labels_test

import data.tollhouse.labels

_both := ["private_data", "untrusted_input"]

_may_leak(written, held) if {
	call := {"method": "tools/call", "upstream": "mail", "tool": {"name": "t"}, "principal": {"labels": held}}
	labels.may_leak with input as call with data.capabilities as {"t": written}
}

test_a_write_that_can_reach_outside[network] if {
	some network in ["any", ["api.example.com"], ["db.internal", "*.example.com"], ["8.8.8.8"]]
	_may_leak({"mode": "write", "network": network}, _both)
}

test_a_write_that_stays_inside[network] if {
	some network in ["denied", "internal_only", ["db.internal:5432", "*.team.svc", "10.0.0.7"]]
	not _may_leak({"mode": "write", "network": network}, _both)
}

test_a_read_passes if not _may_leak({"mode": "read"}, _both)

test_one_label_is_not_enough[label] if {
	some label in _both
	not _may_leak({"mode": "write"}, [label])
}

test_labels_last_an_hour_unless_the_policy_says_otherwise if {
	labels.seconds == 3600
	labels.seconds == 60 with data.label_seconds as 60
}
