"""Merges three surveys into one weighted report, as an agent would: several calls in one workspace."""

import asyncio
import os
import sys
from pathlib import Path

from mcp import Client, StdioServerParameters

HERE = Path(__file__).resolve().parent

# 02/03 and 02.03 are different days, so each file's format is stated and none is guessed.
READ = """
import csv
from datetime import datetime

def read(name, date_column, date_format, delimiter=","):
    with open(name, encoding="utf-8-sig", newline="") as file:
        written = list(csv.DictReader(file, delimiter=delimiter))
    rows = [{key.strip().lower(): value.strip() for key, value in row.items()} for row in written]
    return [
        (
            datetime.strptime(row[date_column], date_format).strftime("%Y-%m"),
            row["product"],
            float(row["rating"].replace(",", ".")),
            int(row["responses"]),
        )
        for row in rows
    ]

rows = read("web.csv", "date", "%Y-%m-%d") + read("shops.csv", "day", "%d.%m.%Y", ";")
rows += read("phone.csv", "called", "%m/%d/%Y")
print(len(rows), "rows")
"""
WEIGH = """
from collections import Counter

points, responses = Counter(), Counter()
for month, product, rating, count in rows:
    points[month, product] += rating * count
    responses[month, product] += count
print(len(responses), "groups")
"""
WRITE = """
import os

os.mkdir("out")
with open("out/report.csv", "w") as file:
    report = csv.writer(file, lineterminator="\\n")
    report.writerow(["month", "product", "weighted_rating", "responses"])
    report.writerows([*key, f"{points[key] / count:.2f}", count] for key, count in sorted(responses.items()))
print("out/report.csv")
"""


async def main():
    files = {path.name: path.read_bytes() for path in sorted(HERE.glob("data/*.csv"))}
    upload = (
        f"from pathlib import Path\nprint(sum(Path(n).write_bytes(b) for n, b in {files!r}.items()), 'bytes')"
    )
    run = ["-m", "tollhouse", "run", "--stdio", "-c", str(HERE / "tollhouse.yaml")]
    async with Client(
        StdioServerParameters(command=sys.executable, args=run, env=dict(os.environ))
    ) as client:
        for step, code in {"upload": upload, "read": READ, "weigh": WEIGH, "write": WRITE}.items():
            result = await client.call_tool("run_python", {"code": code, "workspace": "survey"})
            facts = result.meta["tollhouse/facts"]
            print(
                f"{step:<7}{result.content[0].text.strip()} ({facts['duration_ms']:.0f} ms)", file=sys.stderr
            )
            if result.is_error:
                return 1
    print(result.content[1].resource.text, end="")
    return 0


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
