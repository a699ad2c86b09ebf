// The three calls are in flight together.
const [status, folder, log] = await Promise.all([
  git.gitStatus({ repo_path: "$DATA/repository" }),
  files.listDirectory({ path: "." }),
  files.readTextFile({ path: "service.log", head: 1 }),
]);
return { branch: status.match(/On branch (.*)/)[1], files: folder.content, firstLine: log.content };
