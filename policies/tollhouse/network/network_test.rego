package tollhouse.network_test

import data.tollhouse.network

_call := {"method": "tools/call", "upstream": "u", "upstream_address": null, "tool": {"name": "t"}, "destinations": []}

_refusals(grant, changes) := refusals if {
	refusals := network.refusals with input as object.union(_call, changes)
		with data.capabilities as {"t": {"network": grant}}
}

_to(host, port) := {"destinations": [{"argument": "url", "host": host, "port": port, "scheme": null}]}

test_a_stdio_upstream_passes_every_grant[grant] if {
	some grant in ["denied", "internal_only", "any", ["example.com"]]
	_refusals(grant, {}) == []
}

test_denied_refuses_any_http_upstream_and_any_destination if {
	count(_refusals("denied", {"upstream_address": {"host": "127.0.0.1", "port": 80}})) == 1
	count(_refusals("denied", _to("localhost", 80))) == 1
}

test_internal[host] if {
	some host in ["127.0.0.1", "::1", "localhost", "10.1.2.3", "172.31.0.1", "192.168.0.1", "fd12::1", "a.b.svc"]
	_refusals("internal_only", _to(host, 443)) == []
}

test_not_internal[host] if {
	some host in [
		"", "example.com", "172.32.0.1", "0.0.0.0", "2001:db8::1", "svc", "a.svc.example.com", "10.0.0.1.example.com",
		"169.254.169.254", "fe80::1", "fd00:ec2::254", "metadata.google.internal",
	]
	count(_refusals("internal_only", _to(host, 443))) == 1
}

test_the_key_internal_replaces_the_stock_list if {
	_refusals("internal_only", _to("a.corp", 1)) == [] with data.internal as ["*.corp"]
	count(_refusals("internal_only", _to("10.0.0.1", 1))) == 1 with data.internal as ["*.corp"]
}

test_a_host_list if {
	hosts := ["api.example.com:443", "*.example.org", "[::1]:8080"]
	_refusals(hosts, _to("api.example.com", 443)) == []
	_refusals(hosts, _to("a.b.example.org", null)) == []
	_refusals(hosts, _to("::1", 8080)) == []
	count(_refusals(hosts, _to("api.example.com", 80))) == 1
	count(_refusals(hosts, _to("api.example.com", null))) == 1
	count(_refusals(hosts, _to("example.org", 443))) == 1
	count(_refusals(hosts, _to("badexample.org", 443))) == 1
}

test_a_host_list_must_cover_the_upstream if {
	count(_refusals(["example.com"], {"upstream_address": {"host": "127.0.0.1", "port": 80}})) == 1
}

test_only_any_reaches_a_link_local_address if {
	count(_refusals(["169.254.169.254"], _to("169.254.169.254", 80))) == 1
	_refusals("any", _to("169.254.169.254", 80)) == []
}

test_unknown_destinations_are_refused if count(_refusals("internal_only", {"destinations": null})) == 1
