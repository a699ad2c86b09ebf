"""Sends each program in programs/ to `execute_code`, as an agent would, and prints what comes back."""

import asyncio
import json
import os
import sys
import tempfile
from pathlib import Path

import mcp
import sample_data

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
PROGRAMS = [Path(sys.executable).parent, ROOT / ".tools/bin", ROOT / ".tools/npm/node_modules/.bin"]


async def search(client: mcp.Client, query: str) -> str:
    for _ in range(60):
        found = (await client.call_tool("search_tools", {"query": query})).structured_content
        # A server may still be starting.
        if "not_searched" not in found:
            return found["tools"][0]["signature"]
        await asyncio.sleep(1)
    raise TimeoutError(f"no answer from {found['not_searched']}")


async def main(data: Path) -> int:
    sample_data.write(data)
    tollhouse = mcp.StdioServerParameters(
        command=sys.executable,
        args=["-m", "tollhouse", "run", "--stdio", "-c", str(HERE / "tollhouse.yaml")],
        env={"DATA": str(data), "PATH": os.pathsep.join([*map(str, PROGRAMS), os.environ["PATH"]])},
    )
    failures = 0
    async with mcp.Client(tollhouse) as client:
        print("tools:", *(tool.name for tool in (await client.list_tools()).tools))
        print("found:", await search(client, "show the commit logs"))
        for program in sorted((HERE / "programs").glob("*.ts")):
            code = program.read_text().replace("$DATA", str(data))
            answer = await client.call_tool("execute_code", {"code": code})
            failures += answer.is_error
            told = (
                answer.content[0].text if answer.is_error else json.dumps(answer.structured_content["result"])
            )
            print(f"{program.stem}: {told}")
    return min(failures, 1)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(asyncio.run(main(Path(sys.argv[1] if sys.argv[1:] else temporary).resolve())))
