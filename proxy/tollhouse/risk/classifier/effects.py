"""Signals that a tool reads, writes, deploys or destroys."""

import re
from collections.abc import Iterator
from itertools import pairwise

from tollhouse.risk import verbs
from tollhouse.risk.classifier.tool_text import ToolText, base_form
from tollhouse.risk.roles import role_of
from tollhouse.risk.signals import Signal, signal
from tollhouse.risk.text import shown, vocabulary, words_of

_CONJUNCTIONS = vocabulary("and or then")
_LARGE_THINGS = vocabulary(
    """all everything many database databases db table tables schema collection index cluster bucket
    repository repo project namespace account user users organization org workspace instance server volume
    stack environment deployment zone domain vm service app application pod node disk backup"""
)
_LAST_VERBS = vocabulary("update set edit write patch")
_INFRASTRUCTURE = vocabulary("terraform tofu pulumi kubectl helm manifest stack migration migrations")
# "Run a search" reads, and "Pull request details" begins with a noun.
_HARMLESS_IN_A_READ = verbs.RUN | vocabulary("pull commit link")
_PLACES = vocabulary("path dir directory folder filename destination dest output target save")
_KEEPS = re.compile(r"\b(?:sav|stor|writ|import|creat|local|disk|director|folder|archive|into\b)", re.I)
# Not "disabled in read-only mode", which a write says.
_READ_ONLY = re.compile(
    r"(?:^|[.(] ?|\b(?:this|it|tool|operation) is (?:a )?)(read[- ]only)(?:[.):]|$| (?:tool|operation)\b)",
    re.I,
)
_LOOKS = re.compile(
    r"(?:(?:perform|run|do|take|capture)(?:e?s)? an? (?:\w+ ){0,2}|(?:web|semantic|full-text|keyword) )"
    r"(?:search|lookup|screenshot)\b",
    re.I,
)
_SIDE_EFFECT = re.compile(
    r"(?:^|[.!;]\s+|\b(?:and|also|then|it|tool|will|which) (?:will |also )?)"
    r"(creates|deletes|removes|modifies|overwrites|saves|writes|stores|uploads|marks|consumes)\b"
    r"|\b(?:and|then|will|also) (save|write|store|delete|overwrite|mark) (?:it|them|the|to|a)\b",
    re.I,
)


def effects(tool: ToolText) -> Iterator[Signal]:
    yield from _by_name(tool)
    yield from _by_description(tool)
    yield from _by_schema(tool)
    if reading := _reading(tool):
        yield reading


def _by_name(tool: ToolText) -> Iterator[Signal]:
    if not tool.name or not tool.name_is_plain:
        yield signal("medium", "name", "is missing, or holds characters that could hide its meaning")
    for verb in dict.fromkeys(_acting_verbs(tool)):
        yield _of_verb(verb, tool)


def _reading(tool: ToolText) -> Signal | None:
    """Why it seems to read. Any sign of a write outranks this."""
    verb, said = tool.verb, tool.summary_verb
    if verb in verbs.CHANGING:
        return None
    if verb in verbs.READ and verb not in verbs.READ_IN_PROSE:
        return signal("low", "name", f'"{verb}" reads')
    if said in verbs.READ and (verb != said or verb not in verbs.READ_IN_PROSE):
        return signal("low", "description", f'"{said}" reads')
    if match := _READ_ONLY.search(tool.description):
        return signal("low", "description", f'says "{match[1].lower()}"')
    if (
        verb in (None, *verbs.PERHAPS_READ)
        and _LOOKS.match(tool.summary)
        and not _has_somewhere_to_write(tool)
    ):
        return signal("low", "description", "says that it looks something up")
    if (said in verbs.FETCH or _only_hands_back(tool)) and not _has_somewhere_to_write(tool):
        return signal("low", "description", f'"{said}" reads, and it names no place to write')
    if (
        verb is None
        and tool.name
        and tool.name[-1] in verbs.REPORTS
        and not _has_changing_word(tool.summary_words[:6])
    ):
        return signal("low", "name", f'"{tool.name[-1]}" names a report')
    return None


