"""What a webhook says of a new ticket. Arguments stay behind sign-in, and so do reasons, which quote them."""

import html
from typing import Any

# Escaping can make this five times as long, and Slack refuses a field of more than 2,000 characters.
_LONGEST = 300


def json_notice(requested: dict[str, Any], link: str | None) -> dict[str, Any]:
    same = ("decision_id", "method", "upstream", "tool", "tier", "required", "expires_at")
    return {
        "version": 1,
        "type": "approval.requested",
        "timestamp": requested["at"],
        "data": {
            "id": requested["approval_id"],
            "principal": requested["subject"],
            **{key: requested[key] for key in same},
            "url": link,
        },
    }


def slack_notice(requested: dict[str, Any], link: str | None) -> dict[str, Any]:
    call = _inert("/".join(part for part in (requested["upstream"], requested["tool"]) if part))
    principal = _inert(requested["subject"])
    facts = {
        "Call": call,
        "Asked by": principal,
        "Tier": requested["tier"],
        "Needs": _inert(
            " and ".join(f"{need['count']} of {need['group']}" for need in requested["required"])
        ),
        "Expires": requested["expires_at"],
    }
    approval_id = requested["approval_id"]
    action = f"<{html.escape(link, quote=False)}|Review {approval_id}>" if link else f"`{approval_id}`"
    return {
        # Slack shows this only in notifications; receivers that know no blocks read it as Markdown.
        "text": f"`{principal}` waits for approval to call `{call}`: {action}",
        "blocks": [
            {
                "type": "section",
                "text": {"type": "mrkdwn", "text": f"*A call waits for approval:* {action}"},
                "fields": [
                    {"type": "plain_text", "text": f"{name}: {value}", "emoji": False}
                    for name, value in facts.items()
                ],
            }
        ],
        "unfurl_links": False,
        "unfurl_media": False,
    }


def _inert(text: str) -> str:
    """One line with no mention, link or hidden character, which cannot end the code span around it."""
    shown = "".join(c if c.isprintable() and c != "`" else f"\\u{ord(c):04x}" for c in text[: _LONGEST + 1])
    return html.escape(shown if len(shown) <= _LONGEST else shown[:_LONGEST] + "…", quote=False)
