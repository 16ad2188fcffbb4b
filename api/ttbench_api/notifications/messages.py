"""A delivery's body in each format, and its signature as Standard Webhooks has it."""

import base64
import hmac
import html
import json
import re
from typing import Any

from ttbench.models.common import format_time
from ttbench.models.notifications import Delivery

# Where a chat would see a mention, an address or a Markdown link in plain text.
_BEFORE_MARKUP = re.compile(r"(?<=@)|(?<=:)(?=//)|(?<=\])(?=\()|(?<=www)(?=\.)", re.IGNORECASE)
_ZERO_WIDTH_SPACE = "\u200b"


def body(delivery: Delivery, form: str, public_url: str | None) -> bytes:
    link = public_url and public_url.rstrip("/") + delivery.path
    message = _for_slack(delivery.text, link) if form == "slack" else _as_json(delivery, link)
    return json.dumps(message, separators=(",", ":")).encode()


def signed_headers(message_id: str, content: bytes, secret: str, time: float) -> dict[str, str]:
    key = base64.b64decode(secret.removeprefix("whsec_"))
    digest = hmac.digest(key, f"{message_id}.{int(time)}.".encode() + content, "sha256")
    return {
        "webhook-id": message_id,
        "webhook-timestamp": str(int(time)),
        "webhook-signature": f"v1,{base64.b64encode(digest).decode()}",
    }


def _as_json(delivery: Delivery, link: str | None) -> dict[str, Any]:
    return {
        "type": delivery.event,
        "timestamp": format_time(delivery.created_at),
        "text": delivery.text,
        "url": link,
        "data": delivery.data,
    }


def _for_slack(text: str, link: str | None) -> dict[str, Any]:
    """Slack shows `blocks`. Its notifications, and chats that copy its format, show `text`."""
    inert = _escape(_BEFORE_MARKUP.sub(_ZERO_WIDTH_SPACE, text))
    blocks: list[dict[str, Any]] = [
        {"type": "section", "text": {"type": "plain_text", "text": inert, "emoji": False}}
    ]
    if link:
        anchor = f"<{_escape(link)}|Open in ttbench>"
        blocks.append({"type": "context", "elements": [{"type": "mrkdwn", "text": anchor}]})
        inert += f" {anchor}"
    return {"text": inert, "blocks": blocks, "unfurl_links": False, "unfurl_media": False}


def _escape(text: str) -> str:
    return html.escape(text, quote=False)  # Slack decodes &amp;, &lt; and &gt;, and no others