def _only_hands_back(tool: ToolText) -> bool:
    """As in "Renders a chart and returns it"."""
    return (
        tool.summary_verb in verbs.PERHAPS_READ - {"generate", "export"}
        and any(a in ("and", "to") and base_form(b) in verbs.READ for a, b in pairwise(tool.summary_words))
        and not _has_changing_word(tool.summary_words)
    )


def _has_changing_word(words: list[str]) -> bool:
    return not verbs.CHANGING.isdisjoint(map(base_form, words))


def _has_somewhere_to_write(tool: ToolText) -> bool:
    return (
        not tool.has_schema
        or any(not _PLACES.isdisjoint(parameter.words) for parameter in tool.parameters)
        or bool(_KEEPS.search(tool.description))
    )


def _acting_verbs(tool: ToolText) -> Iterator[str]:
    if tool.verb in verbs.CHANGING:
        yield tool.verb
    said_to_read = tool.summary_verb in verbs.READ
    for before, word in pairwise(tool.name):
        is_last = word == tool.name[-1]
        # get_upload_limits, list_install_options
        is_topic = (
            tool.verb in ("get", "list", "describe")
            and said_to_read
            and word not in verbs.RUIN | verbs.DELETE
        )
        is_noun = is_topic or word in verbs.ALSO_NOUNS
        is_joined = before in _CONJUNCTIONS and tool.verb != "drag"
        # list_item_update
        ends_in_verb = is_last and word in _LAST_VERBS and not said_to_read
        if word in verbs.CHANGING and (is_joined or ends_in_verb or not is_noun):
            yield word


def _of_verb(verb: str, tool: ToolText) -> Signal:
    if verb in verbs.RUIN:
        return signal("high", "name", f'"{verb}" cannot be undone')
    if verb in verbs.DEPLOY:
        return signal("high", "name", f'"{verb}" changes what runs')
    things = [word for word in tool.name if word != verb]
    if verb in ("apply", "upgrade") and not _INFRASTRUCTURE.isdisjoint(things):
        return signal("high", "name", f'"{verb}" changes what runs')
    if verb in ("create", "trigger", "start", "promote") and things[-1:] in (["deployment"], ["deploy"]):
        return signal("high", "name", f'"{verb}" starts a deployment')
    # Removing a user from a group deletes neither.
    if verb in verbs.DELETE and things and "from" not in things:
        large = "all" if "all" in things else things[-1]
        if large in _LARGE_THINGS:
            return signal("high", "name", f'"{verb}" with "{large}" loses much at once')
    return signal("medium", "name", f'"{verb}" starts work' if verb in verbs.RUN else f'"{verb}" writes')


def _by_description(tool: ToolText) -> Iterator[Signal]:
    verb = tool.summary_verb
    if verb in ("deploy", "redeploy") and tool.verb not in verbs.READ:
        yield signal("high", "description", f'"{verb}" changes what runs')
    elif verb in verbs.CHANGING and not (tool.verb in verbs.READ and verb in _HARMLESS_IN_A_READ):
        yield signal("medium", "description", f'begins with "{verb}"')
    # "List, create or delete labels"
    joined = re.findall(r"(?:,|/|\bor|\band) ?([a-z]+)", " ".join(tool.summary.lower().split()[:12]))
    others = [
        x for x in map(base_form, joined) if x in verbs.CHANGING and x not in verbs.ALSO_NOUNS - _LAST_VERBS
    ]
    if others:
        yield signal("medium", "description", f'says that it can also "{others[0]}"')
    elif match := _SIDE_EFFECT.search(tool.description):
        yield signal("medium", "description", f'says "{(match[1] or match[2]).lower()}"')


def _by_schema(tool: ToolText) -> Iterator[Signal]:
    for parameter in tool.parameters:
        role, name = role_of(parameter.name), shown(parameter.name)
        if role.output_file and parameter.required:
            yield signal("medium", "schema", f'"{name}" names a file to write')
            return
        if role.operation and tool.verb not in ("get", "list", "search"):
            chosen = (word for choice in parameter.choices for word in words_of(choice)[:1])
            if verb := next((word for word in chosen if word in verbs.CHANGING), None):
                yield signal("medium", "schema", f'"{name}" can be "{verb}"')
                return
