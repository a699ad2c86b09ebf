cases:
  - {name: an agent's branch, tool: github/push_files, arguments: {branch: agent/fix-typo}, expect: allow}
  - {name: main, tool: github/push_files, arguments: {branch: main}, expect: deny}
  - {name: main by its full name, tool: github/push_files, arguments: {branch: refs/heads/main}, expect: deny}
  - {name: a refspec, tool: github/push_files, arguments: {branch: "agent/x:main"}, expect: deny}
  - {name: the default branch, tool: github/push_files, expect: deny}
