"""The definitions here are made up, so that they test rules and not a corpus."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tollhouse.risk import ToolProfile


def profile(name, description="", annotations=None, **parameters):
    properties = {
        key: {"type": "string", "description": value} if isinstance(value, str) else value
        for key, value in parameters.items()
    }
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return ToolProfile(
        {"name": name, "description": description, "inputSchema": schema, "annotations": annotations}
    )


@pytest.mark.parametrize(
    ("name", "description", "parameters"),
    [
        ("search_docs", "Search the manuals.", {"query": "Words to look for"}),
        ("getInvoice", "", {}),
        ("acme-orders-list", "", {}),
        ("ACME_LIST_ORDERS", "", {}),
        ("forecast", "Returns tomorrow's weather.", {}),
        ("boiler_status", "The boiler's temperature.", {}),
        ("get_upload_limits", "Get the largest size allowed.", {}),
        ("list_deploy_keys", "Lists keys.", {}),
        ("commit_history", "Shows earlier commits.", {}),
        ("render_chart", "Renders a chart and returns it.", {}),
        ("shelves", "Tools for listing shelves.", {}),
        ("web", "Performs a web search.", {"query": ""}),
        ("boiler", "The boiler's settings. This tool is read-only.", {}),
        ("monitor_list", "", {}),
        ("get_country", "Look up a country.", {"code": "ISO code"}),
        ("lint_source", "Lint a file.", {"code": "Python code"}),
        ("download_invoice", "Download an invoice as base64.", {"id": ""}),
        ("search_tickets", "Run a search query.", {"query": "Lucene syntax"}),
        ("lockers", "Given a floor, returns its lockers.", {}),
        ("lockers", "Locker bank \u2014 shows the free ones.", {}),
        ("lockers", "Reliably finds a free one.", {}),
        ("lockers", "The best way of finding a free one.", {}),
        ("harbour", "Vessels now in port.", {"cursor": ""}),
        ("harbour", "Wind and tide overview.", {}),
        ("harbour_guide_tool", "", {}),
        ("harbour", "Perform fuzzy name lookups.", {}),
        ("convert_units", "Convert a length between units.", {"length": ""}),
        ("scan_shelves", "Scan the shelves for gaps.", {}),
        ("verify_postcode", "Verify whether a postcode exists.", {}),
        ("transfer_limits", "Get the transfer limits.", {}),
        ("get_upload_limits", "", {}),
        ("check_upgrade_path", "Check which versions lie between.", {}),
        ("sanctions", "List warnings and kicks.", {}),
        ("audit_entry_details", "", {}),
        ("map_site", "Map a site. Returns a list of pages.", {"url": ""}),
        ("resolve_host", "Resolve a hostname to its addresses.", {}),
    ],
)
def test_reads_are_low(name, description, parameters):
    assert profile(name, description, **parameters).tier == "low"


@pytest.mark.parametrize(
    ("name", "description", "parameters"),
    [
        ("create_ticket", "", {}),
        ("frobnicate", "", {}),
        ("", "", {}),
        ("get_or_create_user", "Get a user.", {}),
        ("search_replace", "Search a file.", {}),
        ("update_list", "", {}),
        ("update_user", "Returns the user as it now is.", {}),
        ("boiler", "Hotter. Disabled in read-only mode.", {}),
        ("mark_read", "", {}),
        ("get_mail", "Fetch new mail and marks it as seen.", {}),
        ("get_report", "Deletes the oldest report.", {}),
        ("materialize_view", "Materializes a view.", {}),
        ("return_order", "Return an order for a refund.", {}),
        ("download_invoice", "Download an invoice.", {"path": ""}),
        ("labels", "List, create or delete labels.", {}),
        ("labels", "Lists labels.", {"action": {"enum": ["list", "delete"]}}),
        ("get_\u0430ll", "Get all.", {}),
        ("remove_user_from_project", "", {}),
        ("frobnicate_users", "Frobnicate idle users.", {"limit": ""}),
        ("janitor", "Frobnicates the logs.", {}),
        ("frobnicate_stats", "Frobnicates the counters.", {}),
        ("ship_logs", "Ship logs to the vault.", {}),
        ("boiler_status", "The boiler's state.", {"value": ""}),
        ("harbour", "Vessels now in port.", {}),
        ("harbour", "Overview, after deleting stale rows.", {"limit": ""}),
        ("harbour", "\u5220\u9664 old vessels", {"limit": ""}),
        ("convert_lead", "Convert a lead to a customer.", {"lead_id": ""}),
        ("convert_image", "Convert an image.", {"filepath": ""}),
        ("verify_email", "Verify an address with its code.", {}),
        ("refresh_token", "Get a new token.", {}),
        ("labels", "Lists and deletes labels.", {}),
        ("inbox", "Fetch new mail and archives it.", {}),
        ("find_room", "Find a room and book it.", {}),
        ("resolve_alarm", "Resolve an alarm.", {}),
        ("classify_ticket", "Classify a ticket.", {"ticket_id": ""}),
    ],
)
def test_writes_and_unknowns_are_medium(name, description, parameters):
    assert profile(name, description, **parameters).tier == "medium"


@pytest.mark.parametrize(
    ("name", "description", "parameters"),
    [
        ("run_shell", "", {"command": ""}),
        ("start_job", "", {"cmd": ""}),
        ("page_evaluate", "", {"function": ""}),
        ("notebook", "Executes Python code in a kernel.", {"source": ""}),
        ("assist", "Helps.\n\nArgs:\n    code (str): what to execute", {"code": ""}),
        ("read_rows", "Read-only.", {"sql": ""}),
        ("graph", "Asks the graph.", {"query": "A Cypher query"}),
        ("warehouse", "Runs a query against the warehouse.", {"query": ""}),
        ("batch", "", {"sql_list": {"type": "array", "items": {"type": "string"}}}),
        ("inject", "", {"payload": "The JavaScript to run"}),
        ("save_and_execute_script", "", {}),
        ("console", "Sends raw keys to the open terminal.", {"keys": ""}),
        ("deploy_site", "", {}),
        ("drop_collection", "", {}),
        ("delete_cluster", "", {}),
    ],
)
def test_running_code_deploying_and_destroying_are_high(name, description, parameters):
    assert profile(name, description, **parameters).tier == "high"


@pytest.mark.parametrize(
    ("name", "annotations", "tier"),
    [
        ("run_sql", {"readOnlyHint": True}, "high"),
        ("frobnicate", {"readOnlyHint": True}, "medium"),
        ("get_note", {"readOnlyHint": False}, "medium"),
        ("get_note", {"destructiveHint": True}, "high"),
        ("edit_note", {"destructiveHint": True}, "medium"),
        ("delete_note", {"destructiveHint": True}, "high"),
    ],
)
def test_annotations_only_raise(name, annotations, tier):
    assert profile(name, annotations=annotations).tier == tier


def test_a_query_tool_without_a_schema_is_judged_by_its_description():
    assert ToolProfile({"name": "query_lake", "description": "Ask the lake. Try SELECT 1."}).tier == "high"
    assert ToolProfile({"name": "query_lake", "description": "Ask the lake by keyword."}).tier == "low"


KEYS = st.sampled_from(
    """name description inputSchema outputSchema annotations properties required type items enum anyOf $ref
    default pattern format allOf not if patternProperties unevaluatedProperties a url""".split()  # noqa: SIM905
)
JUNK = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 2) | KEYS | st.sampled_from(["#", "get", "string", "("]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
)
OBJECTS = st.dictionaries(KEYS, JUNK, max_size=4)


@given(OBJECTS, OBJECTS, OBJECTS)
def test_any_definition_gets_a_tier_with_its_reason_first(definition, schema, arguments):
    tool = ToolProfile({"inputSchema": schema} | definition)
    assert tool.signals[0]["tier"] == tool.tier
    order = ["low", "medium", "high"]
    assert order.index(tool.inspect(arguments).tier) >= order.index(tool.tier)
