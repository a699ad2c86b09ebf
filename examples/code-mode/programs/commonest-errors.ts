// 10 MB of log stay in the sandbox, and ten lines come back.
const { content } = await files.readTextFile({ path: "service.log" });
const counts = new Map<string, number>();
for (const [, text] of content.matchAll(/ ERROR (.*)/g)) {
  const error = text.replace(/\d+/g, "N");
  counts.set(error, (counts.get(error) ?? 0) + 1);
}
return [...counts].sort((a, b) => b[1] - a[1]).slice(0, 10);
