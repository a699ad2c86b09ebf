capabilities:
  files/write_file: {mode: write, groups: [editors]}
  git/git_log: {mode: read, cache_seconds: 60}
