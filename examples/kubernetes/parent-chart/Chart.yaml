# A chart that adds the sidecar to a pod of its own.
#
#   helm install reporter examples/kubernetes/parent-chart --dependency-update
apiVersion: v2
name: reporter
description: An agent with Tollhouse beside it
version: 0.1.0
dependencies:
  - {name: tollhouse, version: 0.1.0, repository: "file://../../../charts/tollhouse"}
