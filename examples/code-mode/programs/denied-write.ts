// The contract keeps write_file for editors. The refusal is an error like any other.
const { content: report } = await files.readTextFile({ path: "service.log", head: 1 });
try {
  await files.writeFile({ path: "report.txt", content: report });
  return { saved: true };
} catch (error) {
  if (error.status !== "denied") throw error;
  return { saved: false, decisionId: error.decisionId, report };
}
