# Add this to any shape, in a cluster with the Prometheus Operator: -f server.yaml -f monitoring.yaml
monitoring:
  # With the labels that your Prometheus selects by.
  serviceMonitor: {enabled: true, labels: {release: prometheus}}
  alerts: {enabled: true, labels: {release: prometheus}}
  dashboard: {enabled: true}

networkPolicy:
  admins: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]
