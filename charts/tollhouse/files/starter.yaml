# What an install without an upstream or a policy serves.
capabilities:
  run_shell:
    transport: sandboxed_exec
    network: denied
    secrets: none
    approval: none
    groups: [agents]
