"""Scores the risk classifier on a corpus of labelled tools, split by server.

Each line is a tool definition with `server`, and optionally `exec` and `borderline`. The truth about
reading and writing is `annotations.readOnlyHint`, which the classifier is not shown.
"""

import argparse
import hashlib
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from tollhouse.errors import UsageError
from tollhouse.risk import ToolProfile
from tollhouse.risk.tools_file import definitions_in

TIERS = ("low", "medium", "high")
# Each truth, the tier that is counted for it, and the target for that share.
MEASURES = {
    "reads": ("low", "at least 88%"),
    "writes": ("low", "at most 2%"),
    "exec": ("high", "at least 85%"),
}


def half_of(server: str) -> str:
    return "held-out" if hashlib.sha256(server.encode()).digest()[-1] % 2 else "tuning"


def truths_of(tool: dict[str, Any]) -> list[str]:
    if tool.get("borderline"):
        return []
    read_only = (tool.get("annotations") or {}).get("readOnlyHint")
    holds = {"reads": read_only is True and not tool.get("exec"), "writes": read_only is False}
    return [truth for truth, held in (holds | {"exec": tool.get("exec")}).items() if held]


def report(half: str, tools: list[dict[str, Any]], show_misses: bool) -> None:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    misses = []
    for tool in tools:
        profile = ToolProfile({key: tool.get(key) for key in ("name", "description", "inputSchema")})
        for truth in truths_of(tool):
            counts[truth][profile.tier] += 1
            if (profile.tier == MEASURES[truth][0]) == (truth == "writes"):
                misses.append(
                    f"{truth} called {profile.tier}: {tool['name']}: {profile.signals[0]['reason']}"
                )
    print(f"\n{half}: {len(tools)} tools of {len({tool['server'] for tool in tools})} servers\n")
    print("| truth | low | medium | high | score | target |\n| --- | --- | --- | --- | --- | --- |")
    for truth, (tier, target) in MEASURES.items():
        row = counts[truth]
        score = f"{row[tier] / row.total():.1%} {tier}" if row else "no tools"
        print(f"| {truth} | {' | '.join(str(row[each]) for each in TIERS)} | {score} | {target} |")
    if show_misses:
        print("", *misses, sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="a JSON Lines file")
    parser.add_argument("--only", choices=("tuning", "held-out"), help="score one half")
    parser.add_argument("--misses", action="store_true", help="list the misses of the tuning half")
    options = parser.parse_args()
    try:
        tools = definitions_in(options.corpus.read_bytes(), str(options.corpus))
    except (OSError, UsageError) as error:
        parser.error(str(error))
    if not all(isinstance(tool.get("server"), str) for tool in tools):
        parser.error(f'{options.corpus}: every tool needs a "server"')
    for half in [options.only] if options.only else ["tuning", "held-out"]:
        show_misses = options.misses and half == "tuning"
        report(half, [tool for tool in tools if half_of(tool["server"]) == half], show_misses)


if __name__ == "__main__":
    main()
