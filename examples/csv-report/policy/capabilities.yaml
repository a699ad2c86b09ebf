capabilities:
  run_python:
    transport: sandboxed_exec
    network: denied
    filesystem: workspace_only
    secrets: none
    timeout_seconds: 10
    limits: {memory_mb: 256, disk_mb: 16}
    # It can reach nothing but its own workspace.
    approval: none
