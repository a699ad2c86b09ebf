image: registry.example.com/reporter:1.0

tollhouse:
  shape: agent
  workload: {create: false}
  config:
    upstreams:
      helpdesk: {url: "http://helpdesk.tools.svc:9000/mcp"}
  networkPolicy:
    # It governs this chart's whole pod.
    egress:
      - to: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: tools}}}]
        ports: [{port: 9000}]
