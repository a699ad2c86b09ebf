apiVersion: v2
name: tollhouse
description: A transparent MCP proxy that classifies, decides in OPA, sandboxes and signs every tool call
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
keywords: [mcp, opa, policy, sidecar, audit]
