# What an install without an upstream or a policy serves.
capabilities:
  run_shell:
    transport: sandboxed_exec
    network: denied
    secrets: none
    timeout_seconds: 10
    approval: none
    groups: [agents]
