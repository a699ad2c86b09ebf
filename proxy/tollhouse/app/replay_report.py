"""A replay's findings as text, JSON or Markdown. Tools' names and reasons are others' text."""

import json
import re
from collections.abc import Iterator

from tollhouse.app.replay import Calls, Groups, Kind, Replay

# GitHub takes 65,536 characters in a comment.
_MARKDOWN_PER_SECTION = 18_000


def as_json(replay: Replay) -> Iterator[str]:
    def listed(groups: Groups) -> list[dict[str, object]]:
        return [kind._asdict() | vars(calls) for kind, calls in _in_order(groups)]

    document = {
        "version": 1,
        "revision": replay.revision,
        "total": replay.total,
        "skipped": replay.skipped,
        "changed": listed(replay.changed),
        "unsure": listed(replay.unsure),
        "other_terms": listed(replay.other_terms),
    }
    yield from json.dumps(document, indent=2).split("\n")


def as_text(replay: Replay) -> Iterator[str]:
    yield _summary(replay)
    for title, groups in _sections(replay):
        yield from ("", title)
        for kind, calls in _in_order(groups):
            yield f"{calls.count:>9,}  {kind.tool}  {_verdicts(kind)}  (such as {calls.decision_ids[0]})"
            yield f"           {kind.reason}"


def as_markdown(replay: Replay) -> Iterator[str]:
    yield from ("### Policy replay", "", _summary(replay))
    for title, groups in _sections(replay):
        yield from ("", f"#### {title}", "", "| Calls | Tool | Verdict | Reason | Example |")
        yield "| ---: | --- | --- | --- | --- |"
        room = _MARKDOWN_PER_SECTION
        for number, (kind, calls) in enumerate(_in_order(groups)):
            cells = map(_code, (kind.tool, _verdicts(kind), kind.reason, calls.decision_ids[0]))
            row = f"| {calls.count:,} | {' | '.join(cells)} |"
            if (room := room - len(row)) < 0:
                yield from ("", f"And {len(groups) - number:,} more groups; `--json` lists them all.")
                break
            yield row


def _summary(replay: Replay) -> str:
    text = (
        f"Of {replay.total:,} recorded calls, {replay.changed.calls:,} would get another verdict under "
        f"revision {replay.revision[:12]}, {replay.unsure.calls:,} are unsure, and "
        f"{replay.other_terms.calls:,} would keep their verdict under other terms."
    )
    return text + (f" {replay.skipped:,} more never reached the policy." if replay.skipped else "")


def _sections(replay: Replay) -> Iterator[tuple[str, Groups]]:
    sections = {"Changed": replay.changed, "Unsure": replay.unsure, "Other terms": replay.other_terms}
    return ((title, groups) for title, groups in sections.items() if groups)


def _in_order(groups: Groups) -> list[tuple[Kind, Calls]]:
    return sorted(groups.items(), key=lambda group: (-group[1].count, group[0].tool, group[0].reason))


def _verdicts(kind: Kind) -> str:
    return kind.before if kind.before == kind.after else f"{kind.before} → {kind.after or '?'}"


def _code(text: str) -> str:
    """A code span is the one place where Markdown makes no link, mention or HTML of a text."""
    # A backslash of the text's own must not pair with the one that keeps a bar inside its cell.
    text = re.sub(r"(\\*)\|", r"\1\1\\|", " ".join(text.split()))
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {text} {fence}"


FORMS = {"text": as_text, "json": as_json, "markdown": as_markdown}
