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
_REPORTS = vocabulary(
    """status info information details stats statistics history log logs metrics summary overview health
    version help docs documentation usage metadata tree blame"""
)
_LAST_VERBS = vocabulary("update set edit write patch")
_INFRASTRUCTURE = vocabulary("terraform tofu pulumi kubectl helm manifest stack migration migrations")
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


def _by_name(tool: ToolText) -> Iterator[Signal]:
    if not tool.name or not tool.name_is_plain:
        yield signal("medium", "name", "is missing, or holds characters that could hide its meaning")
    for verb in dict.fromkeys(_acting_verbs(tool)):
        yield _of_verb(verb, tool)
    if tool.verb in verbs.READ:
        yield signal("low", "name", f'"{tool.verb}" reads')
    elif tool.verb in verbs.PERHAPS_READ and tool.summary_verb in verbs.READ:
        yield signal("low", "description", f'"{tool.summary_verb}" reads')
    elif tool.verb is None and tool.name and tool.name[-1] in _REPORTS:
        if verbs.CHANGING.isdisjoint(filter(None, map(base_form, tool.summary_words[:6]))):
            yield signal("low", "name", f'"{tool.name[-1]}" names a report')


def _acting_verbs(tool: ToolText) -> Iterator[str]:
    if tool.verb in verbs.CHANGING:
        yield tool.verb
    for before, word in pairwise(tool.name):
        is_noun = word in verbs.ALSO_NOUNS or (before in ("and", "drag") and tool.verb == "drag")
        is_joined = before in _CONJUNCTIONS and tool.verb != "drag"
        # list_item_update
        is_last = word == tool.name[-1] and word in _LAST_VERBS and tool.summary_verb not in verbs.READ
        if word in verbs.CHANGING and (is_joined or is_last or not is_noun):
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
    elif verb in verbs.CHANGING:
        # "Run a search" reads, and "Pull request details" begins with a noun.
        if tool.verb not in verbs.READ or not (verb in verbs.RUN or verb in ("pull", "commit", "link")):
            yield signal("medium", "description", f'begins with "{verb}"')
    elif verb in verbs.READ and tool.verb is None:
        yield signal("low", "description", f'"{verb}" reads')
    # "List, create or delete labels"
    joined = re.findall(r"(?:,|/|\bor|\band) ?([a-z]+)", " ".join(tool.summary.lower().split()[:8]))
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
