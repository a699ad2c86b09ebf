// 1,000 commits become five names.
const log: string = await git.gitLog({ repo_path: "$DATA/repository", max_count: 1000 });
const commits = Object.groupBy(log.matchAll(/^Author: (.*)$/gm), ([, author]) => author);
return Object.entries(commits)
  .map(([author, own]) => ({ author, commits: own.length }))
  .sort((a, b) => b.commits - a.commits)
  .slice(0, 5);
